"""`device init`: writing a task from a schema. It reads no data, and spends nothing."""

import json
import os
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import polars as pl

from hushfit.device import sealing
from hushfit.device.aggregator.keys import read_card
from hushfit.device.client.budget import LIFETIME_EPSILON
from hushfit.device.labels import Labels, read_labels
from hushfit.device.schedule import declared_for_devices, schedule_for
from hushfit.device.task import Aggregator, Noise, Task
from hushfit.errors import InputError
from hushfit.io.table import Table
from hushfit.io.text import fold_name
from hushfit.options import DeviceTaskOptions
from hushfit.privacy.gdp import DEFAULT_DELTA, check_delta, check_epsilon, mu_for
from hushfit.system.files import check_new_file, create_file
from hushfit.system.option_groups import takes_options
from hushfit.system.signing import own_key
from hushfit.system.terminal import say
from hushfit.table_model.declaration import declare
from hushfit.table_model.schema import Schema, read_schema
from hushfit.table_model.texts import redactor_for

Place = str | os.PathLike[str]

# For a simulation, which sends nothing.
_STAND_INS = tuple(
    Aggregator(f"Simulated {role}", f"http://127.0.0.1/{role}", digit * 64, digit * 64)
    for role, digit in (("leader", "1"), ("helper", "2"))
)


@takes_options()
def init(
    schema: str | Path | dict[str, Any] | Schema,
    target: str,
    *,
    aggregators: Sequence[Place | Aggregator] = (),
    out: Place | None = None,
    **options: Unpack[DeviceTaskOptions],
) -> Task:
    """Writes the public task that devices, aggregators and the trainer all follow. It reads no data.

    Args:
        schema: Each column's bounds, bins, categories or words, as a file or a dictionary.
        target: The column to predict.
        aggregators: The two operators' cards, from `hushfit device keys`, the leader's first.
        out: A new file for the task.
        **options: Those of `DeviceTaskOptions`.

    Returns:
        The task. It pins your signing key, so only you can train for it and issue its tokens.

    Raises:
        InputError: Something is still to be declared, or the aggregators share a key or use plain HTTP.

    Example:
        >>> task = hushfit.device.init(  # doctest: +SKIP
        ...     "schema.toml", "tired", aggregators=["a.json", "b.json"], maker="Acme", purpose="To predict tiredness."
        ... )
    """
    if out is not None:
        check_new_file(Path(out))
    said = {name: options.get(name) for name in ("title", "maker", "purpose")}
    labels = read_labels(options.get("labels")).overridden(said)
    cards = [aggregators] if isinstance(aggregators, str | os.PathLike) else list(aggregators)
    lacking = _lacking(labels, cards)
    try:
        declared = _declared(read_schema(schema), target, options)
    except InputError as error:
        raise InputError("\n".join([error.as_written, *lacking])) from None
    if lacking:
        raise InputError("\n".join(lacking))
    task = task_for(
        declared,
        epsilon=options.get("epsilon", 1.0),
        delta=options.get("delta"),
        noise=options.get("noise", "aggregators"),
        rounds=options.get("rounds"),
        expected=options.get("devices"),
        aggregators=list(map(_aggregator, cards)),
        trainer_key=own_key().hex,
        labels=labels,
    )
    if task.mu_squared > mu_for(LIFETIME_EPSILON, DEFAULT_DELTA) ** 2:
        say(f"A device stops at its own lifetime ε, {LIFETIME_EPSILON:g} by default, and so before this task ends.")
    if out is not None:
        create_file(Path(out), task.to_json())
    return task


def task_for(
    schema: Schema,
    *,
    epsilon: float,
    delta: float | None = None,
    noise: Noise = "aggregators",
    rounds: int | None = None,
    expected: int | None = None,
    aggregators: Sequence[Aggregator] | None = None,
    trainer_key: str | None = None,
    labels: Labels | None = None,
) -> Task:
    """The task for a schema from `declared_for_devices`. The defaults for the parties suit a simulation alone."""
    assert schema.task is not None
    delta = DEFAULT_DELTA if delta is None else delta
    check_epsilon(epsilon)
    check_delta(delta)
    schedule = schedule_for(schema, mu_for(epsilon, delta) ** 2, rounds, expected)
    labels = labels or Labels(maker="A simulation", purpose={"en": "To try the task out."})
    return Task(
        id=secrets.token_hex(16),
        title=labels.title or {"en": schema.task.target},
        maker=labels.maker or "",
        purpose=labels.purpose or {},
        schema=json.loads(schema.model_copy(update={"reading": None}).to_json()),
        labels=labels.for_columns(schema),
        epsilon=float(epsilon),
        delta=float(delta),
        noise=noise,
        held_out=schedule.held_out_share,
        rounds=schedule.rounds,
        aggregators=tuple(_STAND_INS if aggregators is None else aggregators),
        trainer_key=trainer_key or "0" * 64,
    )


def _aggregator(card: Place | Aggregator) -> Aggregator:
    aggregator = card if isinstance(card, Aggregator) else read_card(card)
    try:
        sealing.seal(bytes.fromhex(aggregator.key), b"", b"")
    except ValueError:
        raise InputError(f"The key of {aggregator.name!r} is no real key. Ask for its card again.") from None
    return aggregator


def _lacking(labels: Labels, cards: Sequence[object]) -> list[str]:
    wants = {
        "The consent text must say who is asking. Give --maker.": labels.maker,
        "The consent text must say what the model is for. Give --purpose.": labels.purpose,
        "A task needs two aggregators. Have two independent operators each run `hushfit device keys`, "
        "and give both cards with --aggregator, the leader's first.": len(cards) == 2,
    }
    return [want for want, given in wants.items() if not given]


def _declared(schema: Schema, target: str, options: Mapping[str, Any]) -> Schema:
    """The schema with its task. With no table, the schema's own columns stand for a header."""
    if not schema.columns:
        raise InputError("The schema lists no column. Declare each one under [columns].")
    texts = [name for column in schema.columns if column.mention for name in (column.name, column.mention[0])]
    if fold_name(target) in map(fold_name, texts):
        raise InputError(f"The target {target!r} is text, which can't be predicted. Choose a number or a category.")
    if schema.words:
        redactor_for(schema.masking)  # A bad pattern would otherwise fail on people's phones.
    header = Table(pl.DataFrame(schema=dict.fromkeys((column.name for column in schema.columns), pl.String)))
    positive = options.get("positive")
    declared = declare(
        header,
        schema,
        target=target,
        unit=None,
        positive=None if positive is None else str(positive),
        task=options.get("task"),
        drop=options.get("drop", ()),
        keep=(),
        categorical=(),
        **{
            name: options[name]
            for name in ("exposure", "weight", "event", "increasing", "decreasing")
            if name in options
        },
    )
    used = tuple(column for column in declared.columns if column.kind != "dropped")
    return declared_for_devices(declared.model_copy(update={"columns": used}))
