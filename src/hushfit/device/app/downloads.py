"""The two files of Python for browsers, pinned by SHA-256, and downloaded once into the user's cache folder."""

import hashlib
import http.client
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from hushfit.errors import InputError, PeerError, VerificationError
from hushfit.system.files import replace_file
from hushfit.system.paths import expanded
from hushfit.system.terminal import say

_STALL_SECONDS = 60


@dataclass(frozen=True)
class Pinned:
    """A file of a public registry."""

    url: str
    size: int
    sha256: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def matches(self, content: bytes) -> bool:
        return hashlib.sha256(content).hexdigest() == self.sha256


PYODIDE = Pinned(
    "https://registry.npmjs.org/pyodide/-/pyodide-314.0.8.tgz",
    6_487_361,
    "9a52704e0ae5b07aaacb8e4fed9f1658e8024694a078695ea45ac79dee4cefcb",
)
NUMPY = Pinned(
    "https://files.pythonhosted.org/packages/03/bb/0b255999cbec85fd50dbfcbc231f2a4c2ad074e5684621e172ecb3740c42/"
    "numpy-2.6.0-cp314-cp314-pyemscripten_2026_0_wasm32.whl",
    5_494_273,
    "25d2d483a1f15de63ea4a840f2ba0995bcf6e752a51394d67d3460632022a7fc",
)


def cache_folder() -> Path:
    return platformdirs.user_cache_path("hushfit", appauthor=False) / "runtime"


def obtain(pinned: Pinned, folder: Path | None = None) -> bytes:
    """The file's checked bytes. Given a folder, it looks only there, and never uses the network."""
    path = expanded(folder or cache_folder()) / pinned.name
    try:
        with path.open("rb") as file:
            content = file.read(pinned.size + 1)
    except OSError as error:
        if folder:
            raise InputError(f"Can't read {path}: {error.strerror}. Save it there from {pinned.url}") from None
        content = b""
    if pinned.matches(content):
        return content
    if folder:
        raise VerificationError(f"{path} hasn't the pinned SHA-256, {pinned.sha256}. Save it again from {pinned.url}")
    content = _download(pinned, path.parent)
    replace_file(path, content)
    return content


def _download(pinned: Pinned, folder: Path) -> bytes:
    say(f"Downloading {pinned.url} ({pinned.size / 1e6:.1f} MB) into {folder}. This happens once.")
    remedy = "Try again, or save it in a folder by other means and name that with --runtime."
    try:
        with urllib.request.urlopen(pinned.url, timeout=_STALL_SECONDS) as response:
            content: bytes = response.read(pinned.size + 1)
    except (OSError, http.client.HTTPException) as error:
        raise PeerError(f"Can't download {pinned.url}: {getattr(error, 'reason', error)}. {remedy}") from None
    if not pinned.matches(content):
        raise VerificationError(f"What came from {pinned.url} hasn't the pinned SHA-256, and wasn't kept. {remedy}")
    return content
