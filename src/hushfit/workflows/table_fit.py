"""The noisy part of a table's run, which `train` pays for and `explore` keeps to the operator."""

from dataclasses import dataclass

from hushfit.privacy.gdp import Allowance
from hushfit.privacy.purse import Purse
from hushfit.privacy.units import Units
from hushfit.tables.calibration import Part
from hushfit.tables.encoding import Places, encode, outcomes_of
from hushfit.tables.fitting import Fit, fit, held_out_share, split
from hushfit.tables.levels import Floats
from hushfit.tables.model import as_targets
from hushfit.tables.preparation import PURPOSE, prepare
from hushfit.workflows.journal import Journal
from hushfit.workflows.table_job import TableJob, identities_of


@dataclass(frozen=True)
class TableFit:
    """`fit` and `profile_share` are covered by the allowance. The rest is the data itself, and never leaves memory."""

    fit: Fit
    profile_share: float
    places: Places
    outcomes: Floats
    training: Units
    held_out: Units

    def held_out_part(self) -> Part:
        model, rows = self.fit.model, self.held_out.rows
        count = (model.schema.count or 0) * held_out_share(model.schema)
        return Part(
            self.held_out, model.scores(self.places[rows]), as_targets(self.outcomes[rows], model.schema), count
        )


def fit_table(
    job: TableJob, allowance: Allowance, split_key: bytes, journal: Journal, share: float | None = None
) -> TableFit:
    """Profile, train, calibrate and measure, at the cost of `allowance`. `split_key` is secret and this run's own."""
    purse, cells = Purse(allowance), job.table.cells
    with journal.progress("Profiling the columns", cells.width) as advance:
        schema = prepare(
            job.table,
            job.units,
            job.declared,
            by_person=job.unit_column is not None,
            keep=job.keep,
            purse=purse,
            on_column=advance,
        )
    dropped: dict[str, list[str]] = {}
    for column in schema.columns:
        if column.kind == "dropped":
            dropped.setdefault(str(column.reason), []).append(repr(column.name))
    for reason, names in dropped.items():
        journal.note(f"Dropped {', '.join(names)} ({reason}).")

    with journal.progress("Training") as advance:
        share = share or held_out_share(schema)
        training, held_out = split(job.units, identities_of(job.table, job.unit_column), split_key, share)
        places, outcomes = encode(cells, schema), outcomes_of(cells, schema)
        fitted = fit(schema, places, outcomes, training, held_out, share, purse.take_rest("fit"), advance)
    return TableFit(fitted, purse.taken[PURPOSE], places, outcomes, training, held_out)
