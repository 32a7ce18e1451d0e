"""Standing approvals, as a site's folder stores them: which jobs may use which table, and on what terms."""

import functools
import json
import os
import re
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from hushfit.errors import InputError, PolicyError
from hushfit.federated.jobs.job_file import JobFile
from hushfit.federated.protocol.job import Job
from hushfit.federated.protocol.terms import SitePolicy
from hushfit.io.sql_address import shown
from hushfit.system.files import replace_file
from hushfit.system.paths import expanded
from hushfit.system.versioned import StoredFile
from hushfit.system.wire import Message

_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,59}")
_FOLDER = "approvals"
_job_file = functools.lru_cache(maxsize=32)(JobFile.from_text)


class StoredPolicy(Message):
    """The fields of a `SitePolicy`. A standing approval always pins its purposes and kinds."""

    epsilon: float
    targets: tuple[str, ...]
    purposes: Annotated[tuple[str, ...], Field(min_length=1)]
    kinds: Annotated[tuple[str, ...], Field(min_length=1)]
    outcome: dict[str, str]
    min_sites: int
    colluders: int
    trust_nobody: bool
    allow: tuple[str, ...]
    key_holder: str | None


class StandingApproval(Message):
    """An operator's consent to a kind of run, for as long as it stands.

    `reading` has the fields of `SiteTableOptions` but for the mapping, and always names the budget. `job` and `mapping`
    are the files' contents, so a later change to either file changes nothing. `id` is new each time that an approval is
    given, and is in the ledger's entry of each of its runs.
    """

    format: Literal["hushfit-standing-approval-1"] = "hushfit-standing-approval-1"
    name: str
    id: str
    given: str
    data: Annotated[str, Field(repr=False)]
    reading: dict[str, Any]
    mapping: str
    job: str
    terms: StoredPolicy
    unit: str
    delta: float
    runs: Annotated[int | None, Field(ge=1)]

    @property
    def policy(self) -> SitePolicy:
        return SitePolicy(**self.terms.model_dump())

    @property
    def job_file(self) -> JobFile:
        return _job_file(self.job)

    def check_job_file(self) -> None:
        """Raises for a file that the release which stored it let pass, so that it blocks no other approval."""
        try:
            _job_file(self.job)
        except (InputError, tomllib.TOMLDecodeError) as error:
            raise InputError(
                f"The approval {self.name!r} can't be used. {error} Withdraw it, and approve a corrected file."
            ) from None

    @property
    def logged(self) -> str:
        return f"{self.name} ({self.id})"

    @property
    def summary(self) -> dict[str, Any]:
        """What the operator is shown. A database's URL may hold a password, so it isn't."""
        policy = self.terms.model_dump(mode="json")
        own = {"name": self.name, "given": self.given, "data": shown(self.data), "budget": self.reading["budget"]}
        return (
            own
            | policy
            | {"unit": self.unit, "agreed_unit": self.job_file.unit, "delta": self.delta, "runs": self.runs}
        )


class Approvals:
    """The approvals in a site's folder, a file for each."""

    def __init__(self, site: str | os.PathLike[str]) -> None:
        self._folder = expanded(site) / _FOLDER

    def read(self) -> tuple[list[StandingApproval], list[InputError]]:
        """Those that can be read, newest first, and what is wrong with any other."""
        sound, faults = [], []
        for path in sorted(self._folder.glob("*.json")):
            stored = StoredFile(path, "Withdraw it, and approve the job again.")
            try:
                approval = stored.read(path, json.loads, StandingApproval)
                if approval.name != path.stem or not approval.reading.get("budget"):
                    raise stored.damaged()
                approval.check_job_file()
                sound.append(approval)
            except InputError as fault:
                faults += [fault] if path.exists() else []
        return sorted(sound, key=lambda approval: approval.given, reverse=True), faults

    def has(self, name: str) -> bool:
        return self._path(name).exists()

    def stands(self, approval: StandingApproval) -> bool:
        """Whether this very approval is still there, and hasn't been replaced under its name."""
        return any((each.name, each.id) == (approval.name, approval.id) for each in self.read()[0])

    def put(self, approval: StandingApproval) -> None:
        replace_file(self._path(approval.name), f"{approval.model_dump_json(indent=2)}\n".encode())

    def withdraw(self, name: str) -> None:
        try:
            self._path(name).unlink()
        except FileNotFoundError:
            raise InputError(f"No approval is named {name!r}. `hushfit federate approvals` lists them.") from None
        except OSError as error:
            raise InputError(f"Can't remove {self._path(name)}: {error.strerror}. Check its rights.") from None

    def covering(self, job: Job | None) -> StandingApproval:
        """The newest approval with this job's dictionary whose pins allow it. The coordinator reads a refusal.

        The terms and the class play no part in the choice, so a run that the newest forbids can't fall back on a laxer
        one. A model for the other class of two is the same model.
        """
        refusals = []
        for approval in self.read()[0]:
            if job is not None and job.dictionary == approval.job_file.dictionary.text:
                try:
                    replace(approval.policy, outcome={}).check_job(job)
                except PolicyError as refusal:
                    refusals.append(refusal)
                else:
                    approval.policy.check_job(job)
                    return approval
        if refusals:
            raise refusals[0]
        raise PolicyError(
            "This site's operator has approved no job with this data dictionary. Give the agreed --job, or ask them to "
            "run `hushfit federate approve` with yours."
        )

    def _path(self, name: str) -> Path:
        if not _NAME.fullmatch(name):
            raise InputError("An approval's name has up to 60 small letters, digits, dots, dashes and underscores.")
        return self._folder / f"{name}.json"
