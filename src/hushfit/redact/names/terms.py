"""Technical terms in lower case, such as "tinea pedis", which look to the model just as a rare name does."""

import re
import tomllib
from importlib.resources import files

from hushfit.redact.names.lexicon import SOFTWARE, WORDS_AND_NAMES, Lexicon, is_drug

_TEXT = files(__package__).joinpath("terms.toml").read_text(encoding="utf-8")
_LISTS = {name: words.split() for name, words in tomllib.loads(_TEXT).items()}
_LATIN = frozenset(_LISTS["latin"])
_WORDS = frozenset(_LISTS["words"]) | _LATIN


def _any(name: str) -> str:
    return "|".join(_LISTS[name])


# Theodosis, Politis and Petraitis are people.
_CLASSICAL = re.compile(
    rf"(?!theo|\w*(?:ai|poli|io)tis$)(?:(?:{_any('beginnings')})[a-z]{{3,}}|[a-z]{{3,}}(?:{_any('endings')}))"
)
_DECLINED = re.compile(r"[a-z]{2,}(?:a|ae|ale|um|us|is|i|es|[ae]ns|or|x)")
_BEFORE = re.compile(rf"(?i:\b(?:{_any('before')}|(?:{_any('before_of')}) of|(?:{_any('before_with')}) with)) $")


def is_known_term(text: str) -> bool:
    return all(map(_is_known, text.lower().split()))


def is_term(words: list[str], before: str, lexicon: Lexicon) -> bool:
    """Whether words that stand where no person is expected are a term.

    A Latin word vouches for one unknown word with a Latin ending, so a full name beside a term is still a name.
    """
    if len(words) > 1 and all(word.lower() in _LATIN or _CLASSICAL.fullmatch(word.lower()) for word in words):
        return True
    if not before.strip() and words[0].lower() in _WORDS:
        words = [words[0].lower(), *words[1:]]
    unknown = [word for word in words if not _is_known(word)]
    if not all(map(str.islower, words)) or any(word in WORDS_AND_NAMES or lexicon.is_proper(word) for word in unknown):
        return False
    if not unknown or (len(words) <= 2 and _BEFORE.search(before)):
        return True
    # Greek surnames end as diseases do, but a disease comes first in its term: "ioannis karamitis", "otitis media".
    is_latin = any(word in _LATIN for word in words) or bool(_CLASSICAL.fullmatch(words[0]))
    return is_latin and len(unknown) == 1 and bool(_DECLINED.fullmatch(unknown[0]))


def _is_known(word: str) -> bool:
    return word in _WORDS or word in SOFTWARE or is_drug(word) or bool(_CLASSICAL.fullmatch(word))
