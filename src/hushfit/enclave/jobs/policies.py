"""The policy file, and the jobs that it can name.

A new job needs a subclass of `EnclavePolicy` in `AnyPolicy`, an `EnclaveJob` in `serving.job_for`, and an owner's side
written on `session.attested_session`, with an `uploads.Upload` if it has an ε.
"""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, Unpack

import polars as pl
from pydantic import BaseModel, Field, TypeAdapter, ValidationError, model_validator

from hushfit.enclave.jobs.pool import IF_GIVEN, PoolPolicy
from hushfit.enclave.protocol.policy import EnclavePolicy
from hushfit.errors import InputError, PolicyError
from hushfit.io.table import Table
from hushfit.io.text import fold_name, names_of
from hushfit.ledger.validation import check_terms
from hushfit.multiparty.psi import MOST_IDS, IdRules, keys_of
from hushfit.options import (
    ColumnOptions,
    IdRuleOptions,
    OutcomeOptions,
    OwnStatisticOptions,
    StatisticOptions,
    StatsPolicyOptions,
    TrainPolicyOptions,
)
from hushfit.stats import jobs
from hushfit.stats.figures import group_of
from hushfit.stats.request import Request, by_texts, read_by
from hushfit.stats.spec import StatisticSpec
from hushfit.system.files import create_file
from hushfit.system.option_groups import filled, members_of, takes_options
from hushfit.system.paths import expanded
from hushfit.system.signing import PublicKey
from hushfit.system.versioned import refuse_newer
from hushfit.system.wire import first_fault
from hushfit.table_model.declaration import TaskKind
from hushfit.table_model.schema import Schema, read_schema
from hushfit.tabular.training.spec import TableOptions, TaskSpec, task_spec_for

Owners = Mapping[str, PublicKey | str | os.PathLike[str]]
P = TypeVar("P", bound=EnclavePolicy)

_LONGEST = 1 << 20
_ASKED = {"epsilon", "delta", *members_of(StatisticOptions), *members_of(OwnStatisticOptions)}


def make_policy(kind: type[P], owners: Owners, recipients: Sequence[str], **terms: Any) -> P:
    """A checked policy of this kind. With no `recipients`, every owner is one."""
    keys = {name: key if isinstance(key, PublicKey) else PublicKey.read(key) for name, key in owners.items()}
    roster = [{"name": name, "public_key": key.hex} for name, key in keys.items()]
    try:
        return kind.model_validate({"roster": roster, "recipients": tuple(recipients or owners), **terms})
    except ValidationError as error:
        raise InputError(f"That makes no policy ({first_fault(error)}). Correct it.") from None


class TrainPolicy(PoolPolicy):
    """The policy of a training job.

    `columns` is the header that the owners share, and `date_order` how they all write dates.
    """

    job: Literal["train"] = "train"
    columns: Annotated[tuple[str, ...], Field(min_length=2)]
    target: str
    epsilon: float = 1.0
    positive: str | None = None
    task: TaskKind | None = None
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    date_order: Literal["dmy", "mdy"] = "dmy"
    exposure: Annotated[str | None, IF_GIVEN] = None
    weight: Annotated[str | None, IF_GIVEN] = None
    event: Annotated[str | None, IF_GIVEN] = None
    increasing: Annotated[tuple[str, ...], IF_GIVEN] = ()
    decreasing: Annotated[tuple[str, ...], IF_GIVEN] = ()

    def header(self) -> Table:
        if len({*map(fold_name, self.columns)}) < len(self.columns):
            raise InputError("The policy names a column twice. Name each once.")
        return self.empty_table(self.columns)

    def unit_column(self) -> str | None:
        return self.header().column(str(self.unit)) if self.has_unit else None

    def task_spec(self) -> TaskSpec:
        """The public description of the training task. Raises if the options don't fit the header."""
        check_terms(self.epsilon, self.delta, self.unit)
        shared = self.model_dump(include={"target", *members_of(ColumnOptions), *members_of(OutcomeOptions)})
        options = TableOptions(**shared, schema=self.declared)
        return task_spec_for(self.header(), options.read_schema(), options, self.unit_column())

    def sent_columns(self) -> list[str]:
        """The columns that owners send. A dropped column never leaves its owner, unless it is the unit."""
        unit = self.unit_column()
        return [each.name for each in self.task_spec().declared.columns if each.kind != "dropped" or each.name == unit]


