"""Keeping a spreadsheet from running a cell as a formula. Both Polars and `re` read these patterns."""

import re

FORMULA = r"^[=+\-@\t\r＝＋－＠]"
SIGNED_NUMBER = r"^[+-][0-9.,]*(?:[0-9][eE][+-]?[0-9]+)?%?$"


def without_formula(cell: str) -> str:
    """The cell, with a leading apostrophe if a spreadsheet would run it. A signed number stays a number."""
    return "'" + cell if re.match(FORMULA, cell) and not re.fullmatch(SIGNED_NUMBER, cell) else cell
