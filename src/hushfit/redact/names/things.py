"""Drugs, software and opening words, which the model takes for names. In doubt, a word stays a name."""

import re
from typing import NamedTuple

from hushfit.redact.names.clinical import is_english_term
from hushfit.redact.names.context import acts_as_person, expects_person, is_introduced
from hushfit.redact.names.lexicon import SOFTWARE, WORDS_AND_NAMES, Lexicon, is_drug, listed
from hushfit.redact.names.terms import is_term
from hushfit.redact.spans import Span

_REACH = 80
_DOUBTFUL_SOFTWARE = listed("doubtful_software")
_ABOUT_SOFTWARE = listed("about_software") | SOFTWARE
_IN_PRODUCTS = listed("after_products") | SOFTWARE
_ABOUT_MEDICINE = listed("about_medicine")
_WORD = re.compile(r"[^\W\d_]+")
_IN_LANGUAGE = re.compile(
    r"(?i:\b(?:(?:(?:re)?written|(?:re)?wrote|rewrite|coded?|coding|implemented|programming"
    r"|programs?|scripts?)(?: \w+){0,2} in"
    r"|(?:built|runs?|running|deployed|hosted) on|ported(?: \w+){0,2} to|install(?:ed|ing)?"
    r"|uninstall|import|using|uses?) )$"
)
_MOVED = re.compile(r"(?i:\b(?:(?:migrat|port|switch|upgrad)(?:e|ed|ing)?\b[\w ]{0,40} (?:from|to)|in) )$")
_GIVEN_TO = re.compile(
    r"(?i:\b(?:g[ia]ve[ns]?|sen[dt]s?|show(?:ed|s)?|grant(?:ed)?|t(?:each|aught)|offer(?:ed)?|get|got) )$"
)
_REPLACING = re.compile(r"(?i:\b(?:replac(?:e|ed|ing)|from) )(?:([^\W\d_]+) (?:with|to) )?$")
_REPLACEMENT = re.compile(r" (?:with|to) ([^\W\d_]+)")
_TAKES = re.compile(
    r"(?i:\b(?:tak(?:es?|ing)|took|(?:is|was|been|currently|now|patient|pt) on|h[eo]ld|stop(?:ped)?|beg[ia]n"
    r"|(?:continu|increas|reduc|resum|prescrib)ed?|(?:re)?start(?:ed)?)) $"
)
_HANDLES_PEOPLE = re.compile(r"(?i:\b(?:took|h[eo]ld|stop(?:ped)?)) $")
_OUTING = re.compile(r" (?:for|in|at|with) (?:an?|the|his|her|him|them|me|us|lunch|dinner)\b")
_INSTALLED = re.compile(
    r"(?i:\b(?:(?:pip|npm|brew|apt|gem|cargo|conda) (?:install|add)|(?:un|re)?install(?:ed|ing)) )$"
)
_VERSION = re.compile(r" (?:v\d+(?:\.\d+)+|\d+\.\d+\.\d{1,2}|\d+\.x|version \d+)(?![.\d]*\d)\b")
_KIND_OF_PROGRAM = re.compile(r" (?:framework|library|plugin|compiler|runtime|SDK|CLI)\b")
_PROGRAM_PART = re.compile(rf" (?:(?:{'|'.join(sorted(listed('after_software')))})\b|on Rails|Boot|\d+\.\d)")
# "Jenkins failed the exam" and "Ruby crashed her car" are about people.
_BREAKS = re.compile(
    r" (?:(?:has |just |keeps )?(?:tim(?:ed|es|ing) out|segfault|redeploy|reboot|compil(?:es|ed)\b|returned [45]\d\d)"
    r"|(?:is|was|went) (?:offline|unreachable|misconfigured|deprecated|down(?: again)?(?:$|[.,;!]))"
    r"|(?:fail(?:ed|s)|crash(?:ed|es))(?: again)?(?:$|[.,;:!]| (?:overnight|last night|with (?:an? )?(?:error|exit)"
    r"|(?:on|at|to|during) (?:the )?(?:build|compile|deploy|start ?up|main|master|step)))"
    r"|(?:builds|deploys|renders) the)"
)
_PRESCRIBED = re.compile(
    r"(?i:\b(?:(?:re)?start(?:ed|ing)?(?: \w+)? on|(?:maintained|continues?|remains?|discharged"
    r"|commenced) on|allerg(?:ic|y) to"
    r"|(?:doses?|course|trial|mg|units|refills?|tablets?) of|(?:was|been|were"
    r"|is) prescribed|discontinued?|titrated?"
    r"|weaned off|overdosed? on)|\b(?:medications?|meds|rx|allergies):) $"
)
_TAKEN = re.compile(
    r" (?:\d+(?:\.\d+)? ?(?:mg|mcg|µg|ml|mL|IU|units)|PO|IV|PRN|prn|[BTQ]ID|[bt]\.?i\.?d|tablets?"
    r"|capsules?|inhaler|injections?"
    r"|infusion|drip|dose|dosage|cream|patch)\b"
)
_LIST_JOINT = r"(?:,? (?:and|or|plus) |, |/| \+ )"
_LISTED_BEFORE = re.compile(rf"(?:\b[^\W\d_]+{_LIST_JOINT}){{1,4}}$")
_LISTED_AFTER = re.compile(rf"(?:{_LIST_JOINT}[^\W\d_]+){{1,4}}")
_LIST_ENDS = re.compile(r"$|[.,;:)\n]| (?:and|or|for|after|since|daily|twice|once|every|at|in|with|as|today)\b")
_OPENERS = listed("openers")
_DOUBTFUL_OPENERS = listed("doubtful_openers")
_ERRAND = re.compile(
    r" (?:about|re|regarding|when|if|once|before|after|asap|tomorrow|please|for|to|on|and (?:ask|tell|let))\b"
)
_CLAUSE = re.compile(r"\b(?:is|was|has|had|will|said|says|[a-z]{3,}ed)\b")


