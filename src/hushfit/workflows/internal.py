"""The internal folder of a run: what it keeps so that the report can be written again, and adding an audit to it."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from hushfit.errors import InputError
from hushfit.evidence import accounting, pages
from hushfit.evidence.label import Label, read_label
from hushfit.io.run_folder import FAILED, INTERNAL, find_release, replace_file
from hushfit.ledger import Charge
from hushfit.tables.schema import Schema, read_schema
from hushfit.workflows.findings import FORMAT as AUDIT_FORMAT
from hushfit.workflows.findings import Audit, Findings

FORMAT = 1


@dataclass(frozen=True)
class RunRecord:
    """`run.json`. `data_digest` is keyed with the run's secret, and tells whether a table is the one it trained on."""

    charge: Charge
    warnings: list[str]
    data_digest: str | None
    format: int = FORMAT


def internal_files(
    label: Label, schema: Schema | None, record: RunRecord, points: Sequence[accounting.Point], audit: Audit | None
) -> dict[str, bytes]:
    """The files that follow from these facts. If the audit failed, the first is the mark that says so."""
    files = {}
    if audit is not None:
        if audit.failed:
            files[FAILED] = "\n".join(
                ["The audit contradicts this run's label. Don't release it.", *audit["failures"], ""]
            )
        files["audit.json"] = json.dumps(audit.document, indent=1, ensure_ascii=False, allow_nan=False) + "\n"
    document = audit.document if audit else None
    files["report.html"] = pages.report(label, schema, record.charge, points, warnings=record.warnings, audit=document)
    return {name: text.encode() for name, text in files.items()}


def record_to_json(record: RunRecord) -> bytes:
    return TypeAdapter(RunRecord).dump_json(record, indent=1)


class SavedRun:
    """A whole run folder. Only its internal half is ever changed."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        release = find_release(path)
        self.internal = release.resolve().parent / INTERNAL
        self.label = read_label(release / "label.json")
        self.schema = read_schema(release / "schema.json") if self.label.model == "table" else None
        if not (self.internal / "run.json").is_file():
            raise InputError(f"{path} has no {INTERNAL} folder, where an audit's results belong. Give the whole run.")
        try:
            self.record = TypeAdapter(RunRecord).validate_python(self._read("run.json", FORMAT))
            self._points = accounting.from_csv((self.internal / "accounting.csv").read_text())
            self._earlier_audit()
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(f"The files in {self.internal} are damaged. Restore them from a copy.") from None

    def add(self, findings: Findings) -> Audit:
        audit = Audit.of(findings, self._earlier_audit(), self.label.mu)
        for name, content in internal_files(self.label, self.schema, self.record, self._points, audit).items():
            replace_file(self.internal / name, content)
        return audit

    def _earlier_audit(self) -> Mapping[str, Any] | None:
        return self._read("audit.json", AUDIT_FORMAT) if (self.internal / "audit.json").exists() else None

    def _read(self, name: str, version: int) -> Any:
        document = json.loads((self.internal / name).read_bytes())
        if document["format"] != version:
            raise InputError(f"{self.internal / name} was written by a newer Hushfit. Upgrade to read it.")
        return document


def conclude(findings: Findings, saved: SavedRun | None, mu: float | None) -> Audit:
    """The findings as an audit, added to the run if there is one. Raises if they contradict that run's label."""
    if saved is None:
        return Audit.of(findings, mu=mu)
    audit = saved.add(findings)
    audit.raise_if_failed()
    return audit
