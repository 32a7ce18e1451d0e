// Starting Python. Its files are held in memory until `keep` is called, which happens only after consent.
//
// A later start is quick because the bytecode is kept. A snapshot of memory would be quicker still, but it would repeat
// the state of random generators, and could hold a record.
import createPyodideModule from "../python/pyodide.asm.js";
import { loadPyodide } from "../python/pyodide.js";
import { pack, unpack } from "./archive.js";
import { sha256 } from "./crypto.js";
import { HushfitError, downloadFailure } from "./errors.js";
import { request } from "./network.js";

const BYTECODE = "/bytecode";
const EMPTY_ZIP = Uint8Array.of(0x50, 0x4b, 0x05, 0x06, ...new Uint8Array(18));
// Bytecode is matched to its source by the time of writing, so every start gives the sources the same one.
const WRITTEN = Date.UTC(2026, 0);

const bytesOf = async (response) => new Uint8Array(await response.arrayBuffer());
const inflated = (bytes) => new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));

async function cached(url) {
  const response = await caches.match(url).catch(() => null);
  return response && bytesOf(response);
}

function install(FS, files) {
  const folders = new Set();
  for (const [path, bytes] of files) {
    const folder = path.slice(0, path.lastIndexOf("/"));
    if (!folders.has(folder)) FS.mkdirTree(folder);
    folders.add(folder);
    FS.writeFile(path, bytes, { canOwn: true });
    FS.utime(path, WRITTEN, WRITTEN);
  }
}

function* filesUnder(FS, folder) {
  for (const name of FS.readdir(folder).filter((each) => !each.startsWith("."))) {
    const path = `${folder}/${name}`;
    if (FS.isDir(FS.stat(path).mode)) yield* filesUnder(FS, path);
    else yield [path, FS.readFile(path)];
  }
}

// Where the browser refuses the interpreter, Pyodide only logs that, and then waits for good.
function interpreterRefused() {
  const { instantiateStreaming } = WebAssembly;
  const message = "This browser can't run the app's WebAssembly. Update it, or close other tabs to free memory.";
  return new Promise((_, reject) => {
    WebAssembly.instantiateStreaming = (...given) =>
      instantiateStreaming(...given).catch((error) => {
        reject(new HushfitError("unsupported", message, { missing: ["WebAssembly"] }));
        throw error;
      });
  });
}

/** Gives the interpreter, `rememberBytecode` to call once the imports are done, and `keep`. */
export async function startPython(site, { packed, bytecode: bytecodePath }, onProgress) {
  const toKeep = new Map();
  const total = Object.values(packed).reduce((sum, { size }) => sum + size, 0);
  let received = 0;
  const onBytes = (count) => onProgress((received += count) / total);

  async function obtain({ path, size, sha256: digest }) {
    const url = new URL(path, site).href;
    let bytes = await cached(url);
    if (bytes) onBytes(size);
    else {
      bytes = (await request(url, { mostBytes: size, onBytes }))?.body;
      if (!bytes || (await sha256(bytes)) !== digest) throw downloadFailure();
    }
    toKeep.set(url, bytes);
    return bytesOf(new Response(inflated(bytes)));
  }

  const bytecodeUrl = new URL(bytecodePath, site).href;
  const [interpreter, library, device, bytecode] = await Promise.all([
    ...[packed.interpreter, packed.library, packed.device].map(obtain),
    cached(bytecodeUrl),
  ]);
  if (bytecode) toKeep.set(bytecodeUrl, bytecode);

  // Pyodide asks for its files by `fetch`. It gets them from memory, and can reach nothing else that way.
  const own = { "pyodide.asm.wasm": interpreter, "python_stdlib.zip": EMPTY_ZIP };
  globalThis.fetch = async (url) => {
    const bytes = own[String(url).split("/").pop()];
    if (!bytes) throw new TypeError("Python has no network of its own.");
    return new Response(bytes, { headers: { "Content-Type": "application/wasm" } });
  };
  const refused = interpreterRefused();
  const loading = loadPyodide({
    indexURL: new URL("python/", site).href,
    createPyodideModule,
    lockFileContents: { info: { abi_version: "2026_0" }, packages: {} },
    packageBaseUrl: site,
    env: { PYTHONPATH: "/lib/python3.14", PYTHONPYCACHEPREFIX: BYTECODE },
    stdout() {},
    stderr() {}, // A warning or a traceback could quote a record.
    async fsInit(FS) {
      FS.mkdirTree(BYTECODE);
      for (const archive of [library, device, bytecode]) if (archive) install(FS, unpack(archive));
    },
  });
  const pyodide = await Promise.race([loading, refused]);
  delete own["pyodide.asm.wasm"];
  pyodide.runPython("import sys; sys.dont_write_bytecode = False");

  return {
    pyodide,
    // It runs before any record is seen. Later imports could tell of one, such as a phone number's country.
    rememberBytecode(compileTheRest) {
      pyodide.runPython("sys.dont_write_bytecode = True");
      if (bytecode) return;
      compileTheRest();
      toKeep.set(bytecodeUrl, pack(new Map(filesUnder(pyodide.FS, BYTECODE))));
    },
    async keep(cacheName) {
      const cache = await caches.open(cacheName);
      for (const [url, bytes] of toKeep) {
        if (!(await cache.match(url))) await cache.put(url, new Response(bytes));
        toKeep.delete(url);
      }
    },
  };
}