class _Around(NamedTuple):
    """The text on each side of a word."""

    before: str
    after: str

    @classmethod
    def of(cls, text: str, span: Span) -> "_Around":
        return cls(text[max(0, span.start - _REACH) : span.start], text[span.end : span.end + _REACH])

    def listed(self) -> list[str]:
        """The word's neighbours in a list."""
        matches = _LISTED_BEFORE.search(self.before), _LISTED_AFTER.match(self.after)
        return [word for match in matches if match for word in _WORD.findall(match[0].lower())]

    def swapped(self) -> list[str]:
        """The other word in "from X to Y" or "replaced X with Y"."""
        if not (opening := _REPLACING.search(self.before)):
            return []
        other = opening if opening[1] else _REPLACEMENT.match(self.after)
        return [other[1].lower()] if other else []

    def words(self) -> list[str]:
        return _WORD.findall(f"{self.before} {self.after}".lower())


def is_thing(text: str, span: Span, lexicon: Lexicon) -> bool:
    """Whether a supposed name is a clinical term, a drug, software or an ordinary word."""
    name = text[span.start : span.end].lower()
    if name in WORDS_AND_NAMES and _GIVEN_TO.search(text, max(0, span.start - _REACH), span.start):
        return False  # "Give Ruby 5 mg"
    if is_english_term(text, span):
        return True
    words = _WORD.findall(text, span.start, span.end)
    if not words or is_introduced(text, span.start) or acts_as_person(text, span.end):
        return False
    if len(words) > 1 and span.start == 0 and lexicon.is_ordinary(words[0]) and words[0].lower() not in SOFTWARE:
        return all(map(is_drug, words[1:]))  # "Gave Lasix"
    if all(map(is_drug, words)):
        return True
    is_expected = expects_person(text, span.start, span.end)
    if words[0].lower() in SOFTWARE and all(word.lower() in _IN_PRODUCTS for word in words):
        return span.label != "PERSON" or not is_expected
    if is_expected:
        return False
    around = _Around.of(text, span)
    if is_term(words, around.before, lexicon):
        return True
    if len(words) > 1:
        return False
    word = words[0].lower()
    if word in _DOUBTFUL_SOFTWARE:
        return _reads_as_language(around)
    # In "gave Okafor tablets" the word is whoever got them.
    if span.label == "PERSON" and _GIVEN_TO.search(around.before):
        return False
    # Context alone never clears a word that the vocabulary or the lists hold as a name.
    if word in WORDS_AND_NAMES or lexicon.is_proper(word):
        return False
    # An ordinary word's capital means nothing at the start of a sentence.
    opens = span.label != "PERSON" and words[0].istitle() and not around.before.strip()
    if opens and not lexicon.knows(words[0]) and not lexicon.is_strange(word):
        return True
    return _reads_as_drug(around) or _reads_as_software(around, span.label)


def _reads_as_drug(around: _Around) -> bool:
    before, after = around
    if _TAKEN.match(after) or any(map(is_drug, around.swapped())):
        return True
    taken = _TAKES.search(before) and not _OUTING.match(after)
    # In "held Okafor for observation", a patient nearby is no sign of a drug.
    others = set(around.words()) - ({"patient", "pt"} if _HANDLES_PEOPLE.search(before) else set())
    taken = taken and any(word in _ABOUT_MEDICINE or is_drug(word) for word in others)
    return bool(_LIST_ENDS.match(after) and (taken or _PRESCRIBED.search(before) or any(map(is_drug, around.listed()))))


def _reads_as_software(around: _Around, label: str) -> bool:
    before, after = around
    if (
        _VERSION.match(after)
        or (label != "PERSON" and _BREAKS.match(after))
        or _KIND_OF_PROGRAM.match(after)
        or (_INSTALLED.search(before) and _LIST_ENDS.match(after) and not after.startswith(" as "))
    ):
        return True
    return label != "PERSON" and not SOFTWARE.isdisjoint(around.listed() + around.swapped())


def _reads_as_language(around: _Around) -> bool:
    """Whether a word such as Ruby or Jenkins, which is known as software and as a name, is software here."""
    before, after = around
    if _GIVEN_TO.search(before) or after.startswith(("'", "’")):
        return False
    if _PROGRAM_PART.match(after) or _BREAKS.match(after):
        return True
    if not SOFTWARE.isdisjoint(around.listed() + around.swapped()):
        return True
    return bool(
        _IN_LANGUAGE.search(before) or (_MOVED.search(before) and not _ABOUT_SOFTWARE.isdisjoint(around.words()))
    )


def without_opener(text: str, span: Span) -> Span:
    """The name without a verb or greeting that the model took for its first word, as in "Ping Ann Lee about it"."""
    first, _, rest = text[span.start : span.end].partition(" ")
    if not rest.strip() or is_introduced(text, span.start):
        return span
    if first.lower() in _DOUBTFUL_OPENERS:
        errand = _ERRAND.match(text, span.end)
        # In "Ping Wang on reception said so", the name is the subject.
        asked = errand and (
            len(errand[0]) > 4 or errand[0] in (" re", " if") or not _CLAUSE.search(text, span.end, span.end + _REACH)
        )
        opens = not _WORD.search(text, max(0, span.start - 3), span.start) or text.endswith(
            ("lease ", "you "), 0, span.start
        )
        if not (asked and opens):
            return span
    elif first.lower() not in _OPENERS:
        return span
    return span._replace(start=span.end - len(rest.lstrip()))
