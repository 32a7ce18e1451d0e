// The worker: it runs Python's `Device` for the page, and gives it storage, WebCrypto and the network.
import { seal, verify } from "./crypto.js";
import { HushfitError, describe, downloadFailure } from "./errors.js";
import { request } from "./network.js";
import { Storage } from "./storage.js";

let site, about, python, bridge, started;
const now = () => performance.now() / 1000;

/** Runs `work` with the storage to itself, among all calls and tabs, and then tells the page of the state. */
async function withStorage(create, work) {
  const storage = new Storage(site);
  await storage.acquire(create);
  try {
    const result = await work(storage);
    // Python may take a failure of storage for one of the network.
    if (storage.failure) throw storage.failure;
    postMessage({ consented: storage.names().includes(about.consentName), changed: storage.changed });
    return result;
  } catch (error) {
    throw storage.failure ?? error;
  } finally {
    storage.release();
  }
}

// Whatever was written is on disk before a request starts. Other calls may go ahead while it is under way.
function transport(storage, heard) {
  async function fetch(url, body, mostBytes) {
    if (storage.failure || !about.aggregators.some((address) => url.startsWith(`${address}/`))) return undefined;
    storage.release();
    const answer = await request(url, { body, mostBytes });
    heard = now();
    await storage.acquire();
    return answer ?? undefined;
  }
  // A short wait keeps the storage, so that no other call can hold up the request that follows it.
  async function sleep(seconds, isLong) {
    const woken = new Promise((wake) => setTimeout(wake, 1000 * seconds));
    if (isLong) storage.release();
    await woken;
    if (isLong) await storage.acquire();
  }
  return { seal, verify, fetch, sleep, now, lastHeard: () => heard };
}

async function start() {
  await withStorage(false, () => {});
  const { startPython } = await import("./python.js").catch(() => {
    throw downloadFailure();
  });
  python = await startPython(site, about, (progress) => postMessage({ progress }));
  const module = python.pyodide.pyimport("hushfit.device.app.bridge");
  bridge = module.Bridge(about.task);
  python.rememberBytecode(module.compile_imported);
}

async function call(method, values) {
  await started;
  const run = (begun = now()) =>
    withStorage(method === "consent", async (storage) => {
      const answer = await bridge.call(method, JSON.stringify(values), storage, transport(storage, begun));
      const { result, error } = JSON.parse(answer);
      if (error) throw new HushfitError(error.kind, error.message, error);
      return result;
    });
  // A full disk can refuse a withdrawal's entry in the log. A second call writes none, and does the rest.
  if (method === "withdraw") return run().catch((error) => (error.kind === "storage" ? run() : Promise.reject(error)));
  // One tab takes part at a time, so that two can't both make a report for a round.
  return method === "take_part" ? navigator.locks.request(`hushfit round ${site}`, () => run()) : run();
}

const REQUESTS = {
  start: (...given) => (([site, about] = given), (started = start())),
  keep: (...given) => started.then(() => python.keep(...given)),
  call,
};

onmessage = async ({ data: { id, name, values } }) => {
  try {
    postMessage({ id, result: await REQUESTS[name](...values) });
  } catch (error) {
    postMessage({ id, error: describe(error) });
  }
};
