"""Printing. Results go to standard output and messages to standard error, and users' text stays text."""

import json
import sys
import unicodedata
from typing import Any


def plain(text: object) -> str:
    """Text with control characters written out, so that a column name can't drive the terminal."""
    return "".join(
        character.encode("unicode_escape").decode()
        if character != "\n" and unicodedata.category(character) in ("Cc", "Cf", "Cs")
        else character
        for character in str(text)
    )


def out(text: object = "") -> None:
    print(plain(text))


def say(text: object = "") -> None:
    print(plain(text), file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))
