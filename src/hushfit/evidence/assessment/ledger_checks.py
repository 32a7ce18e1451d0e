"""The items that need the ledger. Without one that verifies, none of them is ever met."""

import math
import shlex

from hushfit.evidence.assessment.language import Words
from hushfit.evidence.assessment.records import Check, Records, State
from hushfit.privacy.cohorts import most_for_anyone
from hushfit.privacy.gdp import mu_for


def charged(records: Records, words: Words) -> Check:
    label, ledger = records.label, records.ledger
    lines = [words.stored(label.pre_processing_eda_hyperparameter_tuning)]
    if ledger is None:
        return _unless_in_doubt(records, words, Check(State.UNCHECKED, lines))
    entry = next((each for each in ledger.entries if each.kind == "charge" and each.run_id == label.run), None)
    cost = label.charged
    if entry is None or not math.isclose(entry.mu_squared, cost.mu_squared) or entry.paid_by != cost.cohorts:
        return Check(State.FAILED, [words("ledger.not_charged", budget=label.budget), *lines])
    looks = max(entry.earlier_looks, label.earlier_looks)
    lines.append(words("ledger.charged", epsilon=entry.epsilon, budget=label.budget, day=entry.time[:10]))
    lines.append(words("ledger.looks", before=looks, total=max(looks, ledger.status.looks)))
    return _unless_in_doubt(records, words, Check(State.MET, lines, ("earlier_looks",) if looks else ()))


def cap(records: Records, words: Words) -> Check:
    if (ledger := records.ledger) is None:
        return _unless_in_doubt(records, words, Check(State.UNCHECKED, []))
    status = ledger.status
    lines = [words("ledger.spent", **vars(status))]
    lines += [words("ledger.extended", **vars(each)) for each in status.allowances[1:]]
    # The status never shows more than the cap, so the charges are added up here.
    spent = most_for_anyone((entry.mu_squared, entry.paid_by) for entry in ledger.entries if entry.kind == "charge")
    allowed = math.fsum(mu_for(each.cap_epsilon, each.delta) ** 2 for each in status.allowances)
    faults = [words("ledger.overspent")] if spent > allowed * (1 + 1e-9) else []
    if ledger.chain_error:
        faults.append(words("ledger.broken", message=ledger.chain_error, budget=shlex.quote(status.name)))
    return Check(State.FAILED, faults) if faults else Check(State.MET, [*lines, words("ledger.whole")])


def recipients(records: Records, words: Words) -> Check:
    """Only a person can say that the list is whole, so the records can fail this item but never meet it."""
    if (standing := records.standing) is None:
        return Check(State.NOT_APPLICABLE, [words("ledger.recall_unknown")])
    received = words("ledger.received", names=words.listing(standing.recipients))
    if standing.reason is None:
        return Check(State.NOT_APPLICABLE, [received])
    return Check(State.FAILED, [words("ledger.revoked", day=standing.day, reason=standing.reason), received])


def erasure(records: Records, words: Words) -> Check:
    if records.ledger and (times := records.ledger.erasures):
        return Check(State.FAILED, [words("ledger.erasures", count=len(times), first=min(times)[:10])])
    if records.ledger and records.ledger.has_other_erasures and records.label.model == "torch":
        return Check(State.UNCHECKED, [words("ledger.unblocked")])
    return _unless_in_doubt(records, words, Check(State.MET, [words("ledger.no_erasures")] if records.ledger else []))


def retention(records: Records, words: Words) -> Check:
    """Of the inventory's date and the stated one, the earlier counts."""
    dates = [day for day in (records.ledger and records.ledger.keep_until, records.date("keep_until")) if day]
    reminder = words("ledger.three_years")
    if dates and min(dates) < records.today:
        return Check(State.FAILED, [words("ledger.expired", day=min(dates)), reminder])
    if dates:
        return _unless_in_doubt(records, words, Check(State.MET, [words("ledger.kept", day=min(dates)), reminder]))
    return _unless_in_doubt(records, words, Check(State.OPEN, [words("ledger.undated"), reminder], ("keep_until",)))


def _unless_in_doubt(records: Records, words: Words, check: Check) -> Check:
    if records.ledger and not records.ledger.chain_error:
        return check
    doubt = words("ledger.doubted") if records.ledger else words("ledger.absent", budget=records.label.budget)
    return Check(State.UNCHECKED, [doubt, *check.lines], check.asks)
