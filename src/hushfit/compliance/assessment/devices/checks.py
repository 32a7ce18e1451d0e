"""The item on the aggregators: who they are, what each party sees, and who is trusted."""

from hushfit.compliance.assessment.language import Words
from hushfit.compliance.assessment.records import Check, RunRecords, State


def aggregators(records: RunRecords, words: Words) -> Check:
    record = records.label.devices
    assert record is not None
    lines = [words("devices.simulated")] if record.simulated else []
    lines.append(words("devices.rounds", count=round(record.devices, -1), rounds=len(record.opened)))
    lines += [words("devices.too_few")] * record.too_few
    lines += [
        words("devices.aggregator", name=each.name, url=each.url, fingerprint=each.signing_key[:16])
        for each in record.aggregators
    ]
    said = ("leaves", "aggregators_see", f"trainer_sees_{record.noise}", "replacing", f"trust_{record.noise}", "code")
    lines += [words(f"devices.{key}") for key in said]
    if record.simulated:
        return Check(State.NOT_APPLICABLE, lines)
    if records.signature:
        lines.append(words("devices.receipts", task=(record.task_digest or "")[:16]))
    return Check(State.MET, lines, () if record.noise == "local" else ("independent_aggregators",))