@takes_options()
def train_policy(
    owners: Owners,
    columns: Sequence[str],
    target: str,
    *,
    recipients: Sequence[str] = (),
    **options: Unpack[TrainPolicyOptions],
) -> TrainPolicy:
    """Makes the policy for training a table model on several owners' rows, inside an enclave.

    Args:
        owners: Each owner's public key, or the file that holds it, by name.
        columns: The header that the owners' tables share.
        target: The column to predict.
        recipients: The owners who get the model. By default, all.
        **options: The fields of `hushfit.options.TrainPolicyOptions`, such as `epsilon` and `unit`.

    Returns:
        The policy, for `write_policy`. It is public.

    Raises:
        InputError: A key can't be read, or the options don't fit together.

    Example:
        >>> owners = {"north": "north.pem", "south": "south.pem"}
        >>> policy = hushfit.enclaves.train_policy(owners, ["age", "ward", "readmitted"], "readmitted", epsilon=1)
    """
    terms = filled(TrainPolicyOptions, options)
    terms |= {name: names_of(terms[name]) for name in ("drop", "keep", "categorical", "increasing", "decreasing")}
    if (schema := terms.pop("schema")) is not None:
        terms["declared"] = json.loads(TableOptions(target=target, schema=schema).read_schema().to_json())
    if terms["positive"] is not None:
        terms["positive"] = str(terms["positive"])
    policy = make_policy(TrainPolicy, owners, names_of(recipients), columns=names_of(columns), target=target, **terms)
    policy.task_spec()
    return policy


class StatsPolicy(PoolPolicy):
    """The policy of a statistics job, with the options of `hushfit stats`."""

    job: Literal["stats"] = "stats"
    statistic: str
    column: str | None = None
    epsilon: float
    by: str | tuple[str, ...] | None = None
    max_rows: int | None = None
    bounds: tuple[float, float] | None = None
    bins: int | tuple[float, ...] | None = None
    q: tuple[float, ...] | None = None
    k: int | None = None
    mechanism: str | None = None
    also: Annotated[tuple[str, ...], IF_GIVEN] = ()
    positive: Annotated[str | None, IF_GIVEN] = None
    per: Annotated[str | None, IF_GIVEN] = None
    per_bounds: Annotated[tuple[float, float] | None, IF_GIVEN] = None

    def requests(self) -> list[Request]:
        return jobs.requests_of(self.statistic, self.column, self.options())

    def unit_column(self) -> str | None:
        return self.unit if self.has_unit else None

    def named_columns(self) -> list[str]:
        """The columns that the statistic needs. No other leaves its owner."""
        measured = [name for each in self.requests() for name in (each.column, each.per)]
        sides = [read_by(text).column for text in names_of(self.by)]
        named = (name for name in (*measured, *sides, self.unit_column()) if name is not None)
        return list({fold_name(name): name for name in named}.values())

    def header(self) -> Table:
        """An empty table of the columns that are sent. A count of rows names no column, so it has a blank one."""
        return self.empty_table(self.named_columns() or ["(blank)"])

    def options(self) -> jobs.Options:
        return jobs.Options(**self.model_dump(include=_ASKED))

    def declared_schema(self) -> Schema:
        return read_schema(self.declared or {})

    def question(self) -> StatisticSpec:
        """The statistic that the policy asks for. Raises if the options don't fit together. It reads no cell."""
        check_terms(self.epsilon, self.delta, self.unit)
        schema = self.declared_schema()
        if any(fold_name(source.unit) != fold_name(self.unit or "row") for source in schema.learned_by):
            raise PolicyError("The schema was learned under another unit, so no one ε covers both. Leave it out.")
        return jobs.spec_of(self.header(), schema, self.requests(), self.unit_column(), self.options())


