"""Chinese personal names: a surname, then a given name of one or two characters."""

from collections.abc import Iterator

from hushfit.redact.names.segments import HAN, PERSON_TAGS, PROPER_TAGS, Word
from hushfit.redact.names.words import characters, words
from hushfit.redact.spans import Span

_PLAIN = characters("plain_surnames")
_SURNAMES = _PLAIN | characters("other_surnames")
_COMPOUND = words("chinese", "compound_surnames")
_GRAMMAR = characters("grammar")
_CUES = words("chinese", "cues")
_TITLES = words("chinese", "titles")
# Prepositions, conjunctions, pronouns, particles, numerals, localisers and times.
_FUNCTION_TAGS = tuple("pcrumft")


def find(text: str, listed: list[Word], guessed: list[Word]) -> Iterator[Span]:
    """`listed` and `guessed` are the text cut without and with guessed words."""
    guessed_people = {word.start: word.end for word in guessed if word.tag in PERSON_TAGS and len(word.text) > 1}
    done = 0
    for index, word in enumerate(listed):
        compound = text.startswith(_COMPOUND, word.start)
        if word.start < done or not (compound or word.text[0] in _SURNAMES):
            continue
        surname_end = word.start + 1 + compound
        cued = text[max(0, word.start - 6) : word.start].rstrip(":： 是为").endswith(_CUES) or text.endswith(
            _CUES, 0, word.start
        )
        if text.startswith(_TITLES, surname_end) and (word.end == surname_end or word.end >= surname_end + 2):
            end = surname_end
        else:
            sure = compound or cued or word.text[0] in _PLAIN
            end = _given_name_end(listed[index : index + 4], surname_end, sure, cued)
            if not end and word.text in _PLAIN and text.endswith(("小", "老"), 0, word.start):
                yield Span(word.start - 1, word.end, "PERSON")
            if end <= surname_end or not (
                sure
                or text.startswith(_TITLES, end)
                or (guessed_people.get(word.start) == end and (end - word.start > 2 or not word.listed))
                or (end - word.start == 3 and word.tag in PERSON_TAGS)
            ):
                continue
        yield Span(word.start, end, "PERSON")
        done = end


def _given_name_end(parts: list[Word], surname_end: int, sure: bool, cued: bool) -> int:
    """Where the name that starts with `parts` ends, or 0 if they can't be a name."""
    first = parts[0]
    if first.end > surname_end and first.tag not in PERSON_TAGS:
        # A dictionary word may still start a name that a cue announces, if a lone character follows.
        return parts[1].end if cued and first.end == surname_end + 1 and parts[1:] and _ends_a_name(parts[1]) else 0
    end = first.end
    for position, part in enumerate(parts[1:], 1):
        if part.end > surname_end + 2 or not HAN.fullmatch(part.text):
            break
        if part.listed:
            closed = position + 1 == len(parts) or not HAN.match(parts[position + 1].text)
            ordinary = part.text in _TITLES or part.tag.startswith(_FUNCTION_TAGS) or part.text[0] in _GRAMMAR
            if not (part.tag in PROPER_TAGS or (not ordinary and ((cued and closed) or (sure and part.tag[0] in "naz")))):
                break
        elif part.text in _GRAMMAR or (end > surname_end and not _ends_a_name(part)):
            break
        end = part.end
    return end if end > surname_end else 0


def _ends_a_name(word: Word) -> bool:
    return bool(
        len(word.text) == 1 and HAN.match(word.text) and word.text not in _GRAMMAR and word.tag not in ("p", "r", "f", "m")
    )
