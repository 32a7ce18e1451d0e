"""Telling a password or a key from the code and the prose that only mention one."""

import re

from hushfit.redact.cues.table import ascii_words, words

# A variable to be filled in, a placeholder or a mask.
_STAND_IN = re.compile(
    r"\$\{.*|\$\(.*|\$[A-Z_][A-Z_0-9]*|\$[a-z_]+|\{\{.*|\{[\w.\[\]'\"]*\}|%\w+%|%s(?::%s)?|%\(\w+\)s?"
    r"|<[\w -]+>|\[[A-Z_0-9]+\]|[*x•·.?_#-]+|X+|:[a-z_]+|\$\d|(?i:your[_ -][a-z_ -]+)|(?:sk|pk)-[.x*]+"
)
_NAME = r"[A-Za-z_$][A-Za-z_]*"
# A call, a subscript, an attribute, or a variable that is named after what it holds.
_CODE = re.compile(
    rf"{_NAME}(?:(?:\.|::|->)\w+)*"
    r"""(?:\((?:$|[)'"]|[A-Za-z_]+(?:[,.)(=]|$)|\d{1,3}\))"""
    r"""|\[(?:$|['"]|\w+[\],\[]|[A-Za-z]+$)|<[A-Za-z]+[>,]).*"""
    r"|[a-z]+(?:[._][a-z_]+)+[(\[].*|[a-z]+\[[-:\d]+\]"
    r"|(?:self|this|os|process|env|config|cfg|conf|settings|args|opts|options|req|request|form|data|user|props|var)"
    r"(?:\.|->)[A-Za-z_][\w.]*|[A-Za-z_.$]*(?:[._](?i:password|passwd|pwd|pass|pw|secret|token|key)|[a-z]Password)\d?"
    r"""|(?i:password|secret|token)_[A-Za-z_]+|~?/[a-z]+/[\w./-]*|f["'].*\{.*"""
)
_AFTER_BRACKET = re.compile(r"(?:[\])]|(?<!-)>)[A-Za-z0-9]")
_TOKEN = re.compile(r"[\w+/=.~:$!@#%^&*|-]+", re.ASCII)

_SAID = re.compile(
    r"(?:[*_]{2})?(?: ?\([^()\n]{1,32}\))?"
    r"""(?:(?P<sign>["'\]]{0,2} ?(?::=|=>|[:=](?![=:]))(?:\*\* )?[ \t]{0,12})"""
    r"|(?P<verb>(?: (?:for|of|to|on|i)(?: [\w.@'-]{1,32}){1,4}?)?"
    r"(?:(?: (?:is|was|has been|ist|lautet|est|es|e)(?: now| still)?(?: (?:set|reset|changed) to)?"
    r"| (?:set |reset |changed )?to)(?:: ?| )|: )"
    r"|[^\0-~。]{0,4}?(?:[是为為:]|改成):? ?)| ?)"
)
_VALUE = re.compile(
    r"""(?:[bru]?"(?P<double>[^"\n]{1,128})"|['`](?P<single>[^'`\n]{1,128})['`]"""
    r"|(?P<bare><[\w -]{1,32}>|[!-~\xa1-\u052f]{3,128}))"
)
_KEY = re.compile(r"""["'`]?([!#-&(-_a-~]{8,})""")
_NEXT_SETTING = re.compile(r"""[&;,][A-Za-z_][\w ]{0,24}=|;(?:User|Initial|Data)$|</|\\?["'][,}\])>]|\\["n]""")
_NOT_A_WORD = re.compile(r"[0-9@#$%^&*+]|[a-z][A-Z]|!.")
_PARAMETER = re.compile(r"[:@]param \w*$")
_CODE_HEAD = re.compile(r"(?:[:@]param \w+|\b(?:self|this)\.\w+ ?|, \w+ )$")
_FLAG = re.compile(r"(?:^|\s)--?[a-z-]*$")
_FAR_KEY = re.compile(
    r"""(,?(?: [A-Za-z']{1,12},?){1,5})[ :\n"'`]{1,4}((?=[A-Za-z_-]{0,24}[0-9])[\w+/=-]{16,}+)""", re.ASCII
)
_OPENERS = {")": "(", "]": "[", "}": "{", ">": "<"}


def is_stand_in(value: str) -> bool:
    return bool(_STAND_IN.fullmatch(value)) or value.lower() in words("blanks")


