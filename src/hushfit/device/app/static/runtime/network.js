// Every request of the app. None carries a cookie or a referrer, follows a redirect, or touches the browser's cache.
import { concat } from "./archive.js";

const ANONYMOUS = { credentials: "omit", referrerPolicy: "no-referrer", cache: "no-store", redirect: "error" };
const browserFetch = globalThis.fetch.bind(globalThis);

/**
 * A POST of `body`, or without one a GET. It gives {status, body}, or null if no whole answer of at most `mostBytes`
 * came. `seconds` limits the whole exchange, or with `onBytes` only each silence, as a download may be slow.
 */
export async function request(url, { body, mostBytes = 1 << 24, seconds = 30, onBytes } = {}) {
  const stop = new AbortController();
  const wait = () => setTimeout(() => stop.abort(), 1000 * seconds);
  let timer = wait();
  try {
    const response = await browserFetch(url, { ...ANONYMOUS, method: body ? "POST" : "GET", body, signal: stop.signal });
    const reader = response.body?.getReader();
    const parts = [];
    let size = 0;
    for (let part; (part = (await reader?.read())?.value); ) {
      if ((size += part.length) > mostBytes) return stop.abort() ?? null;
      parts.push(part);
      if (onBytes) {
        clearTimeout(timer);
        timer = wait();
        onBytes(part.length);
      }
    }
    return { status: response.status, body: concat(parts) };
  } catch {
    return null;
  } finally {
    clearTimeout(timer);
  }
}