@takes_options()
def stats_policy(
    owners: Owners,
    statistic: str,
    column: str | None = None,
    *,
    recipients: Sequence[str] = (),
    **options: Unpack[StatsPolicyOptions],
) -> StatsPolicy:
    """Makes the policy for one noisy statistic of several owners' rows, inside an enclave.

    Args:
        owners: Each owner's public key, or the file that holds it, by name.
        statistic: "count", "sum", "mean", "share", "ratio", "quantile", "histogram" or "top".
        column: The column that it is of. A count needs none.
        recipients: The owners who get the answer. By default, all.
        **options: The fields of `hushfit.options.StatsPolicyOptions`, such as `epsilon` and `by`.

    Returns:
        The policy, for `write_policy`. It is public.

    Raises:
        InputError: A key can't be read, or the options don't fit together.

    Example:
        >>> owners = {"north": "north.pem", "south": "south.pem"}
        >>> policy = hushfit.enclaves.stats_policy(owners, "mean", "age", epsilon=0.5, bounds=(0, 100))
    """
    terms = filled(StatsPolicyOptions, options)
    terms |= {"by": group_of(by_texts(terms["by"])), "also": names_of(terms["also"])}
    if terms["positive"] is not None:
        terms["positive"] = str(terms["positive"])
    if (schema := terms.pop("schema")) is not None:
        terms["declared"] = json.loads(read_schema(schema).to_json())
    policy = make_policy(StatsPolicy, owners, names_of(recipients), statistic=statistic, column=column, **terms)
    policy.question()
    return policy


class IntersectPolicy(EnclavePolicy):
    """The policy of a set intersection.

    `most_ids` caps each owner's set, and with that how many guesses an owner can test.
    """

    job: Literal["intersect"] = "intersect"
    rules: IdRules
    size_only: bool = False
    most_ids: Annotated[int, Field(ge=1, le=MOST_IDS)] = 100_000

    @model_validator(mode="after")
    def _check_sets(self) -> Self:
        if len(self.roster) < 2:
            raise ValueError("an intersection needs two or more owners")
        keys_of([pl.Series(dtype=pl.String) for _ in self.rules.kinds], self.rules)
        return self


@takes_options()
def intersect_policy(
    owners: Owners,
    *,
    recipients: Sequence[str] = (),
    size_only: bool = False,
    most_ids: int = 100_000,
    kinds: Sequence[str] = (),
    **rules: Unpack[IdRuleOptions],
) -> IntersectPolicy:
    """Makes the policy for finding the people whom every owner holds, inside an enclave.

    Args:
        owners: Each owner's public key, or the file that holds it, by name.
        recipients: The owners who learn the result. By default, all.
        size_only: Tell them only how many IDs are shared.
        most_ids: The most IDs that an owner may send, and so the most guesses that it can test.
        kinds: "text", "phone" or "email" for each part of the ID. By default there is one part, of text.
        **rules: The fields of `hushfit.options.IdRuleOptions`, such as `ignore_zeros`.

    Returns:
        The policy, for `write_policy`. It is public.

    Raises:
        InputError: A key can't be read, or the options don't fit together.

    Example:
        >>> policy = hushfit.enclaves.intersect_policy({"north": "north.pem", "south": "south.pem"}, kinds=["email"])
    """
    region = rules.get("region")
    terms = {**rules, "kinds": names_of(kinds) or ["text"], "region": region and region.upper()}
    return make_policy(
        IntersectPolicy, owners, names_of(recipients), rules=terms, size_only=size_only, most_ids=most_ids
    )


