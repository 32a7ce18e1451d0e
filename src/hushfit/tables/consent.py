"""Which rows may be used, going by a column that records consent."""

import re
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushfit.errors import InputError
from hushfit.io.cells import category_keys
from hushfit.io.table import Table, fold_name

YES = (
    *("yes", "y", "true", "t", "1", "agree", "agreed", "consent", "consented", "given", "granted", "accept"),
    *("accepted", "opt in", "opted in", "ja", "oui", "si", "sí", "sim", "wahr", "vrai", "是", "同意", "已同意"),
)
NO = (
    *("no", "n", "false", "f", "0", "disagree", "disagreed", "refuse", "refused", "decline", "declined", "denied"),
    *("rejected", "withdrawn", "withdrew", "revoked", "not given", "no consent", "opt out", "opted out", "nein"),
    *("non", "não", "falsch", "faux", "否", "不同意", "未同意", "拒绝", "撤回", "已撤回"),
)
_OBJECTS = re.compile(
    r"opt(?:ed|s|ing)? ?out|refus|withdr[ae]w|withh[eo]ld|declin|revo[kc]|\bobject(?:s|ed|ion|ions)?\b|dissent|disagree"
    r"|reject|\bden(?:y|ied|ial)|exclu[ds]|unsubscr|suppress|restrict|\bblock|\beras|\bdelet|widerr?(?:uf|spruch)"
    r"|拒绝|撤回|撤销|退出|反对|排除|禁止"
)
_NEGATES = re.compile(r"\b(?:no|not|non|never|without|dont|don t|dn[cu])\b|\b(?:donot|no[nt]?consent|unconsent)|不|未")


@dataclass(frozen=True)
class Consent:
    """The counts are exact, so they are for the operator alone. An unanswered unit has neither a yes nor a no."""

    rows: NDArray[np.bool_] = field(repr=False)
    refused_units: int = field(repr=False)
    unanswered_units: int = field(repr=False)
    column: str


def consenting(table: Table, column: str, unit_column: str | None) -> Consent:
    """The rows that say yes, of the units that nowhere say no. With `COL=VALUE`, any other value says no.

    Privacy claim: whether a row is kept depends only on the rows of its own unit and on the arguments, so adding or
    removing a unit changes the kept rows of no other.
    """
    name, value = column_and_value(table, column)
    keys = category_keys(table.cells[name])
    yes = _known_yes(name, keys) if value is None else _named_yes(name, keys, value)
    no = keys.is_not_null().to_numpy() & ~yes
    owners = _owners(table, unit_column)
    units = int(owners.max(initial=-1)) + 1
    refused, agreed = (np.bincount(owners[said], minlength=units) > 0 for said in (no, yes))
    return Consent(yes & ~refused[owners], int(refused.sum()), int((~refused & ~agreed).sum()), name)


def column_and_value(table: Table, text: str) -> tuple[str, str | None]:
    names = {fold_name(name) for name in table.cells.columns}
    if "=" not in text or fold_name(text) in names:
        return table.column(text), None
    signs = list(re.finditer("==?", text))
    sign = next((sign for sign in reversed(signs) if fold_name(text[: sign.start()]) in names), signs[0])
    return table.column(text[: sign.start()].strip()), text[sign.end() :].strip()


def _known_yes(name: str, keys: pl.Series) -> NDArray[np.bool_]:
    if any(_turns(name)):
        raise InputError(
            f"{name!r} is named like an opt-out, where yes would mean no. Name the value of those who may be "
            f"included, as in --consent {name + '=no'!r}. Nothing was charged."
        )
    words = keys.str.replace_all(r"(\w)[-_](\w)", "${1} ${2}")
    if len(strange := (~words.is_in([*YES, *NO])).arg_true()):
        raise InputError(
            f"{name!r} holds a value that is neither a yes nor a no (the first is row {strange[0] + 1:,} of the data). "
            f"Correct it, or name the value that means yes with --consent {name + '=VALUE'!r}: any other then counts "
            "as a refusal. Nothing was charged."
        )
    return words.is_in(YES).fill_null(False).to_numpy()


def _named_yes(name: str, keys: pl.Series, value: str) -> NDArray[np.bool_]:
    key = category_keys(pl.Series([value.encode(errors="replace").decode()]))[0]
    if key is None:
        raise InputError(f"A blank or missing {name!r} is no consent. After the = in --consent, name the explicit yes.")
    objects, negates = _turns(name)
    if key in (YES if objects != negates else NO):
        raise InputError(
            f"--consent names the value of those who may be included, and {value!r} in {name!r} reads as a refusal. "
            "Name the other value or, if this one does mean consent, rename the column or recode it."
        )
    yes = keys.eq_missing(key).to_numpy()
    if not yes.any():
        raise InputError(f"No row's {name!r} is {value!r}. Check its spelling in --consent. Nothing was charged.")
    return yes


def _turns(name: str) -> tuple[bool, bool]:
    """Whether a name speaks of objecting, and whether it negates. Each turns its yes into a no."""
    words = re.sub(r"[\W_]+", " ", fold_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))
    words = re.sub("yes (?:or )?no|是不是|同不同意", " ", words)
    return bool(_OBJECTS.search(words)), bool(_NEGATES.search(words))


def _owners(table: Table, unit_column: str | None) -> NDArray[np.int64]:
    """A number for each row's unit."""
    if unit_column is None:
        return np.arange(table.cells.height)
    keys = category_keys(table.cells[table.column(unit_column)])
    if keys.null_count():
        raise InputError(
            f"Some rows have no {unit_column!r} (the first is row {keys.is_null().arg_true()[0] + 1:,} of the data), "
            "so it's unknown whose answer they hold. Fill those in or remove them. Nothing was charged."
        )
    return keys.rank("dense").to_numpy().astype(np.int64) - 1
