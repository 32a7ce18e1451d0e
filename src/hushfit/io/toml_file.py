"""TOML files that people write, in whatever encoding their editor saved."""

import tomllib
from pathlib import Path
from typing import Any

from hushfit.errors import InputError
from hushfit.io.decoding import decode
from hushfit.system.paths import expanded

_MAX_BYTES = 2**20


def read_toml(path: Path, what: str, remedy: str) -> tuple[dict[str, Any], str]:
    """A TOML file's document and text. `what` names the kind of file, and `remedy` says how to mend its syntax."""
    try:
        with expanded(path).open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Can't read the {what} {path}: {error.strerror}. Check the path.") from None
    if len(content) > _MAX_BYTES:
        raise InputError(f"{path} is over 1 MB, which no {what} is. Check the path.")
    try:
        text = decode(content, None)[0].removeprefix("\ufeff")
    except InputError:
        raise InputError(f"The {what} {path} isn't plain text in one encoding. Save it as UTF-8.") from None
    try:
        return tomllib.loads(text), text
    except tomllib.TOMLDecodeError as error:
        problem = str(error).replace("at end of document", f"at line {len(text.splitlines())}, the last")
    except (ValueError, RecursionError):
        problem = "a value is too long, or nested too deeply"
    raise InputError(f"The {what} {path} isn't valid TOML: {problem}. {remedy}")
