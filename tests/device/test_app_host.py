"""What JavaScript does for Python, in Chromium: cryptography, storage and requests."""

import os
import time
from pathlib import Path

import pytest
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from hushfit.device import app

from support.phone_app import plain_host

SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)
HELPERS = """async (site) => {
  for (const name of ["crypto", "network", "storage"]) Object.assign(self, await import(`${site}runtime/${name}.js`));
  self.bytes = (text) => new TextEncoder().encode(text);
  self.using = async (name, work, create = true) => {
    const storage = new Storage(name);
    await storage.acquire(create);
    try { return await work(storage); } finally { storage.release(); }
  };
  self.state = (name) => using(name, (storage) =>
    storage.names().map((each) => `${each}=${new TextDecoder().decode(storage.read(each))}`).join());
  self.onDisk = async (name) => {
    let text = "";
    for await (const file of (await folderOf(name)).values()) text += await (await file.getFile()).text();
    return text;
  };
}"""


def answer(handler):
    if handler.path == "/redirect":
        handler.send_response(307)
        handler.send_header("Location", "/elsewhere")
        handler.end_headers()
    elif handler.path == "/silent":
        time.sleep(1)
    return handler.path in ("/redirect", "/silent")


@pytest.fixture(scope="module")
def host():
    with plain_host(f"{app.__path__[0]}/static", answer) as started:
        yield started


@pytest.fixture(scope="module")
def worker(browser, host):
    page = browser.new_page()
    page.goto(f"{host[0]}runtime/errors.js")
    with page.expect_worker() as started:
        page.evaluate("document.cookie = 'who=me; path=/'; self.kept = new Worker('errors.js', {type: 'module'})")
    started.value.evaluate(HELPERS, host[0])
    yield started.value
    page.close()


def call(worker, name, *values):
    script = "async ([name, values]) => { const got = await self[name](...values.map((each) => Uint8Array.from(each)));"
    return worker.evaluate(script + "return got.length ? Array.from(got) : got }", [name, list(map(list, values))])


@pytest.mark.parametrize(("info_bytes", "size"), [(0, 0), (1, 1), (90, 17_264), (300, 16)])
def test_what_the_browser_seals_opens_in_cryptography_with_the_same_info_only(worker, info_bytes, size):
    key, info, plaintext = X25519PrivateKey.generate(), os.urandom(info_bytes), os.urandom(size)
    sealed, again = (bytes(call(worker, "seal", key.public_key().public_bytes_raw(), info, plaintext)) for _ in "12")
    assert SUITE.decrypt(sealed, key, info) == plaintext and sealed[:32] != again[:32]
    with pytest.raises(InvalidTag):
        SUITE.decrypt(sealed, key, info + b"x")


def test_nothing_is_sealed_to_a_key_of_small_order(worker):
    with pytest.raises(Exception, match="OperationError"):
        call(worker, "seal", bytes(32), b"", b"share")


def test_only_a_true_signature_verifies(worker):
    key = Ed25519PrivateKey.generate()
    public, signature = key.public_key().public_bytes_raw(), key.sign(b"round 1")
    assert call(worker, "verify", public, signature, b"round 1") is True
    other = Ed25519PrivateKey.generate().sign(b"round 1")
    for wrong in ((signature, b"round 2"), (signature[:-1], b"round 1"), (b"", b"round 1"), (other, b"round 1")):
        assert call(worker, "verify", public, *wrong) is False


