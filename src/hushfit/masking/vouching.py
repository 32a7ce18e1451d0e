"""Whether a column of text can be vouched for. One that can't isn't kept.

Codes and categories can be, if people share them. Words that could be names need evidence that they aren't: the
column's name, ordinary words among them, or the verdict of the names models.
"""

import functools
import re
import tomllib
from importlib.resources import files
from typing import NamedTuple

import polars as pl

from hushfit.data.consent import hides_refusals
from hushfit.masking.sampled import Choice, Sampled
from hushfit.masking.survey import Search
from hushfit.redact.cues import cued_spans, label_of_field
from hushfit.redact.masking.redactors import shared_redactor
from hushfit.redact.names.lexicon import WORDS_AND_NAMES
from hushfit.redact.names.terms import is_known_term

_CODE = r"^(?:[A-Z]{0,3}[0-9][0-9A-Z./-]{0,6}|[A-Z]{1,3})$"
_COULD_BE_NAME = r"^[\p{L}\p{M}'’·-]+\.?(?:(?:,? |[,._^])[\p{L}\p{M}'’-]+\.?){0,3}$"
_WORD_PAIR = r"\p{L}{2}[ ,._^]+\p{L}{2}"
_FULL_NAME = r"^\p{Lu}[\p{L}'’-]+,?(?: \p{Lu}[\p{L}'’.-]*){1,2}$"
_MODELS_READ = r"^[\p{Latin}\p{Han}\P{L}]*$"
_PIECE = re.compile(r"[^\W\d_]+")
_ONE_WORD = re.compile(r"[A-Za-z&/-]+|.")
_HANDFUL = 3
_FEW = 12
_SHORT_LIST = 100
_PEOPLE_A_CATEGORY = 5
_UNVOUCHED = "text that can't be vouched for: "


def has_too_many_values(column: Sampled) -> bool:
    """Whether too few people share each value for them to be codes or categories."""
    count = len(column.sample)
    if count < 20 or ("quasi" in column.topics and count <= _SHORT_LIST):
        return False
    if column.is_varied:
        return True
    if column.mostly(_CODE):
        return False
    if not column.values.is_complete:
        return True
    return "quasi" not in column.topics and column.is_open and not column.is_shared_by(20)


def are_ordinary(values: pl.Series) -> bool:
    """Whether enough of these values have an ordinary word for them to be categories, and not names."""
    return 3 * sum(map(_is_ordinary, values)) >= len(values)


def are_chinese_names(values: pl.Series) -> bool:
    cue = label_of_field("name") or ""
    han = values.filter(values.str.contains(r"^[\p{Han}·]+$"))
    # A surname alone is tried as if a given name followed.
    return sum(bool(cued_spans(cue, each.ljust(2, "伟"))) for each in han) > 0.7 * len(values)


def vouched(column: Sampled, search: Search, names: bool) -> Choice:
    """The rule for a column of no known kind, once all of its values have been searched."""
    is_quasi = bool(column.topics & {"quasi", "age", "area"}) or column.header.label in ("BIRTH_DATE", "ADDRESS")
    quasi = {"quasi": True} if is_quasi else {}
    if search.has_details:
        return "some cells hold personal details", {"action": "redact", **quasi}
    worded = search.worded
    named = _named(worded) if names else []
    is_kept, reason = _verdict(column, worded, named if names else None)
    if not is_kept and hides_refusals(column.values.parts, column.name):
        return "it records consent, which later jobs must heed", {"action": "keep"}
    if not is_kept:
        reason, settings = column.as_key(_UNVOUCHED + reason)
        return reason, settings | quasi
    # One word, such as "jan" or "Norm", is taken for a name only beside many others, or if it is rare.
    if not all(_ONE_WORD.fullmatch(each) or _is_ordinary(each) for each in named):
        return "some cells seem to hold names", {"action": "redact", **quasi}
    if strays := _stray_names(column, named):
        if all(map(str.istitle, strays)):
            return "a rare value seems to be a name", {"action": "redact", **quasi}
        reason, settings = column.as_key(_UNVOUCHED + "a rare value seems to be a name")  # Redacting could miss it.
        return reason, settings | quasi
    if len(worded) and not names:
        reason += ", not searched for names"
    return f"{reason}; an outsider could know it" if quasi else reason, {"action": "keep", **quasi}


