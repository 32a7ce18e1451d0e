"""A site's table as the federation sees it: without what it withholds, and under the agreed names and codes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from hushfit.data import Dataset, Scope
from hushfit.data.conditions import parse_conditions
from hushfit.data.dataset import ROW
from hushfit.data.dictionary import DataDictionary
from hushfit.data.headers import column_in, found_in
from hushfit.data.mapping import TableMapping
from hushfit.data.mapping.consistency import check_fits
from hushfit.data.mapping.file import ColumnRule
from hushfit.data.mapping.filters import own_formats
from hushfit.data.mapping.fit import CellFit
from hushfit.data.mapping.new_rows import header_hints
from hushfit.data.mapping.recoding import mapped
from hushfit.data.reading import read_declared
from hushfit.data.units import is_named_for_people, person_across_units
from hushfit.errors import InputError
from hushfit.federated.jobs.job_file import JobFile
from hushfit.federated.protocol.job import Job
from hushfit.federated.tables.columns import with_columns
from hushfit.federated.tables.yes_no import OnePairRows, SameClass
from hushfit.io.table import ReadOptions, Table
from hushfit.io.text import fold_name, names_of
from hushfit.option_names import quoted
from hushfit.runs.label import ScopeRecord
from hushfit.runs.spend import Spend
from hushfit.system.terminal import say
from hushfit.table_model.queries.rows import PrivateRows
from hushfit.table_model.schema import Column, Schema
from hushfit.tabular.training.job import data_digest


@dataclass(frozen=True, repr=False)
class SiteTable:
    """`rows` are the site's own, as its ledger knows them. `table` has the same rows as queries read them.

    `unit` is the agreed name of the person's column, or "row". It, `columns` and `scope` are sent to the coordinator.
    `sources` gives the site's own column for each agreed one. Under a dictionary, `table` has all of that's columns,
    and those that the site is `lacking` are empty.

    Privacy claim: each cell of `table` depends only on one cell of the same row, the mapping and the dictionary. Under
    a dictionary, which columns it has follows from those two and the header.
    """

    rows: Dataset
    table: Table
    unit: str
    scope: ScopeRecord
    dictionary: DataDictionary | None = None
    mapping: TableMapping = field(default_factory=TableMapping)
    sources: Mapping[str, str] = field(default_factory=dict)
    lacking: tuple[str, ...] = ()
    withheld: frozenset[str] = frozenset()

    @classmethod
    def open(cls, data: Any, options: Mapping[str, Any], job: JobFile | None = None) -> Self:
        """Reads a site's table with the fields of `SiteTableOptions`. Cells that the dictionary lacks are missing.

        A simulation's options may also have the `target`, and a `schema` that says how the filters read cells.
        """
        mapping = TableMapping.of(options.get("mapping"))
        dictionary = job.dictionary if job else None
        if job is not None:
            check_fits(mapping, job.dictionary, job.outcomes)
        declared = job.dictionary.schema if job else options.get("schema") or Schema()
        expected = tuple(Column(name=name) for name in header_hints(mapping, declared.columns))
        whole = read_declared(data, declared.model_copy(update={"columns": expected}), ReadOptions.of(options))

        unit, own_unit = _units(whole, mapping, options.get("unit"), job.unit if job else None)
        agreed = {column.name: column for column in dictionary.columns} if dictionary else None
        sources = mapping.renamed(whole) if agreed is None else mapping.sources(whole, list(agreed))
        target = _sources_of(sources, names_of(job.target if job else options.get("target")))
        # A target is spared the check for repeated people, and someone else chose a job file's.
        spared = next((name for name in target if job is None or not is_named_for_people(name)), None)
        written = own_formats(mapping, whole, sources, Schema() if job else declared)
        rows = Dataset.of(whole, Scope.of(options, unit=own_unit), written, target=spared)
        rows = replace(rows, unit_aliases=_aliases(whole, unit, rows.unit))
        if job is not None and job.unit is not None and options.get("unit") is None:
            _check_files_unit(rows, job.unit, spared)

        dropped = {own for name in names_of(options.get("drop", ())) for own in _own_names(whole, sources, name)}
        # Another agreed column may be made from the same own one, as a band is from an age.
        unused = found_in(sources, names_of(job.options.get("drop") if job else None)).values()
        used = {name: own for name, own in sources.items() if name not in unused}
        dropped = (dropped | {*sources.values()} - {*used.values()}) - {rows.unit}
        withheld = frozenset({*dropped, *rows.consent_columns} - {rows.unit})
        private = {*dropped, *_mapped_columns(mapping, sources)}
        sources = {name: own for name, own in used.items() if own not in withheld}
        if agreed is None:
            table = _mapped_freely(rows, mapping, sources, declared)
            return cls(rows, table, unit, _told(rows, private, dropped), None, mapping, sources, withheld=withheld)

        # Whose a row is has been settled, so no query needs the IDs.
        sources = {name: own for name, own in sources.items() if own != rows.unit_column}
        if unit != ROW:
            unit = next((name for name in agreed if fold_name(name) == fold_name(unit)), unit)
            agreed.setdefault(unit, Column(name=unit))
        table = replace(mapped(rows.table, mapping, sources, agreed, strict=True), separator=None)
        lacking = tuple(name for name in agreed if name not in (*sources, unit))
        unnamed = {*dropped, *set(whole.cells.columns) - {*sources.values(), *rows.consent_columns}}
        told = _told(rows, {*unnamed, *private}, unnamed)
        return cls(rows, table, unit, told, dictionary, mapping, sources, lacking, withheld)

    @classmethod
    def whole(cls, rows: Dataset) -> Self:
        """Rows that already have the agreed names and codes, of which nothing is withheld."""
        sources = {name: name for name in rows.header.cells.columns}
        return cls(rows, rows.table, rows.unit, ScopeRecord(), sources=sources)

    @property
    def columns(self) -> tuple[str, ...]:
        """The agreed names of the columns that the site has."""
        return tuple(name for name in self.table.cells.columns if name not in self.lacking)

    @property
    def contents(self) -> bytes:
        """A digest of the data and of how they are read, which a resumed run must match."""
        said = [self.unit]
        if self.dictionary or not self.mapping.is_empty:
            said += [self.mapping.text, self.dictionary.text if self.dictionary else "", *self.lacking]
        return data_digest(self.rows.parts, "\0".join(said).encode()).encode()

    def queried(self, columns: Sequence[str], split_key: bytes, job: Job, same_class: SameClass = ()) -> PrivateRows:
        """These rows with a run's columns, as its queries read them. `split_key` is secret and the run's own.

        No cell is read here, since a coordinator can time this step and isn't charged for it.
        """
        rows = self.rows
        table = with_columns(self.table, columns)
        paired = OnePairRows(table, rows.units, lambda: rows.identities, split_key)
        paired.target = next(iter(found_in(columns, names_of(job.target)).values()), None)
        paired.same_class = same_class
        return paired

    def check_cells(self, job: JobFile, delta: float | None = None, **details: str) -> None:
        """Tells the operator how the cells fit the dictionary, as a recorded look, and raises if they don't.

        The outcome is exact. So only the operator may ask for it, before the site connects, and no peer may hear it.
        """
        record_check(self.rows, job.epsilon, delta, **details)
        fit = self.cell_fit(job)
        for sentence in (fit.summary, *fit.notes):
            say(sentence)
        if fit.refusal is not None:
            raise InputError(fit.refusal)

    def cell_fit(self, job: JobFile) -> CellFit:
        """Owed by the caller: `record_check` comes before anything is said of it."""
        set_aside = {*self.withheld, *names_of(self.rows.unit_column)}
        return CellFit(self.rows, self.mapping, job.dictionary, self.sources, job.outcomes, set_aside)


def record_check(rows: Dataset, epsilon: float, delta: float | None, **details: str) -> None:
    """Records in the ledger that the operator was told how these rows fit a job."""
    Spend(rows, "federate check", epsilon, delta, details=details).look()


def _units(header: Table, mapping: TableMapping, given: str | None, agreed: str | None) -> tuple[str, str | None]:
    """The unit's agreed name, and the site's own. `given` is the operator's, and may be either."""

    def own(name: str) -> str | None:
        return ROW if fold_name(name) == ROW else mapping.sources(header, [name]).get(name)

    said = given
    if given is not None:
        given = own(given) or column_in(header, given)
    if agreed is None:
        if said is None or given is None or given == ROW:
            return ROW, given
        name = next((name for name, source in mapping.renamed(header).items() if source == given), given)
        # Sites that all say `patient_id` must agree, although one's header has `Patient ID`.
        return said if fold_name(said) != fold_name(name) and found_in([name], [said]) else name, given
    found = own(agreed)
    if found is None and given in (None, ROW):
        raise InputError(
            f"The job protects all rows of one {agreed!r}, and this table has no such column. Name the one that says "
            f'whose a row is in the mapping, under [columns], as in {agreed} = "its name here".'
        )
    if None not in (found, given) and found != given:
        mapping_it = "" if ROW in (found, given) else f' If the job means that one, map it: {agreed} = "{given}".'
        raise InputError(
            f"The job's unit is {agreed!r}, and --unit names another, {given!r}. Ask the coordinator for a job file "
            f"with your unit, or with none.{mapping_it}"
        )
    return ROW if found == ROW else agreed, found or given


