"""The items that an assessment covers, and the state of each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from hushfit.compliance.assessment import attack_checks, ledger_checks, run_checks, scope_checks
from hushfit.compliance.assessment.devices import checks as device_checks
from hushfit.compliance.assessment.federation import checks as federation_checks
from hushfit.compliance.assessment.language import Words
from hushfit.compliance.assessment.laws import is_cited
from hushfit.compliance.assessment.records import Check, RunRecords, State, gravest
from hushfit.runs.label import Label

SECTIONS = ("processing", "necessity", "risks", "safeguards", "conclusion")


@dataclass(frozen=True)
class Topic:
    """The definition of one checklist item: its legal references, its questions and its automatic `check`.

    `if_asked` are the follow-up questions that `check` may raise. With `trusts_files`, it believes the run's own files.
    `only_in` leaves it out of every other kind of run's checklist.
    """

    key: str
    section: str
    references: str
    questions: str = ""
    check: Callable[[RunRecords, Words], Check] | None = None
    if_asked: str = ""
    trusts_files: bool = False
    only_in: Literal["federation", "simulation", "devices"] | None = None


def _from_files(
    key: str, section: str, references: str, check: Callable, questions: str = "", follow_ups: str = ""
) -> Topic:
    return Topic(key, section, references, questions, check, follow_ups, trusts_files=True)


def _federated(
    key: str, section: str, references: str, check: Callable, questions: str = "", follow_ups: str = ""
) -> Topic:
    return replace(_from_files(key, section, references, check, questions, follow_ups), only_in="federation")


def _internal(check: Callable[[RunRecords, Words], Check]) -> Callable[[RunRecords, Words], Check]:
    """Wraps a check that reads nothing but the internal folder, so that it is "untested" without that folder."""

    def if_at_hand(records: RunRecords, words: Words) -> Check:
        return Check(State.UNTESTED, [words("alone.untested")]) if records.release_alone else check(records, words)

    return if_at_hand


# A reference that ends in † hasn't been checked against the law's text.
TOPICS = (
    Topic("parties", "processing", "GDPR 30(1)(a)", "controller dpo processors"),
    _federated(
        "sites", "processing", "GDPR 26, 28(3); PIPL 20, 21", federation_checks.sites, "joint_controllers coordinator"
    ),
    Topic("simulation", "processing", "", check=federation_checks.simulation, trusts_files=True, only_in="simulation"),
    Topic(
        "aggregators",
        "processing",
        "GDPR 28(3), 35(7)(a); PIPL 21, 56(2)",
        check=device_checks.aggregators,
        if_asked="independent_aggregators",
        trusts_files=True,
        only_in="devices",
    ),
    _from_files(
        "purpose",
        "processing",
        "GDPR 5(1)(a–b), 35(7)(a); PIPL 56(1)",
        scope_checks.purpose,
        "purpose lawful_basis consent_and_notice",
        "ignored_consent",
    ),
    _from_files(
        "origin",
        "processing",
        "GDPR 30(1)(c)",
        scope_checks.rows,
        "origin subjects sensitive_categories",
        "public_table",
    ),
    _federated(
        "exchange", "processing", "GDPR 35(7)(a), 44; PIPL 23, 38–39", federation_checks.exchange, "site_locations"
    ),
    Topic("recipients", "processing", "GDPR 30(1)(d–e); PIPL 55", "recipients transfers", ledger_checks.recipients),
    _from_files("timing", "processing", "GDPR 35(1); PIPL 55", run_checks.timing, "assessed_on"),
    Topic("provenance", "processing", "GDPR 5(2)", check=run_checks.provenance, if_asked="data_version"),
    Topic("necessity", "necessity", "GDPR 35(7)(b); PIPL 56(1)", "necessity"),
    Topic("conditions", "necessity", "GDPR 9, 22†; PIPL 24, 28–29†", "sensitive_condition automated_decisions"),
    _from_files(
        "columns",
        "necessity",
        "GDPR 5(1)(c), 25(2); PIPL 6",
        run_checks.columns,
        follow_ups="kept_identifiers spare_columns giveaway_columns",
    ),
    Topic("retention", "necessity", "GDPR 5(1)(e); PIPL 19", "retention", ledger_checks.retention, "keep_until"),
    Topic("erasure", "necessity", "GDPR 17; PIPL 47", "erasure", ledger_checks.erasure, "erased_in_copies"),
    _federated(
        "erasure_across_sites",
        "necessity",
        "GDPR 17, 19, 26(3); PIPL 20, 47",
        federation_checks.erasure,
        "erasure_across_sites",
    ),
    Topic("threat_model", "risks", "EDPB ¶58", "why_this_epsilon", run_checks.threat_model),
    _federated(
        "collusion", "risks", "GDPR 35(7)(c); PIPL 56(2)", federation_checks.colluders, follow_ups="independent_sites"
    ),
    _from_files(
        "inference",
        "risks",
        "EDPB ¶55; GDPR 32(1)(d)",
        _internal(attack_checks.inference),
        follow_ups="inference_findings",
    ),
    _from_files(
        "extraction", "risks", "EDPB ¶55", _internal(attack_checks.extraction), follow_ups="extraction_findings"
    ),
    _from_files("subgroups", "risks", "", _internal(attack_checks.subgroups)),
    Topic("risks", "risks", "GDPR 35(7)(c–d); PIPL 56(2–3)", "risks safeguards residual_risk"),
    _from_files("guarantee", "safeguards", "OpenDP", run_checks.guarantee),
    _federated("aggregation", "safeguards", "GDPR 25(1), 32(1)(a); PIPL 51(3)", federation_checks.aggregation),
    _federated("assumptions", "safeguards", "", federation_checks.assumptions, "one_site_each fingerprint_confirmed"),
    _from_files("contribution", "safeguards", "OpenDP", run_checks.contribution, "one_id_one_person"),
    _from_files("accounting", "safeguards", "GDPR 25(1)", run_checks.accounting),
    _from_files("charged", "safeguards", "OpenDP", ledger_checks.charged, "use_outside_ledger", "earlier_looks"),
    Topic("cap", "safeguards", "OpenDP", check=ledger_checks.cap),
    _from_files("randomness", "safeguards", "OpenDP", run_checks.randomness),
    _from_files("masking", "safeguards", "GDPR 32(1)(a); PIPL 51(3)", run_checks.masking, "masking_enough"),
    Topic("security", "safeguards", "GDPR 32; PIPL 51", "access_control encryption incident_plan"),
    Topic("anonymity", "conclusion", "EDPB ¶43; PIPL 73", "anonymity"),
    Topic("advice", "conclusion", "GDPR 35(2), (11)", "dpo_advice review_on", run_checks.review),
)


@dataclass(frozen=True)
class Statement:
    """A question that only a person can answer, and their answer if they gave one."""

    key: str
    question: str
    answer: str | None


@dataclass(frozen=True)
class Item:
    """One line of the checklist. `evidence` is what the records show, and `statements` what people must add."""

    key: str
    section: str
    title: str
    references: str
    state: State
    evidence: tuple[str, ...]
    statements: tuple[Statement, ...]


def topics_for(label: Label) -> list[Topic]:
    kind = label.federation and ("simulation" if label.federation.simulated else "federation")
    return [topic for topic in TOPICS if topic.only_in in (None, "devices" if label.devices else kind)]


def fill_in(records: RunRecords, words: Words) -> tuple[Item, ...]:
    return tuple(_item(topic, records, words) for topic in topics_for(records.label))


def _item(topic: Topic, records: RunRecords, words: Words) -> Item:
    check = topic.check(records, words) if topic.check else Check(State.NOT_APPLICABLE, ())
    if topic.trusts_files and records.signature is None and check.state is not State.FAILED:
        check = replace(check, state=State.UNCHECKED, lines=[words("provenance.doubted"), *check.lines])
    extra = [key for key in topic.if_asked.split() if key in check.follow_ups or key in records.answers]
    statements = tuple(
        Statement(key, words(f"question.{key}"), records.answers.get(key)) for key in topic.questions.split() + extra
    )
    state = gravest([check.state, *(State.ANSWERED if each.answer else State.OPEN for each in statements)])
    references = words("page.semicolon").join(
        words(f"law.{law}", place=place)
        for law, _, place in (each.partition(" ") for each in topic.references.split("; ") if each)
        if is_cited(law, records.laws)
    )
    return Item(topic.key, topic.section, words(f"item.{topic.key}"), references, state, tuple(check.lines), statements)
