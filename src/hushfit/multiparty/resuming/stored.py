"""A journal's file, under the home. It holds no ID and no row, but with the table it can show who is shared."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from hushfit.errors import InputError
from hushfit.system.files import replace_file
from hushfit.system.home import home_path, writing_in_home
from hushfit.system.locks import locked
from hushfit.system.terminal import say
from hushfit.system.versioned import StoredFile
from hushfit.system.wire import Message, digest_of_fields, encode, parse

FOLDER = "journals"
_FILE = "journal.cbor"
GIVE_UP = "add --abandon on both sides to give it up and start a new run, which is charged anew"


class Entry(Message):
    """A value that was drawn. Two halves of one value have the same `mark`."""

    mark: str
    content: bytes


class StoredJournal(Message):
    """One side's record of an unfinished run.

    `id` names it in the ledger, and `session` is the same on both sides. `options` and `contents` are digests under
    `key`. `meeting` is what the two found out before the charge. With `has_result`, only the partner may need it.
    """

    format: Literal[1] = 1
    id: str
    key: bytes
    run: str
    session: str
    options: dict[str, str]
    contents: str
    erasures: tuple[str, ...]
    meeting: bytes
    entries: dict[str, Entry] = Field(default_factory=dict)
    has_paid: bool = False
    has_result: bool = False
    digest: bytes | None = None

    def write(self, path: Path) -> Self:
        sealed = self.model_copy(update={"digest": digest_of_fields(self.model_dump())})
        replace_file(path, encode(sealed))
        return sealed

    @classmethod
    def read(cls, path: Path) -> Self:
        file = StoredFile(f"The journal {path}", f"Its run can't be resumed without it. Restore it, or {GIVE_UP}.")
        with file.reading():
            content = path.read_bytes()
        stored = file.read(content, parse, cls)
        # Shares look random, so nothing else would show damage to them.
        if stored.digest != digest_of_fields(parse(content)):
            raise file.damaged()
        return stored


def _folder_name(action: str, place: str) -> str:
    return hashlib.sha256(os.fsencode(f"{action}\0{place}")).hexdigest()[:24]


def is_unfinished(action: str, place: str) -> bool:
    """Whether this home has a journal for a job, by the `place` that `Journal.open` takes."""
    return os.access(home_path() / FOLDER / _folder_name(action, place) / _FILE, os.F_OK)


def erasure_notes(runs: Collection[str]) -> list[str]:
    """What to tell whoever erases people whom `runs` may have read. No journal can say whether its run read them."""
    return [
        f"Run {stored.run} has left a journal, which with the old table can show whether the partner holds these "
        f"people. If the run read them, it can't be resumed, so delete {folder}."
        for folder, stored in _journals()
        if stored.run in runs or not stored.has_paid  # Until it pays, a run has no budget.
    ]


def delete_journals(runs: Collection[str]) -> None:
    for folder, stored in _journals():
        if stored.run in runs:
            try:
                shutil.rmtree(folder)
            except OSError as error:
                raise InputError(f"Can't delete the journal in {folder}: {error.strerror}. Delete it.") from None


def _journals() -> Iterator[tuple[Path, StoredJournal]]:
    for path in sorted(home_path().glob(f"{FOLDER}/*/{_FILE}")):
        try:
            yield path.parent, StoredJournal.read(path)
        except InputError:
            say(f"The journal in {path.parent} can't be read, and may be about these people. Delete it if so.")


@contextlib.contextmanager
def claimed(action: str, place: str) -> Iterator[Path]:
    """The path of a job's journal, which no other process can claim meanwhile."""
    with contextlib.ExitStack() as stack:
        with writing_in_home(FOLDER, _folder_name(action, place)) as folder:
            try:
                stack.enter_context(locked(folder, wait=False))
            except BlockingIOError:
                raise InputError("Another process is at work on this same run. Wait for it, or stop it.") from None
        try:
            yield folder / _FILE
        finally:
            with contextlib.suppress(OSError):
                if not (folder / _FILE).exists():
                    for leftover in folder.iterdir():  # What a killed process had half written.
                        leftover.unlink()
                    folder.rmdir()
