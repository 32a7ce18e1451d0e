// HPKE (RFC 9180) in base mode, with DHKEM(X25519, HKDF-SHA256), HKDF-SHA256 and AES-128-GCM; and Ed25519.
import { concat } from "./archive.js";

const text = (words) => new TextEncoder().encode(words);
const NOTHING = new Uint8Array();
const VERSION = text("HPKE-v1");
const KEM = concat([text("KEM"), [0x00, 0x20]]);
const SUITE = concat([text("HPKE"), [0x00, 0x20], [0x00, 0x01], [0x00, 0x01]]);
const MODE_BASE = [0x00];

async function hmac(key, message) {
  // WebCrypto refuses an empty key. HMAC pads a key with zeros, so zeros are the same key.
  const raw = key.length ? key : new Uint8Array(32);
  const imported = await crypto.subtle.importKey("raw", raw, { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  return new Uint8Array(await crypto.subtle.sign("HMAC", imported, message));
}

const labeledExtract = (suite, salt, label, ikm) => hmac(salt, concat([VERSION, suite, text(label), ikm]));

// Every length here is at most one block of SHA-256.
async function labeledExpand(suite, prk, label, info, length) {
  return (await hmac(prk, concat([[0, length], VERSION, suite, text(label), info, [1]]))).slice(0, length);
}

async function encapsulate(publicKey) {
  const recipient = await crypto.subtle.importKey("raw", publicKey, "X25519", false, []);
  const ephemeral = await crypto.subtle.generateKey("X25519", false, ["deriveBits"]);
  // WebCrypto itself refuses a result of all zeros, as the RFC requires.
  const dh = await crypto.subtle.deriveBits({ name: "X25519", public: recipient }, ephemeral.privateKey, 256);
  const enc = new Uint8Array(await crypto.subtle.exportKey("raw", ephemeral.publicKey));
  const prk = await labeledExtract(KEM, NOTHING, "eae_prk", new Uint8Array(dh));
  return { enc, sharedSecret: await labeledExpand(KEM, prk, "shared_secret", concat([enc, publicKey]), 32) };
}

/** The encapsulated key and then the ciphertext, which opens only with the same `info`. */
export async function seal(publicKey, info, plaintext) {
  const { enc, sharedSecret } = await encapsulate(publicKey);
  const context = concat([
    MODE_BASE,
    await labeledExtract(SUITE, NOTHING, "psk_id_hash", NOTHING),
    await labeledExtract(SUITE, NOTHING, "info_hash", info),
  ]);
  const secret = await labeledExtract(SUITE, sharedSecret, "secret", NOTHING);
  const raw = await labeledExpand(SUITE, secret, "key", context, 16);
  const iv = await labeledExpand(SUITE, secret, "base_nonce", context, 12);
  const key = await crypto.subtle.importKey("raw", raw, "AES-GCM", false, ["encrypt"]);
  return concat([enc, new Uint8Array(await crypto.subtle.encrypt({ name: "AES-GCM", iv }, key, plaintext))]);
}

/** Whether the Ed25519 signature is valid. */
export async function verify(publicKey, signature, message) {
  const key = await crypto.subtle.importKey("raw", publicKey, "Ed25519", false, ["verify"]);
  return crypto.subtle.verify("Ed25519", key, signature, message);
}

export async function sha256(bytes) {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
