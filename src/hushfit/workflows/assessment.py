"""The impact assessment of a run: gather its records, fill in the checklist, and write it."""

import datetime
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from hushfit.errors import InputError, VerificationError
from hushfit.evidence.assessment.answers import read_answers, template
from hushfit.evidence.assessment.checklist import fill_in
from hushfit.evidence.assessment.document import Assessment
from hushfit.evidence.assessment.language import Words
from hushfit.evidence.assessment.records import Curve, LedgerView, Records, Signature, ThreatModel
from hushfit.io.run_folder import FAILED, check_new_file, create_file, replace_file
from hushfit.io.terminal import say
from hushfit.ledger import Charge, Entry, Ledger, life_cycle
from hushfit.workflows.internal import SavedRun
from hushfit.workflows.masked_copies import maskings_and_erasures
from hushfit.workflows.revocation import standing_of
from hushfit.workflows.verify import KeySource, verify_run

_ANSWERS = "answers.toml"
_FORMS = {".html": Assessment.to_html, ".md": Assessment.to_markdown, ".csv": Assessment.to_csv}


def report(
    run: str | os.PathLike[str],
    *,
    answers: str | os.PathLike[str] | None = None,
    lang: str = "en",
    out: str | os.PathLike[str] | None = None,
    keys: KeySource | Iterable[KeySource] = (),
) -> Assessment:
    """Write a run's impact assessment, by default to `internal/assessment-<lang>.html`. See docs/assessment.md.

    It reads no data and spends nothing. A failed item doesn't raise: see `failed` and `raise_if_failed`.
    """
    words, saved = Words(lang), SavedRun(run)
    path = saved.internal / f"assessment-{lang}.html" if out is None else _new_output(Path(out).expanduser(), saved)
    signature, signature_error = _signature(run, keys)
    answers_path = _own_answers(saved, words) if answers is None else Path(answers).expanduser()
    audit, built_on = saved.audit, dict.fromkeys(cost.run for cost in saved.label.reused)
    records = Records(
        path=str(run),
        today=datetime.datetime.now(datetime.UTC).date(),
        label=saved.label,
        schema=saved.schema,
        has_data_digest=saved.record.data_digest is not None,
        signature=signature,
        signature_error=signature_error,
        ledger=_ledger_view(saved.record.charge, saved.label.run, set(built_on), words),
        audit=audit,
        audit_failed=(saved.internal / FAILED).exists() or bool(audit and audit["failed"]),
        curve=_kept(saved, "curve.json", Curve, "curve"),
        threat_model=_kept(saved, "threat_model.json", ThreatModel, "advise"),
        answers=read_answers(answers_path),
        standing=standing_of(saved.label.run),
        built_on={earlier: standing_of(earlier) for earlier in built_on},
    )
    assessment = Assessment(fill_in(records, words), path, answers_path, records, words)
    write = replace_file if out is None else create_file
    write(path, _FORMS[path.suffix.lower()](assessment).encode())
    return assessment


def _new_output(path: Path, saved: SavedRun) -> Path:
    if path.suffix.lower() not in _FORMS:
        raise InputError(f"Can't tell what form {path} should take. End its name in {', '.join(_FORMS)}.")
    if path.resolve().is_relative_to(saved.release.resolve()):
        raise InputError(
            f"The assessment quotes exact results, so it can't go in {saved.release}. Choose another --out."
        )
    check_new_file(path)
    return path


def _own_answers(saved: SavedRun, words: Words) -> Path:
    path = saved.internal / _ANSWERS
    if not os.path.lexists(path):
        create_file(path, template(words).encode())
        say(words("said.template", path=path))
    return path


def _signature(run: str | os.PathLike[str], keys: Any) -> tuple[Signature | None, str | None]:
    try:
        verified = verify_run(run, keys, check_revocation=False)
    except VerificationError as error:
        return None, str(error)
    signature = Signature(
        signer=verified.signer,
        fingerprint=verified.fingerprint,
        trusted=verified.trusted,
        epsilon=verified.epsilon,
        participants=[each.name for each in verified.participants],
        versions=verified.versions,
        covers_internal=verified.internal_checked,
    )
    return signature, None


def _ledger_view(charge: Charge | None, run_id: str, built_on: set[str], words: Words) -> LedgerView | None:
    """A table that joins several budgets' people answers to the chain, the erasures and the dates of each.

    The runs that it is `built_on` may have been charged to any budget.
    """
    if charge is None:
        say(words("said.sites"))
        return None
    names = (charge.budget, *charge.other_budgets)
    try:
        with Ledger.open() as ledger:
            status, facts = ledger.status(charge.budget), [life_cycle.facts(ledger, name) for name in names]
            requests = _requests(ledger, names)
            anywhere = _requests(ledger, [each.name for each in ledger.budgets()] if built_on else ())
            entries: Sequence[Entry] = ()
            masked: Sequence[Entry] = ()
            chain_error = None
            try:
                entries, masked = ledger.history(charge.budget), maskings_and_erasures(ledger, charge.budget)
                for name, entry_hash in zip(names, (charge.entry_hash, *charge.other_entry_hashes), strict=False):
                    ledger.verify(name, [entry_hash])
            except VerificationError as error:
                chain_error = str(error)
    except InputError as error:
        say(words("said.no_ledger", message=error))
        return None
    return LedgerView(
        status=status,
        entries=entries,
        chain_error=chain_error,
        erasures=[each.time for each in requests if run_id in each.runs],
        inherited_erasures=[each.time for each in anywhere if built_on & set(each.runs) and run_id not in each.runs],
        has_other_erasures=any(run_id not in each.runs for each in requests),
        maskings_and_erasures=masked,
        owner=facts[0].owner,
        sensitive=facts[0].sensitive_columns,
        recipients=facts[0].recipients,
        keep_until=min((each.retain_until for each in facts if each.retain_until), default=None),
    )


def _requests(ledger: Ledger, budgets: Iterable[str]) -> list[life_cycle.Erasure]:
    """A request that is filed under several budgets comes once, with the runs of them all."""
    merged: dict[str, life_cycle.Erasure] = {}
    for each in (request for name in budgets for request in life_cycle.erasures(ledger, name)):
        merged[each.request] = replace(each, runs=(*merged.get(each.request, each).runs, *each.runs))
    return list(merged.values())


def _kept(saved: SavedRun, name: str, shape: type[BaseModel], command: str) -> dict[str, Any] | None:
    if (content := saved.get(name)) is None:
        return None
    try:
        return shape.model_validate(json.loads(content)).model_dump()
    except (ValueError, RecursionError):
        raise InputError(
            f"{saved.internal / name} is damaged, or from a newer Hushfit. Redo it with `hushfit {command} --run`."
        ) from None
