"""What is known of an English word out of context, from the model's vocabulary and the lists of english.toml."""

import re
import tomllib
from collections.abc import Callable
from functools import cache
from importlib.resources import files

from hushfit.redact.names.words import words

_LISTS = tomllib.loads(files(__package__).joinpath("english.toml").read_text(encoding="utf-8"))


def listed(*names: str) -> frozenset[str]:
    return frozenset(word for name in names for word in _LISTS[name].split())


LETTER = "[A-Za-zÀ-ÖØ-öø-ɏ\u0300-\u036fΆ-ӿḀ-ỿ]"
TITLES = frozenset(words("english", "titles"))
ABBREVIATIONS = frozenset(words("english", "abbreviations"))
NEVER_NAMES = TITLES | ABBREVIATIONS
PARTICLES = frozenset(words("english", "particles"))
GIVEN_NAMES = listed("given_names")
FAMILY_NAMES = listed("family_names")
WORDS_AND_NAMES = GIVEN_NAMES | FAMILY_NAMES
SOFTWARE = listed("software")

_DRUGS = listed("drugs")
_DRUG_STEM = re.compile(rf"[a-z]{{2,}}(?:{'|'.join([*words('english', 'drug_endings'), *listed('drug_stems')])})")
_THINGS = NEVER_NAMES | SOFTWARE | listed("jargon", "chat") | frozenset(words("english", "clinical_abbreviations"))
_ENDINGS = ("s", "es", "ed", "ing", "ly", "ers", "able", "ness", "ment", "ful", "less", "ize", "ise", "ized", "ised")
_BEGINNINGS = ("un", "re", "pre", "non", "mis", "over", "under", "sub", "anti", "auto")
_DRAWN_OUT = re.compile(r"(.)\1\1")
_LEARNED = re.compile(
    r"a?febrile|[a-z]{3,}(?:[ts]ions?|itis|osis|ectomy|ology|scopy|pathy|a?emia|ities|ity|ical|[a-z]{3}ous|ules?|algia|cardic|oretic|pno?ea|ative|ular)"
)


def is_drug(word: str) -> bool:
    return word.lower() in _DRUGS or bool(_DRUG_STEM.fullmatch(word.lower()))


class Lexicon:
    """Judges words by a vocabulary. It remembers them, so make one for each batch of text."""

    def __init__(self, knows: Callable[[str], bool]) -> None:
        self.knows = cache(knows)
        self.is_strange = cache(self._is_strange)

    def is_uncommon(self, word: str) -> bool:
        return word.lower() not in NEVER_NAMES and not self.knows(word.lower())

    def is_ordinary(self, word: str) -> bool:
        return self.knows(word.lower()) and word.lower() not in WORDS_AND_NAMES

    def is_proper(self, word: str) -> bool:
        """Whether the vocabulary has the word only with a capital, as it has Maria and Leeds."""
        return self.is_uncommon(word) and self.knows(word.title())

    def _is_strange(self, word: str) -> bool:
        """Whether a word is neither ordinary, nor made from one that is, nor a known thing. Most names are strange."""
        word = word.lower()
        if len(word) < 3 or not word[0].isalpha() or word in _THINGS or self.knows(word) or is_drug(word):
            return False
        if self.knows(word.title()):
            return True
        if _DRAWN_OUT.search(word):
            return False
        stems = [word.removesuffix(ending) for ending in _ENDINGS if word.endswith(ending)]
        # Fisher and Mercer are names, but a commenter isn't.
        stems += [word[:-2]] if word.endswith("er") and len(word) > 8 else []
        stems += [form for stem in stems for form in (stem + "e", stem[:-1] if stem[-2:-1] == stem[-1:] else "")]
        stems += [word.removeprefix(beginning) for beginning in _BEGINNINGS if word.startswith(beginning)]
        return not (_LEARNED.fullmatch(word) or any(len(s) > 3 and (s in _THINGS or self.knows(s)) for s in stems))