def _aliases(header: Table, agreed: str, own: str) -> tuple[str, ...]:
    """The agreed name, for the ledger to know as the own one's. Not if a budget could mean another column by it."""
    namesake = found_in(header.cells.columns, [agreed]).get(agreed, own)
    return (agreed,) if namesake == own and own != ROW and fold_name(agreed) != fold_name(own) else ()


def _check_files_unit(rows: Dataset, agreed: str, target: str | None) -> None:
    """Refuses a unit that only the job file chose, if it would split people whom the site's defaults protect."""
    if (name := person_across_units(rows.whole, rows.unit_column, target)) is not None:
        raise InputError(
            f"The job file's unit is {agreed!r}, but {name!r} looks like a person's ID, and some of its values are in "
            "several such units. Those people would have less protection than ε says. Ask the coordinator for a job "
            f"file whose unit is the person. If it already is, add --unit {quoted(agreed)}. Nothing was charged."
        )


def _sources_of(sources: Mapping[str, str], names: Sequence[str]) -> list[str]:
    return [sources[name] for name in found_in(sources, names).values()]


def _own_names(header: Table, sources: Mapping[str, str], name: str) -> list[str]:
    """The columns that the operator may mean, by their own name or by their agreed one."""
    return [*found_in(header.cells.columns, [name]).values(), *_sources_of(sources, [name])] or [header.column(name)]


def _mapped_columns(mapping: TableMapping, sources: Mapping[str, str]) -> set[str]:
    return {own for name, own in sources.items() if mapping.own_rule(name) != ColumnRule()}


def _mapped_freely(rows: Dataset, mapping: TableMapping, sources: Mapping[str, str], declared: Schema) -> Table:
    """The table without a dictionary, where a column's kind is known only if a schema declares it."""
    found = found_in(sources, (column.name for column in declared.columns))
    known = {name: declared.column(said) for said, name in found.items()}
    columns = {name: known.get(name, Column(name=name)) for name in sources}
    return mapped(rows.table, mapping, sources, columns, strict=False)


def _told(rows: Dataset, private: Collection[str], unnamed: Collection[str]) -> ScopeRecord:
    """The options that chose the rows, but for filters on the `private` columns and consent in the `unnamed`.

    A filter is in the site's own names and codes, so one on a mapped column would send a piece of the mapping.
    """
    where = [each.text for each in parse_conditions(rows.where, rows.table) if each.column not in private]
    consents = zip(names_of(rows.scope.consent), rows.consent_columns, strict=True)
    return (
        ScopeRecord.of(where=where, consent=[said for said, name in consents if name not in unnamed]) or ScopeRecord()
    )
