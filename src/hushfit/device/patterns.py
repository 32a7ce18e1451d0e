"""A bound on the work of a task's masking patterns.

The maker chooses them, and they run on people's text. One that backtracks without end on a certain word would keep
exactly those devices from uploading, and so show the aggregators whose text has that word.

Only `re`'s own parser is sure to read a pattern as `re` does. It is private, so whatever it returns that isn't known
here counts as unbounded.
"""

from re import _parser  # type: ignore[attr-defined]
from typing import Any

from hushfit.errors import InputError
from hushfit.redact.rules import compile_pattern
from hushfit.redact.scanner import TILE
from hushfit.table_model.plain import PlainMasking

# For each character of a record's texts, in all patterns together.
_MOST_STEPS = 10_000
_STEPS_A_MATCH = 100
_MOST_CHARACTERS = 2000
_LONGEST_TEXT = TILE + 512  # The redactor reads a longer line in tiles, with their margins.
_ONE_CHARACTER = ("LITERAL", "NOT_LITERAL", "ANY", "IN")


def check_masking(masking: PlainMasking, texts: int) -> None:
    """Refuses a policy that could be slow on a record with this many text columns, whatever those hold."""
    if sum(len(label) + len(pattern) for label, pattern in masking.patterns.items()) > _MOST_CHARACTERS:
        raise InputError(f"A task's patterns and labels have at most {_MOST_CHARACTERS:,} characters. Drop some.")
    left = _MOST_STEPS // max(texts, 1)
    for label, pattern in masking.patterns.items():
        # Compiling respells a pattern, which can change what a repeat applies to.
        left -= _STEPS_A_MATCH + _steps(_parser.parse(compile_pattern(label, pattern).pattern), 0)
        if left < 0:
            raise InputError(
                f"With the pattern for {label}, masking could take so long on some texts that a phone's delay would "
                "give them away. Limit each repeat, as in {1,20} for +, nest none, and refer back to no group."
            )


def _steps(items: Any, after: int) -> int:
    """The most steps in trying every way through `items`, if what follows takes `after`. A pattern's end takes 0."""
    for kind, value in reversed(list(items)):
        if after > _MOST_STEPS:
            break
        match str(kind):
            case "IN":
                after += 1 + len(value) // 8
            case "LITERAL" | "NOT_LITERAL" | "ANY" | "AT":
                after += 1
            case "SUBPATTERN":
                after = 1 + _steps(value[-1], after and after + 1)
            case "ATOMIC_GROUP":
                after += 1 + _steps(value, 1)
            case "ASSERT" | "ASSERT_NOT":
                after += 1 + _steps(value[-1], 1)
            case "BRANCH":
                after = 1 + sum(_steps(each, after) for each in value[-1])
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                least, most, body = value
                after = _repeated(least, most, body, after)
            case _:
                after = _MOST_STEPS + 1
    return after


def _repeated(least: int, most: int, body: Any, after: int) -> int:
    if not after and len(body) == 1 and str(body[0][0]) in _ONE_CHARACTER:
        most = least  # The match can no longer fail, so each further character is read only once.
    steps = after + 1
    for done in reversed(range(min(most, max(least, _LONGEST_TEXT)))):
        if steps > _MOST_STEPS:
            break
        steps = 1 + _steps(body, steps) + (after if done >= least else 0)
    return steps
