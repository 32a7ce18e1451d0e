/** What every call rejects with. `kind` names the cause, and `details` adds such properties as `fields`. */
export class HushfitError extends Error {
  constructor(kind, message, details = {}) {
    super(message);
    Object.assign(this, details, { name: "HushfitError", kind });
  }
}

export const downloadFailure = () =>
  new HushfitError("download", "The app couldn't be downloaded. Check the connection, and open it again.");

/** An error as plain data, which can pass between the worker and the page. */
export function describe(error) {
  if (error instanceof HushfitError) return { ...error, message: error.message };
  // Any other error's text could quote a record.
  return { kind: "internal", message: `The app failed (${error?.type ?? error?.name}). Close it and open it again.` };
}
