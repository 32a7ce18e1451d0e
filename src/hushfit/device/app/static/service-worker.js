// Makes the app work offline. It is registered only after consent, and caches only the files that SITE lists.
// Requests to the aggregators pass it by. `device serve` puts SITE = {version, headers, files, bytecode} first.

const SCOPE = registration.scope;
const PREFIX = `hushfit ${SCOPE} `;
const CACHE = PREFIX + SITE.version;

// A version is installed whole or not at all: each file must have its listed hash.
async function install() {
  const cache = await caches.open(CACHE);
  const add = async ([path, { integrity, type, isNamedByContent }]) => {
    const url = new URL(path, SCOPE);
    if (await cache.match(url)) return;
    // Some hosts redirect index.html to its folder.
    const source = path === "index.html" ? SCOPE : url;
    const response =
      (isNamedByContent && (await caches.match(url))) ||
      (await fetch(source, { integrity, cache: "no-store", credentials: "omit", referrerPolicy: "no-referrer" }));
    if (!response.ok) throw new Error(`${path} is missing.`);
    // The headers are set here, as a plain web host sends none of them.
    const headers = { ...SITE.headers, "Content-Type": type };
    await cache.put(url, new Response(await response.arrayBuffer(), { headers }));
  };
  await Promise.all(Object.entries(SITE.files).map(add));
  const bytecode = new URL(SITE.bytecode, SCOPE);
  const compiled = await caches.match(bytecode);
  if (compiled) await cache.put(bytecode, compiled);
}

async function activate() {
  for (const name of await caches.keys()) if (name.startsWith(PREFIX) && name !== CACHE) await caches.delete(name);
  await clients.claim();
}

// A new version waits until no page runs the old one. A lone tab that reloads would keep it waiting for good.
async function answer(request, path) {
  if (request.mode === "navigate" && registration.waiting && (await clients.matchAll()).length < 2) {
    registration.waiting.postMessage("take over");
    return new Response("", { headers: { Refresh: "0", "Content-Type": "text/html" } });
  }
  return (await caches.match(new URL(path, SCOPE), { cacheName: CACHE })) ?? fetch(request);
}

addEventListener("install", (event) => event.waitUntil(install()));
addEventListener("activate", (event) => event.waitUntil(activate()));
addEventListener("message", (event) => event.data === "take over" && skipWaiting());
addEventListener("fetch", (event) => {
  const { method, url } = event.request;
  if (method !== "GET" || !url.startsWith(SCOPE)) return;
  const path = url.slice(SCOPE.length).split(/[?#]/)[0] || "index.html";
  if (Object.hasOwn(SITE.files, path)) event.respondWith(answer(event.request, path));
});
