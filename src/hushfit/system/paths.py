"""Paths as people write them."""

import os
from pathlib import Path


def expanded(path: str | os.PathLike[str]) -> Path:
    """The path with its `~` or `~user` spelt out. `Path.expanduser` would raise for a name such as `~draft.toml`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
