"""The public task: what devices collect, what they may be asked, and who may receive their shares.

Every party reads the same file, and knows it by its digest. Reading it checks all that the guarantee takes from it,
since a device trusts no server to have done so.
"""

import dataclasses
import functools
import hashlib
import json
import math
import re
from dataclasses import dataclass
from os import PathLike
from typing import Any, Literal, get_args

from hushfit.device.fields import Field, Words, check_words, fields_of
from hushfit.errors import InputError
from hushfit.net.address import is_loopback
from hushfit.privacy.gdp import SLACK_SHARE, check_delta, check_epsilon, mu_for
from hushfit.system.paths import expanded
from hushfit.system.versioned import StoredFile
from hushfit.table_model.plain import PlainSchema

FORMAT = "hushfit-device-task-1"
MOST_ROUNDS = 1000
LARGEST_TASK = 4 << 20
# A cheaper round's noise would outgrow a float's precision, and then int64, and so leave the sum's digits unmasked.
LEAST_MU_SQUARED = 1e-10
Side = Literal["everybody", "training", "held_out"]
Noise = Literal["aggregators", "local"]

_KEY = re.compile(r"[0-9a-f]{64}")
_URL = re.compile(
    r"(https?)://(\[[0-9a-f:]+\]|[a-z0-9][a-z0-9.-]*)(?::([1-9][0-9]{0,4}))?(?:/[\w~-][\w.~-]*)*", re.ASCII
)
# Shares of μ² add up to a little over the whole in floating point, and two platforms' logarithms differ.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Round:
    """One upload from each device of a side, and its cost. A round's number is its place in the task's list."""

    name: str
    side: Side
    mu_squared: float

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.side in get_args(Side) and 0 < self.mu_squared < math.inf):
            raise InputError("Each round of a task needs a name, a side and a μ² above 0. Write the task again.")
        if self.mu_squared < LEAST_MU_SQUARED:
            raise InputError(
                f"A round's μ² is under {LEAST_MU_SQUARED:g}, so its noise can't be drawn safely. Write the task again."
            )


@dataclass(frozen=True)
class Aggregator:
    """Who runs an aggregator, its address, the X25519 key of its shares and the Ed25519 key of its receipts."""

    name: str
    url: str
    key: str
    signing_key: str

    def __post_init__(self) -> None:
        check_words({"en": self.name}, "An aggregator's name", 200)
        if not (parts := _URL.fullmatch(self.url)) or int(parts[3] or 0) > 65535:
            raise InputError(
                f"The aggregator {self.name!r} needs an address such as https://stats.example.org, in lower case, "
                "with no password, query or final slash."
            )
        if parts[1] == "http" and not is_loopback(parts[2].strip("[]")):
            raise InputError(f"{self.url} is plain HTTP, which is only for trials on this machine. Use https://.")
        if not (_KEY.fullmatch(self.key) and _KEY.fullmatch(self.signing_key)):
            raise InputError(f"The key of the aggregator {self.name!r} isn't 64 hexadecimal digits. Ask for it again.")

    @property
    def fingerprint(self) -> str:
        """128 bits that cover the address and both keys, for the operator and the maker to compare."""
        return hashlib.sha256(f"{self.url} {self.key} {self.signing_key}".encode()).hexdigest()[:32]

    @property
    def site(self) -> str:
        """The host, since whoever runs it gets what is sent to any of its ports or paths. In a trial, the address."""
        host = re.sub(r":[0-9]+$", "", self.url.split("/")[2]).rstrip(".")
        return self.url if is_loopback(host.strip("[]")) else host

    @property
    def point(self) -> int:
        """The key as X25519 reads it, by which two spellings of one key are equal."""
        return int.from_bytes(bytes.fromhex(self.key), "little") % 2**255 % (2**255 - 19)


