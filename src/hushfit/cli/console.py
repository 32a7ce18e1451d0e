"""Printing. Results go to standard output, and messages to standard error."""

import json
from typing import Any

from hushfit.io.terminal import plain, say

__all__ = ["out", "plain", "print_json", "say"]


def out(text: object = "") -> None:
    print(plain(text))


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))