def _verdict(column: Sampled, worded: pl.Series, named: list[str] | None) -> tuple[bool, str]:
    """Whether to keep a column, and why. `named` has the values in which the models, if asked, found a name."""
    if not len(column.sample):
        return True, "empty"
    is_text = column.format.kind == "category"
    if is_text and not len(worded) and column.mostly(r"^\S{8}") and column.is_varied:
        return False, "few people share each value"
    if not len(worded) or (not is_text and len(worded) <= _HANDFUL):
        return True, "short codes" if is_text else "numbers"
    is_described = bool(column.topics & {"quasi", "category"})
    is_ordinary = are_ordinary(worded)
    share = len(named or ()) / len(worded)
    is_certain = len(worded) > _HANDFUL and share > 0.8
    if is_certain and not (is_ordinary and len(worded) <= _FEW) and not column.mostly(_CODE):
        return False, "the names models take most of it for names"
    if is_described:
        return True, "categories, going by the column's name"
    if named is None and not all(map(_is_ordinary, worded.filter(worded.str.contains(_FULL_NAME)))):
        return False, "some values are written as full names are"
    if _are_bare_names(worded, named or []):
        return False, "its words are people's names too"
    if is_ordinary:
        return True, "categories in ordinary words"
    if named is None and column.header.is_for_a_person and len(worded) > _HANDFUL:
        return False, "the column's name is a word for a person"
    if is_text and not column.is_shared_by(_PEOPLE_A_CATEGORY):
        return False, "few people share each value"
    if column.mostly(_CODE, 0.9):
        return True, "short codes that many people share"
    if len(worded) <= _HANDFUL and share < 1:
        return True, "a handful of categories"
    if named is not None and worded.str.contains(_MODELS_READ).all():
        if share > 0.2:
            return False, "the names models take much of it for names"
        return True, "categories that many people share, in which the names models found few or no names"
    is_lower = not worded.str.contains(r"[\p{L}&&[^\p{Ll}\p{Han}]]").any()
    if is_lower and len(worded) <= _FEW and 3 * worded.str.contains(_WORD_PAIR).sum() < 2 * len(worded):
        return True, "a few categories without capitals"
    return False, "its words could be names"


def _stray_names(column: Sampled, named: list[str]) -> list[str]:
    """The one-word names that too few rows share to be categories, in a column whose other values are shared."""
    words = [each for each in named if len(each) > 3 and not _is_ordinary(each)]
    words = [each for each in words if each.lower() not in _vocabulary().shades]
    if not words or not column.is_shared_by(_PEOPLE_A_CATEGORY):
        return []
    return [each for each, rows in zip(words, column.values.rows_with(words), strict=True) if rows < _PEOPLE_A_CATEGORY]


def _are_bare_names(values: pl.Series, named: list[str]) -> bool:
    """Whether a few values are names, once fillers such as "unknown" are set aside. Redacting would miss some."""
    rest = [each for each in values if not _is_ordinary(each) and each.lower() not in _vocabulary().shades]
    if not 0 < len(rest) <= _FEW:
        return False
    found = [each for each in rest if each in named and len(each) > 1 and " " not in each]
    # A name that is a word too, such as Hill, counts only if all the others are names.
    sure = [each for each in found if each.lower() not in WORDS_AND_NAMES and len(each) > 2]
    if all(each in found or each.lower() in WORDS_AND_NAMES for each in rest):
        return bool(sure) or len(rest) > 1 or len(values) - sum(map(_is_ordinary, values)) > 2
    is_chinese = any(not each.isascii() for each in found)
    return (is_chinese and 3 * len(found) >= len(rest)) or (len(sure) > 1 and 2 * len(sure) > len(rest))


def _named(values: pl.Series) -> list[str]:
    """The values that hold a name. The models lean on capitals, so a value in one case is shown as a name would be."""
    if not len(values):
        return []
    values = values.filter([not is_known_term(each) for each in values])
    could_be_names = values.str.contains(_COULD_BE_NAME)
    shown = [
        re.sub(r"[_^]|(?<=\w\w)\.(?=\w)", " ", each).title() if could and (each.isupper() or each.islower()) else each
        for each, could in zip(values, could_be_names, strict=True)
    ]
    found = shared_redactor(names=True, labels=("PERSON",)).find_many(shown)
    return [each for each, spans in zip(values, found, strict=True) if spans]


def _is_ordinary(value: str) -> bool:
    words, endings, han, _ = _vocabulary()
    pieces = _PIECE.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", value).lower())
    return any(
        piece in words or (len(piece) >= 7 and piece.endswith(endings)) or piece.endswith(han) or piece.startswith(han)
        for piece in pieces
    )


class _Vocabulary(NamedTuple):
    words: frozenset[str]
    endings: tuple[str, ...]
    han: tuple[str, ...]
    shades: frozenset[str]


@functools.cache
def _vocabulary() -> _Vocabulary:
    lists = tomllib.loads((files("hushfit.masking") / "categories.toml").read_text(encoding="utf-8"))
    words, endings, han, shades = (lists[name].split() for name in _Vocabulary._fields)
    return _Vocabulary(frozenset(words), tuple(endings), tuple(han), frozenset(shades))
