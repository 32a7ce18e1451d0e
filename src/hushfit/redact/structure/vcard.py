"""The properties of a vCard whose names are too short to be cues anywhere else, such as `N:Lee;Ann;;;`."""

import re

from hushfit.redact.structure.source import Source
from hushfit.redact.structure.view import View

_REACH = 100
# BDAY, TEL and NICKNAME are cues by themselves, until a parameter comes between them and their value.
_PROPERTY = re.compile(
    r"(?<![^\r\n\ufeff])(?:item\d+\.)?(BEGIN|END|F?N|ADR|(?:BDAY|TEL|NICKNAME)(?=;))(?:;[^:\r\n]*)?\Z"
)
_PART = re.compile(r"(?:&#?\w{1,8};|[^;\\\r\n<]|\\[^\r\n<&]?)*+")  # A card may lie within XML.
# The label of each part of a value. Titles, the town, the region and the country stay, as they do in prose.
_PARTS: dict[str, tuple[str | None, ...]] = {
    "N": ("PERSON",) * 3,
    "FN": ("PERSON",),
    "NICKNAME": ("PERSON",),
    "ADR": ("ADDRESS", "ADDRESS", "ADDRESS", None, None, "ADDRESS"),
    "BDAY": ("BIRTH_DATE",),
    "TEL": ("PHONE",),
}
# Not "N: 45" or "FN:3", as in a table of results.
_VALUES = {
    "N": re.compile(r"(?![\s\d])[^;:]*;"),
    "FN": re.compile(r"[^\W\d]|="),
    "ADR": re.compile(r"(?!\s)[^;]*;"),
}


def property_before(text: str, colon: int) -> re.Match[str] | None:
    """The property that starts the line and ends at `colon`. Its name is group 1."""
    floor = max(0, colon - _REACH)
    start = max(floor, text.rfind("\n", floor, colon) + 1, text.rfind("\r", floor, colon) + 1)
    return _PROPERTY.match(text, start + text.startswith("\ufeff", start), colon)


def read_property(view: View, line: Source, start: int, colon: int, name: str) -> int:
    """Reads a property from its colon on, and returns where it stopped."""
    text, position = line.text, colon + 1
    view.add(line.cut(colon, position))
    if name not in _PARTS:
        end = position + len("VCARD") * text.startswith("VCARD", position)
        view.add(line.cut(position, end), prose=False)
        return end
    if name in _VALUES and not _VALUES[name].match(text, position):
        return position
    view.spare(line, start, colon)
    for label in _PARTS[name]:
        part = _PART.match(text, position)
        assert part is not None
        mark = view.mark()
        view.add(line.cut(*part.span()))
        view.cue(mark, label, certain=True)
        if not text.startswith(";", part.end()):
            return part.end()
        view.syntax(";")
        position = part.end() + 1
    return position
