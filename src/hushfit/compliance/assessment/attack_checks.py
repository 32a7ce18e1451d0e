"""The items that the audit settles. Sentences are made from its figures, since its verdicts are in English."""

from collections.abc import Sequence
from itertools import starmap

from hushfit.audit.tables.measures import HIGHER_IS_BETTER
from hushfit.compliance.assessment.language import Words
from hushfit.compliance.assessment.records import Check, Document, RunRecords, State, gravest
from hushfit.runs.report.audit_wording import group_figures

# A group fails if its whole interval is this much worse than without privacy: in points, or as a share of the error.
_MOST_POINTS_LOST = 0.05
_MOST_ERROR_ADDED = 0.25


def inference(records: RunRecords, words: Words) -> Check:
    audit = records.audit or {}
    guessed = [(name, own) for name, found in audit.get("attribute", {}).items() if "accuracy" in (own := _own(found))]
    parts = [_membership(_own(audit.get("membership", {})), words)]
    remedy = [words("attack.no_attribute")] if records.schema and not records.is_joint else []
    untested = Check(State.UNTESTED, [*_untested("attribute", words).lines, *remedy])
    parts += [_attribute(name, found, words) for name, found in guessed] or [untested]
    return _together(parts, words)


def extraction(records: RunRecords, words: Words) -> Check:
    audit = records.audit or {}
    parts = [
        _inversion(_own(audit.get("inversion", {})), words),
        _reconstruction(audit.get("gradient_leakage"), words),
        _regurgitation(audit.get("memorised_text"), words)
        if records.schema is None
        else Check(State.NOT_APPLICABLE, [words("attack.no_text")]),
    ]
    return _together(parts, words)


def subgroups(records: RunRecords, words: Words) -> Check:
    found = (records.audit or {}).get("subgroups")
    if not (found and found["groups"]):
        return Check(State.UNTESTED, [words("attack.no_subgroups" if records.schema else "attack.tables_only")])
    harmed = [group for group in found["groups"] if any(starmap(_is_harmed, group_figures(found, group).items()))]
    if harmed:
        names = words.listing(group_name(group, words) for group in harmed)
        return Check(State.FAILED, [words("attack.harmed", names=names)])
    return Check(State.MET, [words("attack.unharmed", count=len(found["groups"]))])


def group_name(group: Document, words: Words) -> str:
    return words("attack.group", column=group["column"], group=words.stored(group["group"]))


def _is_harmed(measure: str, figure: Document) -> bool:
    if measure in HIGHER_IS_BETTER:
        return bool(figure["high"] < figure["baseline"] - _MOST_POINTS_LOST)
    return measure == "mean absolute error" and figure["low"] > figure["baseline"] * (1 + _MOST_ERROR_ADDED)


def _own(by_model: Document) -> Document:
    return by_model.get("private") or by_model.get("model") or {}


def _untested(test: str, words: Words) -> Check:
    return Check(State.UNTESTED, [words("attack.untested", test=words(f"test.{test}"))])


def _together(parts: Sequence[Check], words: Words) -> Check:
    lines = [line for part in sorted(parts, key=lambda part: part.state is not State.FAILED) for line in part.lines]
    lines += [words("attack.caveat")] if any(part.state is State.MET for part in parts) else []
    state = gravest([part.state for part in parts])
    follow_ups = tuple(key for part in parts for key in part.follow_ups)
    return Check(State.ANSWERED if follow_ups and state is State.MET else state, lines, follow_ups)


def _judged(figures: str, broken: bool, leaks: bool, question: str, words: Words) -> Check:
    ending = words("attack.broken" if broken else "attack.leaks" if leaks else "attack.nothing")
    line = words("page.sentences", first=figures, second=ending)
    return Check(State.FAILED if broken else State.MET, [line], (question,) if leaks else ())


def _membership(found: Document, words: Words) -> Check:
    if found.get("auc") is None:
        return _untested("membership", words)
    low, high = found["auc_interval"]
    leaks = low > 0.5 or any((each["low"] or 0) > float(rate) for rate, each in found["tpr"].items())
    figures = words("attack.membership", auc=found["auc"], low=low, high=high)
    return _judged(figures, found["contradicts"], leaks, "inference_findings", words)


def _attribute(column: str, found: Document, words: Words) -> Check:
    figures = words("attack.attribute", column=column, **found["accuracy"])
    return _judged(figures, found["contradicts"], found["member_gain"]["low"] > 0, "inference_findings", words)


def _inversion(found: Document, words: Words) -> Check:
    if "p_value" not in found:
        return _untested("inversion", words)
    figures = words("attack.inversion", **found)
    # An honest run gives the test's least p once in 2,000 audits, so no p can fail the item.
    return _judged(figures, False, found["leaks"], "extraction_findings", words)


def _reconstruction(found: Document | None, words: Words) -> Check:
    if found is None:
        return _untested("reconstruction", words)
    # Updates never leave the run and are allowed to show a little, so this test only informs.
    return Check(State.MET, [words("attack.cells" if "cells" in found else "attack.pictures", **found)])


def _regurgitation(found: Document | None, words: Words) -> Check:
    if found is None:
        return _untested("regurgitation", words)
    if "secrets" in found:
        figures = words("attack.secrets", count=len(found["secrets"]), extracted=found["extracted"])
        return _judged(figures, found["leaks"] and found["extracted"] > 0, found["leaks"], "extraction_findings", words)
    private = found["private"]
    figures = words("attack.planted", plain=found["plain"]["extracted"], private=private["extracted"])
    return _judged(figures, False, bool(private["exposed_at_repeats"]), "extraction_findings", words)
