"""A filled-in assessment, and its forms: a page, Markdown, CSV and JSON."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from hushfit.compliance.assessment.attack_checks import group_name
from hushfit.compliance.assessment.checklist import SECTIONS, Item
from hushfit.compliance.assessment.language import Words
from hushfit.compliance.assessment.records import RunRecords, State
from hushfit.errors import VerificationError
from hushfit.io.writing import table_bytes
from hushfit.option_names import shell_word
from hushfit.runs.figures import metrics_of
from hushfit.runs.report import pages

FORMAT = 1
_COLUMNS = ("key", "item", "state", "source", "text", "references")


@dataclass(frozen=True)
class Assessment:
    """The checklist for one run. It quotes exact audit results, so it is internal. `path` is the file written."""

    items: tuple[Item, ...]
    path: Path
    answers_path: Path
    records: RunRecords = dataclasses.field(repr=False)
    words: Words = dataclasses.field(repr=False)

    def __getitem__(self, key: str) -> Item:
        return {item.key: item for item in self.items}[key]

    def having(self, state: str) -> list[Item]:
        return [item for item in self.items if item.state == state]

    @property
    def failed(self) -> bool:
        return bool(self.having(State.FAILED))

    @property
    def standing(self) -> str:
        if self.failed:
            return "failed"
        return "unfinished" if self._unsettled else "ready"

    @property
    def counts(self) -> dict[str, int]:
        return {state.value: len(self.having(state)) for state in State}

    @property
    def headline(self) -> str:
        return self.words(f"standing.{self.standing}", total=len(self.items), unsettled=self._unsettled, **self.counts)

    @property
    def subtitle(self) -> str:
        """The run, the dates and the laws that are cited."""
        words = self.words
        label = self.records.label
        dates = words("page.subtitle", run=label.run, started=label.started[:10], today=self.records.today)
        return words("page.sentences", first=dates, second=self._coverage)

    @property
    def viewpoint(self) -> str:
        """Whose assessment of a federated run this is, or that it was simulated or on devices. Otherwise empty."""
        records = self.records
        if records.label.devices:
            return self.words("devices.viewpoint_real" if records.is_on_devices else "devices.viewpoint_simulated")
        if (federation := records.label.federation) is None:
            return ""
        count = len(federation.sites)
        if records.site:
            return self.words("viewpoint.site", name=records.site.name, count=count)
        who = "simulation" if federation.simulated else "no_site" if records.release_alone else "coordinator"
        return self.words(f"viewpoint.{who}", count=count)

    @property
    def pointers(self) -> str:
        """What the assessment and its references can be relied on for."""
        laws = self.records.laws
        keys = ["no_conclusion", *(["pointers"] if laws else []), *(["edpb"] if "GDPR" in laws else []), "opendp"]
        return self.words("page.space").join(self.words(f"page.{key}") for key in keys)

    @property
    def _coverage(self) -> str:
        names = self.words("page.both").join(self.words(f"law_name.{law}") for law in self.records.laws)
        return self.words("page.laws", names=names) if names else self.words("page.no_laws")

    @property
    def written(self) -> str:
        return self.words("alone.written" if self.records.release_alone else "said.written", path=self.path)

    @property
    def _unsettled(self) -> int:
        return len(self.having(State.OPEN) + self.having(State.UNCHECKED))

    def raise_if_failed(self) -> None:
        if self.failed:
            keys = ", ".join(item.key for item in self.having(State.FAILED))
            raise VerificationError(self.words("said.failed", keys=keys, path=self.path))

    def __str__(self) -> str:
        lines = [self.headline, *filter(None, [self.viewpoint]), self._coverage]
        for state in (State.FAILED, State.UNCHECKED, State.OPEN):
            if items := self.having(state):
                lines += ["", self.words("page.labelled", name=self.words(f"state.{state}"))]
            for item in items:
                lines += [f"  {item.title}", *([f"    {item.evidence[0]}"] if state is State.FAILED else [])]
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "run": self.records.label.run,
            "date": self.records.today.isoformat(),
            "language": self.words.language,
            "laws": [law.lower() for law in self.records.laws],
            "release_alone": self.records.release_alone,
            "site": self.records.site and self.records.site.name,
            "standing": self.standing,
            "counts": self.counts,
            "path": str(self.path),
            "answers": str(self.answers_path),
            "items": [dataclasses.asdict(item) for item in self.items],
        }

    def to_html(self) -> str:
        return self._render("assessment.html.j2", group_name=group_name, run=shell_word(self.records.path))

    def to_markdown(self) -> str:
        return self._render("assessment.md.j2", parts=self._parts)

    def to_csv(self) -> str:
        """The checklist as CSV, with a row for each finding and each question."""
        words = self.words
        rows = []
        for item in self.items:
            state = words(f"state.{item.state}")
            rows += [[item.key, item.title, state, *part, item.references] for part in self._parts(item)]
        about = words("page.space").join(filter(None, (self.viewpoint, self._coverage, self.pointers)))
        rows.append(["", "", "", words("page.about"), about, ""])
        header = [words(f"column.{name}") for name in _COLUMNS]
        return table_bytes(pl.DataFrame(rows, header, orient="row"), ".csv").decode()

    def _parts(self, item: Item) -> list[tuple[str, str]]:
        findings = [(self.words("page.records"), line) for line in item.evidence]
        return findings + [(each.question, each.answer or "") for each in item.statements]

    def _render(self, template: str, **facts: Any) -> str:
        records = self.records
        facts |= {"assessment": self, "records": records, "label": records.label, "sections": SECTIONS}
        facts["metrics"] = metrics_of(records.label, records.schema)
        return pages.render(template, __package__, t=self.words, **facts)
