"""Clinical terms, which models take for names."""

import re
from collections.abc import Iterable

from hushfit.redact.names.words import words
from hushfit.redact.spans import Span


def _any(language: str, name: str) -> str:
    return "|".join(words(language, name))


_EPONYMS = _any("english", "eponyms").replace("'", "['’]")
# "Mary's score" is Mary's, so only a disease may follow a possessive.
_ENGLISH_HEAD = re.compile(
    rf"(?i:['’]s? (?:disease|syndrome|palsy|sign (?:is |was )?(?:posi|nega)tive)"
    rf"|(?: coma)? (?:{_any('english', 'clinical_heads')}))\b"
)
_ENGLISH_TERM = re.compile(
    rf"(?i:{_EPONYMS}|[a-z]{{2,}}(?:{_any('english', 'drug_endings')})"
    rf"|(?:[a-z]+ coma|[a-z]+) (?:scale|score|criteria)|{_any('english', 'clinical_abbreviations')})\b"
)
_TITLED = re.compile(rf"(?i:\b(?:{_any('english', 'titles')}|patient|pt)\.? )$")
_DOSE = re.compile(r" \d+(?:\.\d+)? ?(?:mg|mcg)\b")
# 病 also starts words about a patient, as in 玛丽病情 and 玛丽病了.
_CHINESE_HEAD = re.compile(rf"(?:{_any('chinese', 'clinical_heads')})(?![情了历房床例假重危逝故倒状])")
_CHINESE_TERM = re.compile(_any("chinese", "remedies"))
_CHINESE_DRUG = re.compile(_any("chinese", "drug_endings"))


def is_english_term(text: str, span: Span) -> bool:
    """Whether a supposed name is a clinical term. A full name, or one after a title, never is."""
    if _TITLED.search(text, max(0, span.start - 10), span.start):
        return False
    term = _ENGLISH_TERM.match(text, span.start)
    if term and term.end() >= span.end:
        return True
    one_word = " " not in text[span.start : span.end]
    return one_word and bool(_ENGLISH_HEAD.match(text, span.end) or _DOSE.match(text, span.end))


def chinese_terms(text: str, foreign: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Remedies, and those of the `foreign`-sounding stretches that name a drug or a disease."""
    terms = [match.span() for match in _CHINESE_TERM.finditer(text)]
    for start, end in foreign:
        drug = _CHINESE_DRUG.search(text, start + 1, end + 2)
        if drug or _CHINESE_HEAD.match(text, end):
            terms.append((start, drug.end() if drug else end + 1))
    return terms
