"""Whom and what the guarantee of a run on people's devices relies on, in plain words."""

from typing import Any

from hushfit.runs.label import DeviceRecord, Label

# The assessment translates stored sentences by these very words.
_SIMULATED = (
    "The devices and the aggregators were simulated, and had no protection from whoever ran them. "
    "The limits on them are those that real ones would have."
)
_COLLUSION = "Both aggregators working together, who could read every upload. At least one must be honest."
_PRESENCE = (
    "Who takes part. The aggregators see who uploads and when, and the trainer can learn roughly how many do. "
    "Against them, ε is for replacing a person's data."
)
_CODE = "Whoever serves the app, who is trusted for its code, and anyone who can read the device itself."
_SEVERAL = "Someone who uses several devices. Each device counts by itself."
_TASK = "The task: its columns, bins, categories, words, rounds and aggregators."
_REPLACEMENT = "Two data sets that differ by replacing one device's records"


def label_fields(label: Label, record: DeviceRecord) -> dict[str, Any]:
    """The fields in which a label of a run on devices differs from that of a run on a table."""
    is_local = record.noise == "local"
    limits = [*[_SIMULATED] * record.simulated, *[_COLLUSION] * (not is_local), _PRESENCE, _CODE]
    fields = {
        "devices": record,
        "model_type": "Local" if is_local else "Distributed",
        "mechanisms": f"Gaussian sums of secret shares, with noise from each {'device' if is_local else 'aggregator'}.",
        "not_covered": (*label.not_covered, *limits, *[_SEVERAL] * (not record.simulated)),
    }
    if not record.simulated:
        fields["assumed_public"] = (_TASK,)
        fields["privacy_unit_description"] = "All records on one device."
    return fields | ({"neighbours": _REPLACEMENT} if record.is_for_replacing_only else {})


def sentences(record: DeviceRecord) -> list[str]:
    """How the run was trained, and whom its guarantee withstands."""
    crowd = f"about {round(record.devices, -1):,} devices, in {len(record.opened)} rounds"
    first = (
        f"It was trained by {crowd}. Their records stayed on them, and each aggregator got one share of each upload."
    )
    if record.simulated:
        first = (
            f"It simulates {crowd}. One operator held the table and played every party, so nothing was hidden from it."
        )
    whose = "Each device added" if record.noise == "local" else "Each of the two aggregators added"
    return [
        *filter(None, [record.warning]),
        first,
        "The aggregators see who uploads, so against them the guarantee is for replacing a person's data.",
        f"That has twice the sensitivity of adding or removing someone. {whose} enough noise to cover it.",
        record.trust,
    ]
