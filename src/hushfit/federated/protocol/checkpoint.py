"""What the coordinator writes down, so that it can go on after a crash. It holds only what the coordinator has seen."""

import itertools
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from hushfit.errors import InputError
from hushfit.federated.protocol.messages import Number, RoundHeader, SiteQuery
from hushfit.system.files import replace_file
from hushfit.system.versioned import StoredFile
from hushfit.system.wire import Array, Message, encode, parse


class RoundOutcome(Message):
    """A round's sum, and the sites in it. `total` is None if the round was lost."""

    heading: RoundHeader
    total: Array | None
    sites: tuple[int, ...]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.total is not None and not (self.sites and self.total.shape == (self.heading.spec.width,)):
            raise ValueError("the total isn't that of its header")
        return self


class RoundTranscript(Message):
    """The replies so far in a round that sites may already have paid for."""

    question: SiteQuery
    heading: RoundHeader
    round: Number
    heard: tuple[dict[int, bytes], ...]


class Attendance(Message):
    """How many sums were opened before the one numbered `next_sum`, and how many of them each site missed."""

    format: Literal[1] = 1
    next_sum: Number = 0
    sums: Number = 0
    missed: dict[int, Number] = Field(default_factory=dict)

    def after(self, next_sum: int, absent: Iterable[int]) -> "Attendance":
        missed = self.missed | {site: self.missed.get(site, 0) + 1 for site in absent}
        return Attendance(next_sum=next_sum, sums=self.sums + 1, missed=missed)


class Restart(Message):
    """The question at which a run began again, and the share of its charge that every site had left then."""

    first_question: Number
    share_left: Annotated[float, Field(gt=0, le=1)]


class _Cover(Message):
    """A checkpoint's format, and how often the coordinator has started from it."""

    format: Literal[1] = 1
    epoch: Annotated[int, Field(ge=0, lt=2**30)]


class CoordinatorCheckpoint:
    """The folder of records from which a coordinator resumes a run.

    With no `folder`, it keeps nothing. `epoch` counts the coordinator's starts, so that no round's number recurs.
    One that only looks passes `starts=False`, and nothing is written.
    """

    def __init__(self, folder: Path | None = None, *, starts: bool = True) -> None:
        self._folder = folder
        cover = self.read("cover", _Cover)
        self.epoch = cover.epoch + 1 if cover else 0
        if starts:
            self.write("cover", _Cover(epoch=self.epoch))

    def outcome(self, number: int) -> RoundOutcome | None:
        return self.read(f"sum-{number}", RoundOutcome)

    def keep_outcome(self, number: int, outcome: RoundOutcome) -> None:
        self.write(f"sum-{number}", outcome)

    def forget_outcome(self, number: int) -> None:
        if self._folder is not None:
            (self._folder / f"sum-{number}.cbor").unlink(missing_ok=True)

    def transcript(self, number: int) -> RoundTranscript | None:
        transcript = self.read("tape", RoundTranscript)
        return transcript if transcript and transcript.question.number == number else None

    def unused_number(self, least: int) -> int:
        """The first number from `least` on under which no question was put."""
        return next(each for each in itertools.count(least) if not (self.outcome(each) or self.transcript(each)))

    def keep_transcript(self, transcript: RoundTranscript) -> None:
        self.write("tape", transcript)

    def write(self, name: str, record: BaseModel) -> None:
        if self._folder is not None:
            replace_file(self._folder / f"{name}.cbor", encode(record))

    def read(self, name: str, kind: type[BaseModel]) -> Any:
        if self._folder is None or not (path := self._folder / f"{name}.cbor").exists():
            return None
        return self._stored(name).read(path, parse, kind)

    def damaged(self, name: str) -> InputError:
        return self._stored(name).damaged()

    def _stored(self, name: str) -> StoredFile:
        remedy = "The run can't be resumed without it. Restore it, or give the run up with --abandon."
        return StoredFile(f"{self._folder}/{name}.cbor", remedy)

    def discard(self) -> None:
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)
