"""Telling a password or a key from the code and the prose that only mention one."""

import re

from hushfit.redact.cues.table import words

# A variable to be filled in, a placeholder or a mask.
_STAND_IN = re.compile(
    r"\$\{.*|\$\(.*|\$[A-Z_][A-Z_0-9]*|\$[a-z_]+|\{\{.*|\{[\w.\[\]'\"]*\}|%\w+%|%s|%\(\w+\)s?|<[\w -]+>|\[[A-Z_0-9]+\]"
    r"|[*x•·.?_#-]+|X+|:[a-z_]+|\$\d|(?i:your[_ -][a-z_ -]+)|(?:sk|pk)-[.x*]+"
)
_NAME = r"[A-Za-z_$][A-Za-z_]*"
# A call, a subscript, an attribute, or a variable that is named after what it holds.
_CODE = re.compile(
    rf"{_NAME}(?:(?:\.|::|->)\w+)*(?:\((?:$|[)'\"]|[a-z_]+[,.)(=]|[a-z_]+$|\d+\))|\[(?:$|['\"]|\w+[\],])|<[A-Za-z]+[>,]).*"
    rf"|(?:self|this|os|process|env|config|cfg|conf|settings|args|opts|options|req|request|form|data|user|props|var)"
    rf"(?:\.|->)[A-Za-z_][\w.]*|[A-Za-z_.$]*(?:[._](?i:password|passwd|pwd|pass|pw|secret|token|key)|[a-z]Password)"
    r"|(?i:password|secret|token)_[A-Za-z_]+"
)
_TOKEN = re.compile(r"[\w+/=.~:$!@#%^&*|-]+", re.ASCII)

_SAID = re.compile(
    r"""(?:[*_]{2})?(?: ?\([^()\n]{1,32}\))?(?:(?P<sign>["'\]]{0,2} ?(?::=|=>|[:=](?![=:]))(?:\*\* )?[ \t]{0,12})"""
    r"|(?P<verb>(?: (?:for|of|to|on|I|i)(?: [\w.@'-]{1,32}){1,4}?)?"
    r"(?: (?:is|was|has been|ist|lautet|est|es|e)(?: now| still)?(?: (?:set|reset|changed) to)?| (?:set |reset |changed )?to)(?:: ?| )"
    r"|[\u4e00-\u9fff]{0,4}?(?:[是为為:]|改成):? ?)| ?)"
)
_VALUE = re.compile(
    r"""(?:"(?P<double>[^"\n]{1,128})"|['`](?P<single>[^'`\n]{1,128})['`]|(?P<bare>[!-~\xa1-\u052f]{3,128}))"""
)
_KEY = re.compile(r"""["'`]?([!#-&(-_a-~]{8,})""")
_NEXT_SETTING = re.compile(r"""[&;,][A-Za-z_][\w ]{0,24}=|;(?:User|Initial|Data)$|</|\\?["'][,}\])>]|\\["n]""")
_NOT_A_WORD = re.compile(r"[0-9@#$%^&*+]|[a-z][A-Z]|!.")
_OPENERS = {")": "(", "]": "[", "}": "{", ">": "<"}


def is_stand_in(value: str) -> bool:
    return bool(_STAND_IN.fullmatch(value)) or value.lower() in words("blanks")


def is_code(value: str) -> bool:
    """Whether an unquoted value is a type, a variable or an expression."""
    value = value[:128]
    return value.lower().rstrip(",;:)?!") in words("types") or bool(
        _CODE.fullmatch(value.rstrip(",;")) or _CODE.fullmatch(value.rstrip(",;:)"))
    )


def is_key(value: str) -> bool:
    """Whether a value looks made by a machine."""
    if len(value) < 8 or not _TOKEN.fullmatch(value) or "://" in value or is_stand_in(value) or is_code(value):
        return False
    return not _is_wordy(value)


def _is_wordy(value: str) -> bool:
    pieces = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", value)
    figures = [piece for piece in pieces if piece.isdigit()]
    if len(figures) == len(pieces):
        return sum(map(len, figures)) < 12
    if figures:
        return len(figures) == 1 and len(figures[0]) <= 1 and len(value) < 12
    return len(value) < 16 or (len(value) > 3.2 * len(pieces) and max(map(len, pieces)) < 20)


def find_password(text: str, folded: str, start: int, end: int) -> list[tuple[int, int]]:
    """The password after the cue that lies between `start` and `end`."""
    said = _SAID.match(folded, end)
    value = said and _VALUE.match(text, said.end())
    if not (said and value):
        return []
    is_flag = folded.endswith("-", 0, start) and re.search(r"(?:^|\s)--?[a-z-]*$", folded[max(0, start - 16) : start])
    if not value["bare"]:
        quoted = value.span("double" if value["double"] else "single")
        # In input("Password: ") and ("password", "x"), the quote closes the string that holds the cue.
        is_closing = value[0][1] in "),;" or not said[0]
        return [] if is_closing or is_stand_in(text[slice(*quoted)]) else [quoted]
    word = _trimmed(value["bare"])
    if len(word) < 3 or is_stand_in(word) or is_code(value["bare"]) or is_code(word):
        return []
    after = text[value.start() + len(word) :][:2]
    if _NOT_A_WORD.search(word):
        is_meant = said["sign"] or said["verb"] or is_flag or (len(word) >= 6 and _has_figures(word, said[0]))
    elif said["sign"]:
        is_argument = (
            "=" in said["sign"] and ("_" in word or "(" in text[max(0, start - 60) : start]) and after[:1] in (",", ")")
        )
        is_meant = not is_argument and word.lower() not in words("states")
    else:
        # "The password is wrong" gives none away.
        is_last = not after.strip() or after[0] != " " or folded.endswith("my ", 0, start)
        is_plain = word.lower() in words("states") or word.endswith(("ed", "ing", "ly", "able", "ive"))
        is_meant = (is_flag and word[0] != "-") or (
            said["verb"] and is_last and not is_plain and "to" not in said["verb"]
        )
    return [(value.start(), value.start() + len(word))] if is_meant else []


def _has_figures(word: str, gap: str) -> bool:
    """Whether a word straight after "password" is one, and not the rest of a name such as password_min8."""
    return bool(re.search(r"\d", word)) and (word[0].isalnum() or bool(gap)) and not re.fullmatch(r"\d+-[a-z]+", word)


def find_key(text: str, folded: str, end: int) -> list[tuple[int, int]]:
    """The key or token after a cue that ends at `end`."""
    said = _SAID.match(folded, end)
    value = said and _KEY.match(text, said.end())
    if not (said and said[0] and value) and not (value and not folded[end - 1].isascii()):
        return []
    word = _trimmed(value[1])
    return [(value.start(1), value.start(1) + len(word))] if is_key(word) else []


def _trimmed(word: str) -> str:
    """A bare value without the syntax or the punctuation that follows it."""
    word = _NEXT_SETTING.split(word, maxsplit=1)[0]
    while word and (word[-1] in ".,;\"'`" or (word[-1] in _OPENERS and _OPENERS[word[-1]] not in word)):
        word = word[:-1]
    return word
