"""The app for one task, as static files that any web host can serve."""

import base64
import hashlib
import html
import json
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from hushfit.device.app.bridge import METHODS, consent_name
from hushfit.device.app.bundle import Bundle
from hushfit.device.client.form import form
from hushfit.device.client.wording import consent_text
from hushfit.device.task import Task
from hushfit.errors import InputError
from hushfit.system.files import check_new_file, rename
from hushfit.system.home import unwritable
from hushfit.system.paths import expanded

FORMAT = "hushfit-app-1"
PAGE = "index.html"
POLL_SECONDS = 30.0
_STATIC = Path(__file__).with_name("static")
_MANIFEST = "manifest.webmanifest"
_SERVICE_WORKER = "service-worker.js"
_TYPES = {
    ".bin": "application/octet-stream",
    ".css": "text/css; charset=utf-8",
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".json": "application/json",
    ".png": "image/png",
    ".svg": "image/svg+xml",
    ".txt": "text/plain; charset=utf-8",
    ".webmanifest": "application/manifest+json",
}


@dataclass(frozen=True)
class Site:
    """Files by their relative paths, and the headers that belong with each of them."""

    files: dict[str, bytes]
    headers: dict[str, str]

    def write(self, folder: Path) -> None:
        """Writes a new folder, whole or not at all. `_headers` is for the hosts that read such a file."""
        folder = expanded(folder)
        check_new_file(folder)
        listed = "/*\n" + "".join(f"  {name}: {value}\n" for name, value in self.headers.items())
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            staging = Path(tempfile.mkdtemp(prefix=".hushfit-", dir=folder.parent))
            try:
                for name, content in (self.files | {"_headers": listed.encode()}).items():
                    (staging / "site" / name).parent.mkdir(parents=True, exist_ok=True)
                    (staging / "site" / name).write_bytes(content)
                rename(staging / "site", folder)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
        except OSError as error:
            raise unwritable(folder, error) from None


def content_type(path: str) -> str:
    return _TYPES[PurePosixPath(path).suffix]


def check_servable(task: Task, poll_seconds: float) -> None:
    if not 1 <= poll_seconds <= 86_400:
        raise InputError("--poll-seconds lies between 1 and 86400.")
    for aggregator in task.aggregators:
        if "[" in aggregator.url:
            raise InputError(
                f"A browser's security policy can't name the IPv6 address in {aggregator.url}. "
                "Give that aggregator a host name, and write the task again."
            )


def build_site(task: Task, bundle: Bundle, poll_seconds: float = POLL_SECONDS) -> Site:
    """The same task and code always give the same bytes, so anyone can compare a served app with their own build."""
    check_servable(task, poll_seconds)
    policy = _policy(task)
    headers = {
        # Only a header can forbid frames.
        "Content-Security-Policy": f"{policy}; frame-ancestors 'none'",
        # Before consent not even the app is kept. After it, this keeps what is typed out of a restored session.
        "Cache-Control": "no-store",
        "Cross-Origin-Opener-Policy": "same-origin",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
    }
    static = (path for path in sorted(_STATIC.rglob("*")) if path.suffix in _TYPES)
    files = {path.relative_to(_STATIC).as_posix(): path.read_bytes() for path in static}
    meta = f'<head>\n<meta http-equiv="Content-Security-Policy" content="{html.escape(policy)}">'
    files[PAGE] = files[PAGE].replace(b"<head>", meta.encode(), 1)
    manifest = json.loads(files[_MANIFEST]) | {"name": task.title["en"]}
    files[_MANIFEST] = json.dumps(manifest, ensure_ascii=False).encode()
    files["licences.txt"] = bundle.licences
    files |= {f"python/{name}": content for name, content in bundle.scripts.items()}
    packed = {}
    for name, content in bundle.packed.items():
        digest = hashlib.sha256(content).hexdigest()
        files[path := f"python/{name}-{digest[:16]}.bin"] = content
        packed[name] = {"path": path, "size": len(content), "sha256": digest}
    about = {
        "format": FORMAT,
        "title": task.title,
        "consent": {language: consent_text(task, language) for language in ("en", "zh")},
        "form": form(task),
        "task": task.to_json().decode(),
        "aggregators": [aggregator.url for aggregator in task.aggregators],
        "consentName": consent_name(task),
        "methods": METHODS,
        "pollSeconds": float(poll_seconds),
        "packed": packed,
        "bytecode": (bytecode := f"python/bytecode-{_version(bundle.packed)}"),
    }
    version = _version(files | {"app.json": json.dumps([about, headers]).encode()})
    files["app.json"] = json.dumps(about | {"version": version}, ensure_ascii=False).encode()
    script = files.pop(_SERVICE_WORKER)
    entries = {name: _entry(name, content) for name, content in files.items()}
    listed = {"version": version, "headers": headers, "files": entries, "bytecode": bytecode}
    files[_SERVICE_WORKER] = f"const SITE = {json.dumps(listed)};\n".encode() + script
    return Site(files, headers)


def _policy(task: Task) -> str:
    aggregators = " ".join(f"{aggregator.url}/" for aggregator in task.aggregators)
    return (
        "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; worker-src 'self' blob:; style-src 'self'; "
        f"img-src 'self'; manifest-src 'self'; connect-src 'self' {aggregators}; base-uri 'none'; form-action 'none'"
    )


def _entry(name: str, content: bytes) -> dict[str, str | bool]:
    integrity = "sha256-" + base64.b64encode(hashlib.sha256(content).digest()).decode()
    return {"integrity": integrity, "type": content_type(name), "isNamedByContent": name.endswith(".bin")}


def _version(files: Mapping[str, bytes]) -> str:
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    return hashlib.sha256(json.dumps(digests).encode()).hexdigest()[:16]
