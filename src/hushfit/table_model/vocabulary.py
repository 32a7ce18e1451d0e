"""Words that many tables use for their categories. They are public, so counting them needs no threshold."""

import re
import string

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushfit.io.booleans import says
from hushfit.io.cells import category_keys, spellings
from hushfit.io.keys import ETC
from hushfit.table_model.answers import ANSWERS, EVENT_PAIRS, EVENTS
from hushfit.table_model.prefixes import keys_of

_OTHER_PAIRS = """
    female/male f/m woman/man women/men 女/男 negative/positive neg/pos 阴性/阳性 bad/good fail/pass failed/passed
    failure/success benign/malignant b/m absent/present absence/presence normal/abnormal control/case low/high
    rejected/approved denied/approved rejected/accepted inactive/active ham/spam legitimate/fraud lost/won off/on
    healthy/sick unpaid/paid default/paid
"""
PAIRS = tuple(tuple(pair.split("/")) for pair in (EVENT_PAIRS + _OTHER_PAIRS).split())
WORDS = tuple(dict.fromkeys(word for pair in PAIRS for word in pair))
SPELLINGS = tuple(dict.fromkeys(form for word in WORDS for form in (word, word.capitalize(), word.upper())))
KEYS = (*WORDS, *map(str, range(21)))
INITIALS = tuple(character + ETC for character in string.ascii_lowercase + string.digits + "<>-+([$≤≥")
_NO_EVENT = re.compile(
    r"(?<!un|li)cens(?!us)|cnsr|alive|living|survived|survivor|(?<!in)active|retained|stayed|存活|删失"
)


def names_no_event(name: str) -> bool:
    """Whether a column's name, such as `censored` or `alive`, asks if the event was absent."""
    return bool(_NO_EVENT.search(name.lower()))


def partners_of(word: str) -> set[str]:
    """The words that name the other class, where one class is `word`."""
    return {other for pair in PAIRS if word in pair for other in pair} - {word}


def spelling_places(cells: pl.Series) -> NDArray[np.int64]:
    """Each cell's place in `SPELLINGS`. The next place is for all other values, and the last for missing cells."""
    places = {spelling: place for place, spelling in enumerate(SPELLINGS)}
    keys = category_keys(cells)
    by_key = keys.replace_strict(places, default=len(places), return_dtype=pl.Int64)
    by_spelling = spellings(cells).replace_strict(places, default=by_key, return_dtype=pl.Int64)
    return np.where(keys.is_null().to_numpy(), len(places) + 1, by_spelling.to_numpy())


def beginning_places(cells: pl.Series) -> NDArray[np.int64]:
    """Each cell's place in `KEYS` or, after those, in `INITIALS`. Then come all other values, and missing cells."""
    places = {name: place for place, name in enumerate((*KEYS, *INITIALS))}
    keys = category_keys(cells)
    by_initial = keys_of(cells, 1).replace_strict(places, default=len(places), return_dtype=pl.Int64)
    by_key = keys.replace_strict(places, default=by_initial, return_dtype=pl.Int64)
    return np.where(keys.is_null().to_numpy(), len(places) + 1, by_key.to_numpy())


def answers_of(cells: pl.Series, positive: str | None = None) -> NDArray[np.float64]:
    """1 where a cell says yes, 0 where it says no, and NaN elsewhere. With `positive`, that value alone is a yes."""
    return _ones_and_zeros(cells, positive, ANSWERS)


def events_of(cells: pl.Series, positive: str | None) -> NDArray[np.float64]:
    """1 where a cell says that the event was seen, 0 where it wasn't, and NaN where it says neither.

    With `positive`, that value alone means the event.
    """
    return _ones_and_zeros(cells, positive, EVENTS)


def _ones_and_zeros(cells: pl.Series, positive: str | None, words: dict[str, float]) -> NDArray[np.float64]:
    if positive is None:
        return category_keys(cells).replace_strict(words, default=None, return_dtype=pl.Float64).to_numpy()
    return says(cells, positive).cast(pl.Float64).to_numpy()