def is_code(value: str) -> bool:
    """Whether an unquoted value is a type, a variable, an expression or a path."""
    value = value[:128].rstrip(",;").lstrip("(")
    if _AFTER_BRACKET.search(value) or re.fullmatch(r"[A-Z][a-z]+\[\d\d+\]", value):
        return False
    inner = value.rstrip(",;:)")
    bare = inner.lower().rstrip("?!").lstrip("&*")
    is_type = bare in words("types") or bare in words("blanks")
    return is_type or bool(_CODE.fullmatch(value) or _CODE.fullmatch(inner))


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
    return len(value) < 16 or (len(value) > 3.2 * len(pieces) and len(pieces) > 1)


def find_password(text: str, folded: str, start: int, end: int) -> list[tuple[int, int]]:
    """The password after the cue that lies between `start` and `end`."""
    said = _SAID.match(folded, end)
    value = _VALUE.match(text, said.end()) if said else None
    if not (said and value):
        return []
    if not value["bare"]:
        quoted = value.span("double" if value["double"] else "single")
        # In input("Password: ") and ("password", "x"), the quote closes the string that holds the cue.
        is_closing = text[quoted[0]] in "),;" or not said[0]
        return [] if is_closing or is_stand_in(text[slice(*quoted)]) else [quoted]
    word = _trimmed(value["bare"])
    if len(word) < 3 or is_stand_in(word) or is_code(value["bare"]) or is_code(word):
        return []
    stop = value.start() + len(word)
    is_meant = _is_password(word, said, folded[max(0, start - 60) : start], text[stop : stop + 3])
    return [(value.start(), stop)] if is_meant else []


def is_in_code(line: str, sign: int) -> bool:
    """Whether a setting's sign stands in source code, where the rest of the line isn't its value."""
    head = line[max(0, sign - 80) : sign]
    return head.count("(") > head.count(")") or bool(_CODE_HEAD.search(head))


def _is_password(word: str, said: re.Match[str], before: str, after: str) -> bool:
    """Whether a bare word is the password, given what comes before the cue and after the word."""
    if _FLAG.search(before[-16:]) and said[0] in (" ", "="):
        return not word.startswith("-")
    if _NOT_A_WORD.search(word):
        if said["sign"] or said["verb"]:
            return True
        # Not the rest of a name such as password_min8, nor a range such as 8-20.
        return len(word) >= 4 and word[0].isalnum() and bool(re.search(r"\d", word)) and not re.match(r"\d\d?-", word)
    if word.lower() in words("states"):  # "The password is wrong" gives none away.
        return False
    is_participle = word.islower() and word.endswith(("ed", "ing"))
    if said["sign"] and "=" in said["sign"]:
        is_argument = after[:1] in (",", ")") and ("_" in word or "(" in before or "," in before[-16:])
        return not is_argument and not after.startswith((" =", " +", " if", " or"))
    if said["sign"]:
        return not _PARAMETER.search(before) and not (is_participle and after.startswith(" "))
    is_stated = bool(said["verb"]) and not said["verb"].endswith("to ")
    is_last = not after.startswith(" ") or before.endswith("my ")
    return is_stated and is_last and not is_participle and not word.endswith(("ly", "able", "ive"))


def find_key(text: str, folded: str, end: int) -> list[tuple[int, int]]:
    """The key or token after a cue that ends at `end`."""
    said = _SAID.match(folded, end)
    is_parted = said and (said[0] or not folded[end - 1].isascii())
    value = _KEY.match(text, said.end()) if said and is_parted else None
    if value and is_key(word := _trimmed(value[1])):
        return [(value.start(1), value.start(1) + len(word))]
    # A few other words may come before a key that can't be anything else.
    far = _FAR_KEY.match(text, end)
    if far and words("harmless").isdisjoint(ascii_words(far[1])) and is_key(far[2]) and not far[2].isdecimal():
        return [far.span(2)]
    return []


def _trimmed(word: str) -> str:
    """A bare value without the syntax or the punctuation that follows it."""
    word = _NEXT_SETTING.split(word, maxsplit=1)[0]
    while word and (word[-1] in ".,;\"'`" or (word[-1] in _OPENERS and _OPENERS[word[-1]] not in word)):
        word = word[:-1]
    return word