def test_a_crash_at_any_step_leaves_the_old_state_or_the_new_and_then_no_erased_byte(worker):
    outcomes = worker.evaluate("""async () => {
      const methods = FileSystemSyncAccessHandle.prototype, { write, truncate, flush } = methods, outcomes = [];
      for (let steps = 0, isDone = false; !isDone; steps++) {
        const name = `crash ${steps}`;
        await using(name, (storage) => (storage.write("spend", bytes("1")), storage.write("record", bytes("SECRET"))));
        let left = steps;
        const crash = () => { throw new DOMException("", "QuotaExceededError"); };
        methods.truncate = function (size) { return left-- > 0 ? truncate.call(this, size) : crash(); };
        methods.flush = function () { return left-- > 0 ? flush.call(this) : crash(); };
        methods.write = function (data, at) {
          if (left-- > 0) return write.call(this, data, at);
          // A header lies within one sector. Anything longer may be torn.
          return data.length > 12 ? write.call(this, data.subarray(0, data.length >> 1), at) : 0;
        };
        isDone = await using(name, (storage) => {
          storage.begin();
          storage.remove("record");
          storage.write("spend", bytes("2"));
          storage.end();
        }).then(() => true, (error) => error.kind !== "storage");
        Object.assign(methods, { write, truncate, flush });
        const before = (await onDisk(name)).includes("SECRET");
        outcomes.push([await state(name), (await onDisk(name)).includes("SECRET"), before]);
      }
      return outcomes;
    }""")
    assert {(state, is_on_disk) for state, is_on_disk, _ in outcomes} == {
        ("spend=1,record=SECRET", True),
        ("spend=2", False),
    }
    assert len(outcomes) > 6 and outcomes[-1] == ["spend=2", False, False]


def test_erasing_needs_no_more_space(worker):
    assert (
        worker.evaluate("""async () => {
      await using("full", (storage) => (storage.write("spend", bytes("1")), storage.write("record", bytes("SECRET"))));
      const methods = FileSystemSyncAccessHandle.prototype, { truncate } = methods;
      methods.truncate = function (size) {
        if (size > this.getSize()) throw new DOMException("", "QuotaExceededError");
        truncate.call(this, size);
      };
      try {
        await using("full", (storage) => storage.remove("record"));
        await using("full", (storage) => storage.write("record", bytes("MORE"))).catch(() => {});
      } finally {
        methods.truncate = truncate;
      }
      return state("full");
    }""")
        == "spend=1"
    )


@pytest.mark.parametrize("damage", ["slot.truncate(14)", "slot.write(Uint8Array.of(0, 0, 0, 2), { at: 0 })"])
def test_damaged_or_newer_storage_is_refused_and_never_taken_for_empty(worker, damage):
    script = """async (name) => {
      await using(name, (storage) => storage.write("spend", bytes("1")));
      for await (const file of (await folderOf(name)).values()) {
        const slot = await file.createSyncAccessHandle();
        DAMAGE;
        slot.close();
      }
      return state(name).catch((error) => error.kind);
    }"""
    assert worker.evaluate(script.replace("DAMAGE", damage), damage) == "storage"


def test_storage_of_version_1_opens(worker):
    script = """async (content) => {
      const file = await (await folderOf("stored", true)).getFileHandle("slot-1", { create: true });
      const slot = await file.createSyncAccessHandle();
      slot.write(Uint8Array.from(content));
      slot.close();
      return state("stored");
    }"""
    stored = (Path(__file__).parents[1] / "stored/browser-storage-1/slot-1").read_bytes()
    assert worker.evaluate(script, list(stored)) == "spend=42"


def test_nothing_is_written_unless_consent_made_the_folder(worker):
    script = """async () => [
      await using("new", (storage) => storage.write("a", bytes("1")), false).catch((error) => error.kind),
      await folderOf("new"),
    ]"""
    assert worker.evaluate(script) == ["policy", None]


def test_users_of_the_storage_take_turns(worker):
    assert (
        worker.evaluate("""async () => {
      const add = async (storage) => {
        const count = storage.read("count")?.length ?? 0;
        await new Promise((later) => setTimeout(later, 2));
        storage.write("count", bytes("x".repeat(count + 1)));
      };
      await Promise.all(Array.from({ length: 10 }, () => using("turns", add)));
      return state("turns");
    }""")
        == "count=" + "x" * 10
    )


def test_a_request_is_anonymous_and_bounded_and_follows_no_redirect(worker, host):
    url, requests = host
    script = "async ([url, options]) => (await request(url, options))?.status ?? null"
    asked = [("hushfit.js", {}), ("hushfit.js", {"mostBytes": 9}), ("redirect", {}), ("silent", {"seconds": 0.1})]
    requests.clear()
    assert [worker.evaluate(script, [url + path, options]) for path, options in asked] == [200, None, None, None]
    assert [path for _, path, _ in requests] == ["/hushfit.js", "/hushfit.js", "/redirect", "/silent"]
    assert not any({"Cookie", "Referer", "If-Modified-Since"} & set(headers) for *_, headers in requests)
