"""An index on disk: an age file of safetensors. The plaintext exists only in memory."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyrage
import safetensors.numpy
from safetensors import SafetensorError

from hushfit.errors import InputError, PolicyError
from hushfit.redact.output.verbatim import is_least_length
from hushfit.system import age_keys
from hushfit.system.age_keys import Source
from hushfit.system.files import check_new_file, create_file
from hushfit.system.paths import expanded
from hushfit.system.run_layout import LABEL, RELEASE
from hushfit.system.versioned import StoredFile

_FORMAT = "hushfit-record-index-1"
_MEANINGS = {"vectors": (np.float32, 2), "probe": (np.float32, 1)}


def check_destination(path: Source, recipients: Iterable[Source]) -> list[age_keys.Recipient]:
    """Refuses what would stop the writing, which may come after hours of building. Gives those who may read it."""
    place = expanded(path)
    if any(folder.name == RELEASE or os.path.lexists(folder / LABEL) for folder in place.resolve().parents):
        raise PolicyError(f"An index holds training text, and {path} is in a release folder. Choose another place.")
    check_new_file(place)
    others = [reader for source in recipients for reader in age_keys.recipients(source)]
    return [age_keys.own_identity().to_public(), *others]


def write_index(path: Source, settings: dict[str, Any], arrays: dict[str, Any], recipients: Iterable[Source]) -> None:
    readers = check_destination(path, recipients)
    header = np.frombuffer(json.dumps({"format": _FORMAT, **settings}).encode(), np.uint8)
    plain = safetensors.numpy.save({"settings": header, **arrays})
    create_file(Path(path), pyrage.encrypt(plain, readers))


def read_index(path: Source, identity: Source | None) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        plain = pyrage.decrypt(expanded(path).read_bytes(), age_keys.identities(identity))
    except (pyrage.DecryptError, OSError) as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Can't read the index {path}: {error.strerror}.") from None
        raise InputError(
            f"Can't decrypt {path}: it is for another key, damaged, or no index. Give a recipient's key with "
            "--identity FILE, or build it again with `hushfit index`."
        ) from None
    stored = StoredFile(str(path), "Build one with `hushfit index`.", expected="an index")
    with stored.reading(SafetensorError):
        arrays = safetensors.numpy.load(plain)
        settings = json.loads(arrays.pop("settings").tobytes())
        stored.check_version(settings["format"], _FORMAT)
    if not _is_sound(settings, arrays):
        raise stored.damaged()
    return settings, arrays


def _is_sound(settings: dict[str, Any], arrays: dict[str, Any]) -> bool:
    """Whether a decrypted index is well formed, since anyone can encrypt to a public key.

    An index without its vectors, or with a NaN in them, would block nothing.
    """
    forms = {name: (array.dtype, array.ndim) for name, array in arrays.items()}
    expected = {"letters": (np.uint8, 1)} | (_MEANINGS if "model" in settings else {})
    if forms != expected or not arrays["letters"].size or not is_least_length(settings.get("least")):
        return False
    return "model" not in settings or (
        isinstance(settings["model"], str | None)
        and arrays["vectors"].shape[1:] == arrays["probe"].shape
        and all(np.isfinite(arrays[name]).all() for name in _MEANINGS)
    )
