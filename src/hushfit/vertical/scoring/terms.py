"""What two parties settle before they score anyone."""

import math
import numbers
from typing import Literal

from scipy.special import logit

from hushfit.errors import InputError, PolicyError, ProtocolError
from hushfit.multiparty.messages import swap
from hushfit.multiparty.psi import IdRules
from hushfit.net.channel import Channel
from hushfit.option_names import either
from hushfit.system.wire import Message
from hushfit.table_model.schema import Schema
from hushfit.vertical.scoring.grid import Grid

_LEAST_KEPT = 0.25

_AGREED = {"above": "--above", "exact": "--exact", "has_dealer": "--dealer", "rules": "the rules for IDs"}


class ScoreOffer(Message):
    """What a side proposes: its model, its role, what is opened, its rules for IDs and its columns."""

    protocol: Literal["hushfit vertical score 2"] = "hushfit vertical score 2"
    model: str
    receives: bool
    above: float | None
    exact: bool
    has_dealer: bool
    rules: IdRules
    columns: tuple[str, ...]


def cut_for(above: float, schema: Schema) -> float:
    """The least score whose probability, or whose predicted number, is at least `above`."""
    task = schema.task
    assert task is not None
    if isinstance(above, bool) or not isinstance(above, numbers.Real) or not math.isfinite(above):
        raise InputError("--above is a number: a probability, or for a regression a value of the target.")
    if task.kind == "binary":
        if not 0 < above < 1:
            raise InputError(f"--above is a probability between 0 and 1, such as 0.2, and not {above:g}.")
        return float(logit(above))
    low, high = schema.column(task.target).bounds or (-math.inf, math.inf)
    if not low < above <= high:
        raise InputError(f"This model predicts {task.target!r} from {low:g} to {high:g}. Give an --above between them.")
    return float((above - task.centre) / task.spread)


def agree(channel: Channel, own: ScoreOffer, schema: Schema) -> None:
    theirs = swap(channel, own)
    if own.receives == theirs.receives:
        raise InputError(
            f"Exactly one side gives {either('--out', '`receive=True`')}, and gets the scores. No ID was sent."
        )
    if own.model != theirs.model:
        raise PolicyError("The two sides hold different models. Use the folders of one run. No ID was sent.")
    for field, name in _AGREED.items():
        if (here := getattr(own, field)) != (there := getattr(theirs, field)):
            raise PolicyError(
                f"The two sides differ on {name}. Here: {_said(here)}. There: {_said(there)}. Both must give the same. "
                "No ID was sent."
            )
    if set(own.columns) & set(theirs.columns):
        raise InputError("Both sides have the same half of the model. Each needs its own columns. No ID was sent.")
    if absent := [column.name for column in schema.features if column.name not in own.columns + theirs.columns]:
        raise InputError(f"Neither side has the column {absent[0]!r}, which the model needs. No ID was sent.")


def agree_on_grid(channel: Channel, grid: Grid) -> None:
    """Refuses a grid that the partner didn't find too, or that leaves too little."""
    if not grid.matches(swap(channel, grid)):
        raise ProtocolError("The two sides found different grids. Check that both run the same Hushfit.")
    if grid.kept < _LEAST_KEPT:
        raise PolicyError(
            "With this model, any useful score or decision would give away a value of the side without --out: it has "
            "too few columns, or one of them outweighs the rest. Let the other side receive, or train with more of its "
            "columns. If its values may be seen, both give --exact, and with --above only a yes or no is opened. "
            "No ID was sent."
        )


def gives_away(what: str, outcome: str) -> PolicyError:
    return PolicyError(
        f"Even a rounded score would give away {what}: nearly everyone in one band has the same value, because other "
        "columns go with it. Train without the columns that repeat it, or let the other side receive. If the values "
        f"may be seen, both give --exact. {outcome}"
    )


def _said(value: object) -> object:
    return "not given" if value is None or value is False else "given" if value is True else value