class PredictPolicy(EnclavePolicy):
    """The policy of a prediction job.

    The one recipient sends the rows, and the other owner the model. `columns` names the model's inputs.
    """

    job: Literal["predict"] = "predict"
    columns: Annotated[tuple[str, ...], Field(min_length=1)]
    detail: Literal["label", "coarse", "exact"] = "coarse"
    most_rows: Annotated[int, Field(ge=1, le=1_000_000)] = 10_000

    @model_validator(mode="after")
    def _check_roles(self) -> Self:
        if len(self.roster) != 2 or len(self.recipients) != 1:
            raise ValueError("predictions need two owners, of whom only the rows' owner is a recipient")
        if len({*map(fold_name, self.columns)}) < len(self.columns):
            raise ValueError("a column is named twice")
        return self

    @property
    def rows_owner(self) -> str:
        return self.recipients[0]


def predict_policy(
    owners: Owners, rows_owner: str, columns: Sequence[str], *, detail: str = "coarse", most_rows: int = 10_000
) -> PredictPolicy:
    """Makes the policy for running one owner's table model on the other's rows, inside an enclave.

    Args:
        owners: The two owners' public keys, or the files that hold them, by name.
        rows_owner: The one who sends the rows and gets the answers. The other sends the model.
        columns: The model's input columns.
        detail: "label", "coarse" or "exact": how much an answer tells.
        most_rows: The most rows that may be sent.

    Returns:
        The policy, for `write_policy`. It is public.

    Raises:
        InputError: A key can't be read, or the options don't fit together.

    Example:
        >>> owners = {"north": "north.pem", "south": "south.pem"}
        >>> policy = hushfit.enclaves.predict_policy(owners, "south", ["age", "ward"])
    """
    return make_policy(
        PredictPolicy, owners, [rows_owner], columns=names_of(columns), detail=detail, most_rows=most_rows
    )


AnyPolicy = Annotated[TrainPolicy | StatsPolicy | IntersectPolicy | PredictPolicy, Field(discriminator="job")]
PolicySource = EnclavePolicy | str | os.PathLike[str]


class _Versioned(BaseModel):
    """The one field that every version of a policy has."""

    format: Any = None


def read_policy(source: PolicySource) -> EnclavePolicy:
    """Reads an enclave's policy.

    Args:
        source: The policy's file. A policy itself is returned as it is.

    Returns:
        The policy, of whichever job it names.

    Raises:
        InputError: The file can't be read, isn't a policy, or is from a newer Hushfit.

    Example:
        >>> recipients = hushfit.enclaves.read_policy("policy.json").recipients
    """
    if isinstance(source, EnclavePolicy):
        return source
    try:
        with expanded(source).open("rb") as file:
            content = file.read(_LONGEST)
        # An editor or a shell on Windows may have saved it with a byte order mark, or as UTF-16.
        text = content.decode(json.detect_encoding(content), "replace")
        refuse_newer(source, _Versioned.model_validate_json(text).format, 1)
        policy: EnclavePolicy = TypeAdapter(AnyPolicy).validate_json(text)
    except OSError as error:
        raise InputError(f"Can't read the policy {source}: {error.strerror}.") from None
    except ValidationError as error:
        raise InputError(f"{source} isn't a policy ({first_fault(error)}). Copy it again.") from None
    return policy


def policy_for(kind: type[P], source: PolicySource) -> P:
    if not isinstance(policy := read_policy(source), kind):
        raise InputError(f"The policy is for the job {policy.job!r}. See `hushfit enclave --help` for its command.")
    return policy


def write_policy(policy: EnclavePolicy, out: str | os.PathLike[str]) -> None:
    """Writes a policy, for the enclave's host and for every owner.

    Args:
        policy: The policy.
        out: A new file.

    Raises:
        InputError: The file exists or can't be written, or the policy is over 1 MiB.

    Example:
        >>> hushfit.enclaves.write_policy(policy, "policy.json")
    """
    if len(content := policy.text().encode()) > _LONGEST:
        raise InputError("A policy must be under 1 MiB. Shorten its schema.")
    create_file(Path(out), content)
