// The device's storage, in the origin private file system. IndexedDB would keep deleted data on disk.
//
// An app's folder has two slots, and everything is in one of them. A change is written to the other and flushed; then
// its header is; then the old slot is overwritten with zeros. So a crash leaves the old state or the new one, and no
// file keeps what was removed. The spare stays as long as the other, so that erasing works on a full disk.
// A header is the format's version, the change's number and the content's size.
import { pack, unpack } from "./archive.js";
import { sha256 } from "./crypto.js";
import { HushfitError } from "./errors.js";

const FORMAT = 1;
const HEADER_BYTES = 12;
const SLOTS = ["slot-0", "slot-1"];

function failure(error) {
  if (error instanceof HushfitError) return error;
  const message = `The browser's storage failed (${error.name}). Free some space, and let this site keep data.`;
  return new HushfitError("storage", message);
}

/** The folder of the app at `site`. It is null if absent, unless `create`. */
export async function folderOf(site, create = false) {
  const name = `hushfit-${(await sha256(new TextEncoder().encode(site))).slice(0, 16)}`;
  return (await navigator.storage.getDirectory()).getDirectoryHandle(name, { create }).catch((error) => {
    if (error.name !== "NotFoundError") throw failure(error);
    return null;
  });
}

function writeAll(slot, bytes, at) {
  if (slot.write(bytes, { at }) !== bytes.length) throw new DOMException("A write was cut short.", "QuotaExceededError");
  slot.flush();
}

function wipe(slot) {
  const content = new Uint8Array(slot.getSize());
  slot.read(content, { at: 0 });
  if (content.some(Boolean)) writeAll(slot, content.fill(0), 0);
}

function headerOf(slot) {
  const header = new DataView(new ArrayBuffer(HEADER_BYTES));
  slot.read(header, { at: 0 });
  return { format: header.getUint32(0), change: header.getUint32(4), size: header.getUint32(8) };
}

/** Named bytes, for a worker. It works only between `acquire` and `release`, when no other tab can. */
export class Storage {
  #site;
  #unlock = null;
  #slots = []; // The one in use, then the spare.
  #files = null;
  #change = 0;
  #isInBlock = false;
  #isDirty = false;
  /** Whether anything was written, and the last failure. */
  changed = false;
  failure = null;

  constructor(site) {
    this.#site = site;
  }

  /** Waits for the lock, and reads the stored state. Nothing is made on disk unless `create`. */
  async acquire(create = false) {
    this.#unlock = await new Promise((granted, refused) => {
      navigator.locks.request(`hushfit storage ${this.#site}`, () => new Promise(granted)).catch(refused);
    });
    try {
      const folder = await folderOf(this.#site, create);
      for (const name of folder ? SLOTS : []) {
        this.#slots.push(await (await folder.getFileHandle(name, { create: true })).createSyncAccessHandle());
      }
      this.#files = folder ? this.#load() : new Map();
    } catch (error) {
      this.release();
      throw (this.failure = failure(error));
    }
  }

  release() {
    for (const slot of this.#slots.splice(0)) slot.close();
    this.#unlock?.();
    this.#files = this.#unlock = null;
  }

  read(name) {
    return this.#files.get(name);
  }

  names() {
    return [...this.#files.keys()];
  }

  write(name, bytes) {
    this.#files.set(name, bytes);
    this.#noteChange();
  }

  remove(name) {
    if (this.#files.delete(name)) this.#noteChange();
  }

  /** Changes from now until `end` reach the disk together. */
  begin() {
    this.#isInBlock = true;
  }

  end() {
    this.#isInBlock = false;
    if (!this.#isDirty) return;
    this.#isDirty = false;
    try {
      this.#save();
    } catch (error) {
      this.#files = null; // They aren't what the disk has, so nothing may go on from them.
      throw (this.failure = failure(error));
    }
  }

  #noteChange() {
    this.#isDirty = true;
    if (!this.#isInBlock) this.end();
  }

  #load() {
    this.#slots.sort((one, other) => headerOf(other).change - headerOf(one).change);
    const [current, spare] = this.#slots;
    const { format, change, size } = headerOf(current);
    this.#change = change;
    if (!change) {
      this.#slots.forEach(wipe);
      return new Map();
    }
    // To start afresh would be to forget the spend.
    if (format !== FORMAT || current.getSize() < HEADER_BYTES + size) {
      const message = "What this app stored is damaged, or from a newer version. Clearing the site's data removes it.";
      throw new HushfitError("storage", message);
    }
    wipe(spare); // A crash may have left something there.
    const content = new Uint8Array(size);
    current.read(content, { at: HEADER_BYTES });
    return unpack(content);
  }

  #save() {
    if (!this.#slots.length) throw new HushfitError("policy", "Nothing is stored before consent.");
    const [old, spare] = this.#slots;
    const content = pack(this.#files);
    const size = HEADER_BYTES + content.length;
    const header = new DataView(new ArrayBuffer(HEADER_BYTES));
    [FORMAT, this.#change + 1, content.length].forEach((value, place) => header.setUint32(4 * place, value));
    if (old.getSize() < size) old.truncate(size);
    spare.truncate(size);
    writeAll(spare, content, HEADER_BYTES);
    writeAll(spare, new Uint8Array(header.buffer), 0);
    this.#slots.reverse();
    this.#change += 1;
    this.changed = true;
    wipe(old);
    old.truncate(size);
  }
}
