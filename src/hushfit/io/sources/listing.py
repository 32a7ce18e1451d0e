"""Which files a folder or a glob holds, and their Hive partitions."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self
from urllib.parse import unquote

from hushfit.errors import InputError
from hushfit.io.keys import PADDING
from hushfit.io.sql_address import is_database
from hushfit.system.paths import expanded

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_WILDCARD = re.compile(r"[*?]|\[.+\]")
# Markers and checksums. `_day=1` is a partition.
_NO_PART = re.compile(r"\..*|_[^=]*|~\$.*|.*\.crc|.*_\$folder\$|Thumbs\.db|desktop\.ini", re.DOTALL)
_COPY = re.compile(r"(?:\.(?:gz|bz2|xz|zst|zip|bak|orig|old)|~)$")
_LOGS = {"_delta_log": "Delta Lake", "metadata/*.metadata.json": "Iceberg", ".hoodie": "Hudi"}


@dataclass(frozen=True)
class Listing:
    """A table's parts: all files below `root`, or those that a `pattern` below it matches."""

    root: Path
    pattern: str | None = None

    @classmethod
    def of(cls, path: Path) -> Self | None:
        """None for a single file. A name that exists is never taken for a pattern."""
        if os.path.exists(path):  # noqa: PTH110 (Path's own raises for a name that is too long)
            return cls(path) if path.is_dir() else None
        if not _WILDCARD.search(str(path)):
            return None
        path = expanded(path)  # A pattern is quoted, so the shell left `~`.
        root = next((parent for parent in path.parents if os.path.isdir(parent)), path.parent)  # noqa: PTH112
        return cls(root, path.relative_to(root).as_posix())

    def __str__(self) -> str:
        return str(self.root / (self.pattern or ""))

    def names(self) -> list[str]:
        """The parts' paths below the root, in the order of their names, with `part-2` before `part-10`."""
        try:
            names = sorted({name for match in self._matches() for name in self._files(match, ())}, key=_natural)
            self._refuse_logs(names)
            self._refuse_copies(names)
        except OSError as error:
            raise InputError(f"Can't read {str(error.filename)!r}: {error.strerror}.") from None
        if not names:
            raise InputError(f"{str(self)!r} {'matches' if self.pattern else 'holds'} no file. Check the path.")
        return names

    def would_hold(self, path: Path) -> bool:
        """Whether a new file at `path` would lie in the folder, or be matched by the pattern."""
        steps = PurePosixPath(self.pattern or "").parts
        for settled in (os.path.abspath, os.path.realpath):  # A link may lead into the folder, or out of it.
            place = Path(settled(path))
            root = settled(self.root)
            if place.is_relative_to(root) and _begins_with(place.relative_to(root).parts, steps):
                return True
        return False

    def _matches(self) -> list[PurePosixPath]:
        if self.pattern is None:
            return [PurePosixPath()]
        asked_for = tuple(step[0] for step in self.pattern.split("/") if step[0] in "._")
        found = glob.glob(self.pattern, root_dir=self.root, recursive=True)  # noqa: PTH207 (Path's `**` omits files.)
        matches = (PurePosixPath(Path(match).as_posix()) for match in found)
        return [
            match
            for match in matches
            if all(step.startswith(asked_for) or not _NO_PART.fullmatch(step) for step in match.parts)
        ]

    def _files(self, name: PurePosixPath, above: tuple[Path, ...]) -> Iterator[str]:
        path = self.root / name
        if path.is_file():
            yield str(name)
        elif not path.is_dir() or path.resolve() in above:
            raise InputError(f"{str(path)!r} is no plain file, or is a link that leads nowhere. Move it away.")
        else:
            for entry in path.iterdir():
                if not _NO_PART.fullmatch(entry.name):
                    yield from self._files(name / entry.name, (*above, path.resolve()))

    def _refuse_logs(self, names: list[str]) -> None:
        root = self.root.resolve()
        below = {folder for name in names for folder in PurePosixPath(name).parents}
        for folder in (*root.parents, *(root / folder for folder in below)):
            for log, kind in _LOGS.items():
                if glob.glob(log, root_dir=folder):  # noqa: PTH207 (Path's own raises in a folder that can't be read.)
                    raise InputError(
                        f"{str(folder)!r} is a table of {kind}, whose old files still hold the rows that were deleted "
                        "or changed. Export its current version as plain Parquet, or in Python pass it as a frame."
                    )

    def _refuse_copies(self, names: list[str]) -> None:
        """A file that is read twice would count each of its people twice."""
        seen: dict[object, str] = {}
        for name in names:
            status = (self.root / name).stat()
            for mark in (_COPY.sub("", name), (status.st_dev, status.st_ino or name)):
                if (first := seen.setdefault(mark, name)) != name:
                    raise InputError(
                        f"The parts {first!r} and {name!r} seem to be one file twice. Move one away, or choose the "
                        "parts with a glob."
                    )


def check_outside(path: Path, source: object) -> None:
    """Refuses a place for a new file where the next reader of `source` would take it for a part."""
    if not isinstance(source, str | os.PathLike) or is_database(source):
        return
    if (listing := Listing.of(Path(source))) and listing.would_hold(expanded(path)):
        raise InputError(
            f"{str(path)!r} would lie among the parts of {str(listing)!r}, and be read as one. Choose another place."
        )


def _begins_with(names: Sequence[str], steps: Sequence[str]) -> bool:
    """Whether a pattern's steps match a path, or a folder above it."""
    if not steps:
        return True
    if steps[0] == "**":
        return any(_begins_with(names[skipped:], steps[1:]) for skipped in range(len(names) + 1))
    return bool(names) and fnmatch.fnmatch(names[0], steps[0]) and _begins_with(names[1:], steps[1:])


def partition_of(name: str) -> dict[str, str | None]:
    """The `key=value` folders in a part's path."""
    keys: dict[str, str | None] = {}
    for folder in PurePosixPath(name).parent.parts:
        key, equals, value = (_unescaped(piece) for piece in folder.partition("="))
        if key in keys:
            raise InputError("Its path has the same partition key twice. Rename one of the folders.")
        if key and equals:
            keys[key] = None if value in ("", _NO_VALUE) else value
    return keys


def _unescaped(text: str) -> str:
    return unquote(text.encode(errors="backslashreplace"), errors="backslashreplace").strip(PADDING)


def _natural(name: str) -> tuple[list[str], str]:
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(30), name).split("/"), name
