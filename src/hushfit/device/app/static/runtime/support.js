// What the app needs of a browser.

const key = (name) => () => crypto.subtle.generateKey(name, false, name === "X25519" ? ["deriveBits"] : ["sign"]);

const NEEDS = {
  WebAssembly: () => WebAssembly.instantiateStreaming,
  "Web Workers": () => Worker,
  "Web Locks": () => navigator.locks,
  "Compression Streams": () => DecompressionStream,
  "Cache Storage": () => caches,
  "the origin private file system": () => navigator.storage.getDirectory(),
  X25519: key("X25519"),
  Ed25519: key("Ed25519"),
};

/** The names of what this browser lacks, or forbids here. */
export async function missingFeatures() {
  if (!isSecureContext) return ["HTTPS"]; // Without it, browsers hide most of the rest.
  const missing = [];
  for (const [name, probe] of Object.entries(NEEDS)) {
    const found = await Promise.resolve().then(probe).catch(() => null);
    if (!found) missing.push(name);
  }
  return missing;
}
