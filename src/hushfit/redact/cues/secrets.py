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
