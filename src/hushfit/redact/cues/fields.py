"""What the name of a field announces, be it a key, a tag, a header, a form's label or a question."""

import re
from functools import cache, lru_cache

from hushfit.redact.cues.table import HAN, WORD, Cue, fold, is_han, phrases, words
from hushfit.redact.normalise import normalise

_LONGEST = 200
_MOST_WORDS = 6
_HINT = re.compile(r"\([^()]*\)|\[[^\[\]]*[ /][^\[\]]*\]|, (?:e\.g\.|if |as |in ).*")
_HUMP = re.compile(r"[A-Z](?:(?<=[a-zà-ÿ].)|(?<=[A-Z].)(?=[a-z]{2}))")
_TOKEN = re.compile(rf"{WORD.pattern}|[{HAN}]")
_PATH = re.compile(r".*\w[./:\[](?=\w\w)")
_STEP = re.compile(r"[./:\[]")
_SENTENCE = re.compile(r"[^.!?。]+[.!?。]*\s*$")
_OF = {"of", "de", "du", "des", "del", "di", "do", "da", "van", "for"}
_NAME = Cue("PERSON", "name")


@cache
def _joined(*uses: str) -> dict[str, Cue]:
    return {"".join(_TOKEN.findall(phrase)): cue for use in uses for phrase, cue in phrases(use).items()}


@cache
def _endings() -> frozenset[str]:
    """The last five characters of every cue, or all of a shorter one, and the endings of those."""
    keys = (*_joined("cues", "fields"), *_joined("owned", "ambiguous"))
    return frozenset(key[-size:] for key in keys for size in range(1, 6))


@lru_cache(maxsize=4096)
def _label(name: str) -> Cue | None:
    name = normalise(name).text
    plain = _HINT.sub(" ", name)
    if plain.rstrip().endswith("?"):
        return _of_question(plain)
    if cue := _of_name(plain) or _of_question(plain):
        return cue
    # The last step of a path such as `order.buyer.name` decides, and a hint may be the cue: "Identifier (PESEL)".
    if _STEP.search(plain) and (path := _PATH.match(plain)):
        last = _of_name(plain[path.end() :])
        if last and last.shape != "possible name":
            return last
    hints = (_of_name(hint[1:-1]) for hint in _HINT.findall(name))
    return next((cue for cue in hints if cue and cue.shape in ("number", "long number", "date")), None)


def label_of_field(name: str) -> str | None:
    """Says what kind of personal detail a field's name announces.

    Args:
        name: A key, tag, header, form label or question, in any spelling.

    Returns:
        A label such as "BIRTH_DATE", or None. Pass it to `cued_spans` as it is, since it also tells a PIN from a
        password, and `first_name` from a bare `name`.

    Example:
        >>> from hushfit.redact.cues import label_of_field
        >>> label_of_field("userPhone"), label_of_field("phone_model")
        ('PHONE', None)
    """
    return _label(name[-_LONGEST:])


def _tokens(name: str) -> list[str]:
    return _TOKEN.findall(fold(_HUMP.sub(lambda capital: f" {capital[0]}", name)))


def _of_name(name: str) -> Cue | None:
    """The cue that ends a name, apart from words such as "number"."""
    tokens = _tokens(name)
    if not tokens or (len(tokens) > 1 and tokens[0] in words("about")):
        return None
    if len(tokens) > 2 and tokens[-1] in words("people") and tokens[-3] != "next" and _OF.intersection(tokens[-3:-1]):
        owner = tokens.pop()  # "Name of the patient" is "patient name".
        while tokens and (tokens[-1] in _OF or tokens[-1] == "the"):
            tokens.pop()
        tokens.insert(0, owner)
    end = len(tokens)
    while end:
        if cue := _ending_at(tokens, end, has_tail=end < len(tokens)):
            return cue
        if tokens[end - 1] in words("tails") or tokens[end - 1] in words("han_tails"):
            end -= 1
        elif end > 1 and tokens[end - 2] + tokens[end - 1] in words("han_tails"):
            end -= 2
        else:
            return _glued(tokens[end - 1])
    return None


def _ending_at(tokens: list[str], end: int, has_tail: bool) -> Cue | None:
    first = end
    while first > max(0, end - 2 * _MOST_WORDS) and "".join(tokens[first - 1 : end])[-5:] in _endings():
        first -= 1
    for start in range(first, end):
        key = "".join(tokens[start:end])
        before = tokens[:start]
        if cue := _joined("cues", "fields").get(key):
            if cue.shape in ("key", "date") and words("things").intersection(before[-1 - (before[-1:] == ["of"]) :]):
                return None
            if cue == "PERSON" and ("id" in tokens[end:] or before[-1:] == ["用"]):
                return None
            # A document's date is when it was issued.
            is_date = cue.shape != "date" and not {"date", "dt", "time", "期"}.isdisjoint(tokens[end:])
            return None if is_date else cue
        cue = _joined("owned", "ambiguous").get(key)
        if not cue or key == "id" or not _is_personal(before):
            continue
        if cue.shape != "possible name":
            return cue
        if not has_tail or tokens[end:] in (["text"], ["value"], ["full"]):
            is_owned = before and before[-1] != "user" and not words("people").isdisjoint(before)
            return _NAME if is_owned and key not in words("people") else cue
    return None


def _is_personal(before: list[str]) -> bool:
    """Whether the words before a field's last leave it a person's."""
    if before and is_han(before[-1]):
        last = "".join(before[-2:])
        return last in words("people") or last in words("qualifiers") or before[-1] in words("qualifiers")
    rest = [word for word in before if word not in words("qualifiers")]
    return not rest or rest[-1] in words("people")


def _glued(word: str) -> Cue | None:
    """The cue in a word such as `patientdob` or `DBPASSWORD`."""
    if word[-3:] not in _endings() and not word.endswith(("number", "nummer", "num")):
        return None
    for cut in range(2, len(word) - 2):
        head, tail = word[:cut], word[cut:]
        if (
            head in words("people")
            and word != "username"
            and word not in words("people")
            and (cue := _ending_at([head, tail], 2, has_tail=False))
        ):
            return cue
        if tail in ("password", "passwd", "apikey"):
            return _joined("cues")[tail]
        if tail in ("number", "nummer", "num") and (cue := _ending_at([head], 1, has_tail=True)):
            return cue
    return None


def _of_question(text: str) -> Cue | None:
    """The last cue in a sentence that asks for something."""
    if " " not in text and "?" not in text and text.isascii():
        return None
    sentence = _SENTENCE.search(text)
    tokens = _tokens(sentence[0]) if sentence else []
    if not tokens:
        return None
    asks = text.rstrip().endswith("?") or (" " in text.strip() and tokens[0] in words("asking")) or tokens[0] in "请請"
    if not asks or not words("not_asking").isdisjoint(tokens):
        return None
    for end in range(len(tokens), 0, -1):
        following = tokens[end] if end < len(tokens) else "please"
        if is_han(following) or any(following in words(name) for name in ("tails", "fillers", "asking", "states")):
            cue = _ending_at(tokens[:end], end, has_tail=False)
            if (
                cue
                and tokens[end - 1] not in words("people")
                and (end < 2 or "".join(tokens[end - 2 : end]) not in words("people"))
            ):
                return cue
    return None
