"""HL7 version 2 segments, in which a field's position is its cue. The positions are those of version 2.5."""

import re

from hushfit.redact.structure.protocols import Host
from hushfit.redact.structure.source import Source

# For each data type, the labels of its components, which count from 1. A city, a state and a country stay.
_COMPONENTS = {
    "XPN": dict.fromkeys((1, 2, 3), "PERSON"),
    "XCN": {1: "ID_NUMBER"} | dict.fromkeys((2, 3, 4), "PERSON"),
    "XAD": dict.fromkeys((1, 2, 5, 8, 10), "ADDRESS"),
    "XTN": {4: "EMAIL"} | dict.fromkeys((1, 6, 7, 8, 12), "PHONE"),
}
# For each segment, the fields of each of those types. Any other key is the label of the field's first component.
_SEGMENTS: dict[str, dict[str, tuple[int, ...]]] = {
    "PID": {
        "XPN": (5, 6, 9),
        "XAD": (11,),
        "XTN": (13, 14),
        "MEDICAL_RECORD": (2, 3, 4, 21),
        "BIRTH_DATE": (7,),
        "ACCOUNT": (18,),
        "SSN": (19,),
        "DRIVING_LICENCE": (20,),
    },
    "PD1": {"XCN": (4,), "MEDICAL_RECORD": (10,)},
    "NK1": {
        "XPN": (2, 26, 30),
        "XAD": (4, 32),
        "XTN": (5, 6, 31),
        "ID_NUMBER": (12, 33),
        "BIRTH_DATE": (16,),
        "SSN": (37,),
    },
    "GT1": {
        "XPN": (3, 4, 16, 42, 45),
        "XAD": (5, 17),
        "XTN": (6, 7, 18, 46),
        "ID_NUMBER": (2, 19),
        "BIRTH_DATE": (8,),
        "SSN": (12,),
    },
    "IN1": {"XPN": (6, 16), "XCN": (30,), "XAD": (19, 44), "XTN": (7,), "BIRTH_DATE": (18,), "ID_NUMBER": (36, 49)},
    "IN2": {
        "XPN": (7, 9, 22, 40, 49, 52),
        "XCN": (3,),
        "XTN": (50, 53, 58, 63, 64),
        "SSN": (2,),
        "ID_NUMBER": (1, 6, 8, 26, 61),
    },
    "MRG": {"XPN": (7,), "MEDICAL_RECORD": (1, 2, 4, 5, 6), "ACCOUNT": (3,)},
    "PV1": {"XCN": (7, 8, 9, 17, 52), "MEDICAL_RECORD": (5, 19, 50)},
    "ORC": {"XCN": (10, 11, 12, 19), "XAD": (24,), "XTN": (14,)},
    "OBR": {"XCN": (10, 16, 28), "XTN": (17,)},
    "OBX": {"XCN": (16,)},
    "EVN": {"XCN": (5,)},
    "ROL": {"XCN": (4,), "XAD": (11,), "XTN": (12,)},
    "TXA": {"XCN": (5, 9, 10, 11, 23)},
    **{name: {} for name in ("MSH", "MSA", "NTE", "AL1", "DG1", "PV2", "PR1", "RXA", "RXE", "SPM", "SCH")},
}
_LABELS = {
    (segment, field): _COMPONENTS.get(kind) or {1: kind}
    for segment, kinds in _SEGMENTS.items()
    for kind, fields in kinds.items()
    for field in fields
}
SEGMENT = rf"(?<=(?<![A-Za-z0-9])(?:{'|'.join(_SEGMENTS)})\|)"
"""Matches just after the first bar of a segment."""

_PART = re.compile(r"([|^~&])([^|^~&\r\n]*)")


def read_segment(reader: Host, line: Source, position: int) -> int:
    """Reads a segment from its first bar, and returns where it ends."""
    text, view = line.text, reader.view
    segment = text[position - 3 : position]
    view.spare(line, position - 3, position)
    field = component = 0
    while part := _PART.match(text, position):
        position = part.end()
        field += part[1] == "|"
        component = 1 if part[1] in "|~" else component + (part[1] == "^")
        view.syntax(part[1])
        value = line.cut(*part.span(2)).decoded("hl7")
        if segment == "MSH" or (segment, field) in _LABELS:
            mark = view.mark()
            view.add(value, prose=False)
            if value.text != '""':  # which says that the value was deleted
                view.cue(mark, _LABELS.get((segment, field), {}).get(component), certain=True)
        else:
            reader.value(value, None)
    return position