@dataclass(frozen=True)
class Task:
    """A public task for devices, as `hushfit device init` writes it.

    Attributes:
        id: Random digits, by which two tasks with the same terms differ.
        title: The app's name, by language.
        maker: Who asks for the data, and trains the model.
        purpose: What the model is for, by language.
        schema: The schema as JSON, with every column's bins, categories or words, the target and the masking policy.
        labels: For each column, what the form calls it and its categories.
        epsilon: The most that one device spends on this task.
        delta: The δ of that guarantee.
        noise: Who adds the noise: each of the "aggregators", or the device itself ("local").
        held_out: The chance that a device measures the model, and doesn't train it.
        rounds: Every round that a device may be asked to upload in.
        aggregators: The leader and the helper.
        trainer_key: The Ed25519 key that signs announcements and models.

    Raises:
        InputError: A field is invalid, or a side's rounds cost more than ε.
    """

    id: str
    title: Words
    maker: str
    purpose: Words
    schema: dict[str, Any]
    labels: dict[str, Any]
    epsilon: float
    delta: float
    noise: Noise
    held_out: float
    rounds: tuple[Round, ...]
    aggregators: tuple[Aggregator, ...]
    trainer_key: str

    def __post_init__(self) -> None:
        check_words(self.title, "The title", 200)
        check_words({"en": self.maker}, "The maker's name", 200)
        check_words(self.purpose, "The purpose", 2000)
        check_epsilon(self.epsilon)
        check_delta(self.delta)
        if self.noise not in get_args(Noise):
            raise InputError(f"--noise is aggregators or local, not {self.noise!r}.")
        if not (isinstance(self.id, str) and _KEY.fullmatch(self.trainer_key) and 0 <= self.held_out < 1):
            raise InputError("The task's ID, trainer's key or held-out share is invalid. Write the task again.")
        self._check_aggregators()
        self._check_rounds()
        if self.plain.task is None or not any(field.name == self.target for field in self.fields):
            raise InputError("The task's schema lacks its target. Write the task again.")
        if self.plain.masking:
            from hushfit.device.patterns import check_masking  # The redactor's rules are slow to import.

            check_masking(self.plain.masking, len(self.plain.words))

    def _check_aggregators(self) -> None:
        if len(self.aggregators) != 2:
            raise InputError("A task needs exactly two aggregators. Give --aggregator twice, the leader first.")
        leader, helper = self.aggregators
        if any(getattr(leader, same) == getattr(helper, same) for same in ("point", "signing_key", "site")):
            raise InputError(
                "Both aggregators have the same key or host, so one operator could read every upload. "
                "Ask two independent operators for theirs."
            )

    def _check_rounds(self) -> None:
        if not 0 < len(self.rounds) <= MOST_ROUNDS:
            raise InputError(f"A task has between 1 and {MOST_ROUNDS} rounds. Write the task again.")
        for side in ("training", "held_out"):
            cost = math.fsum(self.rounds[number].mu_squared for number in self.rounds_of(side))
            if cost > self.mu_squared * (1 + _ROUNDING):
                raise InputError(f"The task's rounds cost more than its ε of {self.epsilon:g}. Write the task again.")

    @functools.cached_property
    def digest(self) -> bytes:
        """The SHA-256 of the task's content, whatever the file's spacing."""
        content = json.dumps(self._document(), sort_keys=True, separators=(",", ":"), allow_nan=False)
        return hashlib.sha256(content.encode()).digest()

    @property
    def family(self) -> str:
        """What the versions of a task have in common: the trainer and the target."""
        return hashlib.sha256(f"{self.trainer_key} {self.target}".encode()).hexdigest()[:16]

    @functools.cached_property
    def mu_squared(self) -> float:
        """The most that a device pays for all its rounds, in the ledger's currency."""
        return mu_for(self.epsilon, self.delta) ** 2

    @property
    def slack(self) -> float:
        """The part of δ that the ledger sets aside."""
        return SLACK_SHARE * self.delta

    @functools.cached_property
    def plain(self) -> PlainSchema:
        """The schema, as code on a device reads it."""
        return PlainSchema.of(self.schema)

    @property
    def target(self) -> str:
        return self.schema["task"]["target"]

    @functools.cached_property
    def fields(self) -> tuple[Field, ...]:
        """The columns that a device keeps."""
        return fields_of(self.plain, self.labels)

    def rounds_of(self, side: str) -> list[int]:
        """Lists the rounds in which a device uploads.

        Args:
            side: The device's side, "training" or "held_out".

        Returns:
            The rounds' numbers, from 0.
        """
        return [number for number, each in enumerate(self.rounds) if each.side in ("everybody", side)]

    def to_json(self) -> bytes:
        """Writes the task out.

        Returns:
            The content of its file.
        """
        return json.dumps(self._document(), indent=1, ensure_ascii=False, allow_nan=False).encode() + b"\n"

    @classmethod
    def from_json(cls, content: bytes | str, name: str = "The task") -> "Task":
        """Reads and checks a task.

        Args:
            content: The content of its file.
            name: What errors call the file.

        Returns:
            The task.
        """
        stored = _stored(name)
        if len(content) > LARGEST_TASK:
            raise InputError(f"{name} is over {LARGEST_TASK >> 20} MB, so it is no task. Check its path.")
        with stored.reading(AttributeError):
            document = json.loads(content.removeprefix("\ufeff") if isinstance(content, str) else content)
            stored.check_version(document.pop("format"), FORMAT)
            document["rounds"] = tuple(Round(**each) for each in document["rounds"])
            document["aggregators"] = tuple(Aggregator(**each) for each in document["aggregators"])
            task = cls(**document)
            task.to_json()  # NaN and half a surrogate pair fail here, as damage.
            return task

    @classmethod
    def read(cls, source: "str | PathLike[str] | Task") -> "Task":
        """Reads and checks a task's file.

        Args:
            source: Its path. A task is returned as it is.

        Returns:
            The task.
        """
        if isinstance(source, Task):
            return source
        with _stored(f"The task {source}").reading(), expanded(source).open("rb") as file:
            return cls.from_json(file.read(LARGEST_TASK + 1), f"The task {source}")

    def _document(self) -> dict[str, Any]:
        return {"format": FORMAT, **_plain_numbers(dataclasses.asdict(self))}


def _plain_numbers(value: Any) -> Any:
    """The value with 1.0 as 1, so that a task keeps its digest when JavaScript writes it out again."""
    if isinstance(value, dict):
        return {key: _plain_numbers(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain_numbers(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _stored(name: str) -> StoredFile:
    return StoredFile(name, "Get it again from the app's maker, or write one with `hushfit device init`.", "a task")
