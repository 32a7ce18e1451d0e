"""A model's exact quality on one site's rows. It is a recorded look, for that site's operator, and is never sent."""

import os
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np

from hushfit.data.dataset import ROW, SAMPLE_ROWS
from hushfit.data.formats import first_misread
from hushfit.data.headers import found_in
from hushfit.errors import HushfitError, InputError
from hushfit.federated.evaluation.job import AgreedEvaluation, unpacked
from hushfit.federated.evaluation.site import model_table, settled_formats
from hushfit.federated.jobs.job_file import JobFile
from hushfit.federated.measuring.signed import MODEL
from hushfit.federated.protocol.site_filter import SiteFilter
from hushfit.federated.tables.computations import check_model_size
from hushfit.federated.tables.site_table import SiteTable
from hushfit.io.text import fold_name
from hushfit.options import OwnQualityOptions
from hushfit.runs.report.wording import metric_lines
from hushfit.runs.run import Run, table_run_of
from hushfit.runs.spend import Spend
from hushfit.runs.statement.files import Files, Release
from hushfit.system.keys import has_secret, secret
from hushfit.system.option_groups import filled, takes_options
from hushfit.system.plurals import plural
from hushfit.system.terminal import aligned, say
from hushfit.table_model.cells import encode, outcomes_of
from hushfit.table_model.estimates import NoisyFigure
from hushfit.table_model.formats import without_formats
from hushfit.table_model.model import TableModel
from hushfit.table_model.queries.rows import PrivateRows
from hushfit.table_model.queries.split import Everyone, Split
from hushfit.table_model.schema import Schema
from hushfit.tabular.evaluation.exact import exact_figures
from hushfit.tabular.evaluation.job import columns_read, open_run
from hushfit.tabular.training.job import split_key_name

LOOK = "federate quality"
QUIET_SECONDS = 2.0
_ROWS_AT_ONCE = 1 << 14
_PRODUCTS_AT_ONCE = 1 << 22
_FEW = 100


@dataclass(frozen=True)
class OwnQuality:
    """A model's exact quality at one site. No ε covers it, so it must not be published or shared.

    Attributes:
        run: The ID of the run that trained the model.
        people: "held out" for those whom that run kept from training, or "all".
        trained_here: Whether this machine took part in that run.
        rows: How many rows had an outcome, and were measured.
        units: How many units those rows belong to.
        metrics: The figures, under the names of `Run.metrics` and without caps. One that the rows can't give is absent.
    """

    run: str
    people: Literal["held out", "all"]
    trained_here: bool
    rows: int
    units: int
    metrics: dict[str, float]

    def to_dict(self) -> dict[str, Any]:
        """The quality as plain data.

        Returns:
            What `hushfit federate quality --json` prints.
        """
        return {"format": 1, "exact": True, **asdict(self)}

    def __str__(self) -> str:
        whose = "held-out " if self.people == "held out" else ""
        lines = [f"Exact quality of run {self.run} here, on {self.rows:,} {whose}{plural('row', self.rows)}:"]
        shown = metric_lines({name: NoisyFigure(value, value, value) for name, value in self.metrics.items()}, None)
        lines += aligned([(f"  {line.name}", line.value) for line in shown]) or ["  No row has a usable outcome."]
        if 0 < self.units < _FEW:
            lines.append(f"With only {self.units} {plural('unit', self.units)}, chance moves these figures a lot.")
        if self.trained_here and self.people == "all":
            lines.append("This machine helped to train the model. Rows that trained it make it look better than it is.")
        return "\n".join([*lines, "No ε covers these figures, so don't share them. The ledger has recorded this look."])


class _TooSlow(Exception):
    """Raised when the figures can't be had in the time that a connected site may take."""


@takes_options()
def quality(
    run: Run | str | os.PathLike[str], data: Any, *, everyone: bool = False, **options: Unpack[OwnQualityOptions]
) -> OwnQuality:
    """Measures a released table model exactly on this site's table, for its operator alone. It connects to nothing.

    Args:
        run: A `Run`, or the path of a run's folder or of its release.
        data: A path, or a pandas or Polars frame.
        everyone: Measure on all rows, even where this machine knows whom the run held out.
        **options: The fields of `hushfit.options.OwnQualityOptions`: those with which the site joins, such as `job`,
            `mapping` and `consent`.

    Returns:
        An `OwnQuality`, with the exact `metrics`.

    Raises:
        InputError: The run, the table or an option can't be used.
        PolicyError: The run is revoked, or the budget doesn't allow this user a look.
        VerificationError: The run's files were changed.

    Guarantee:
        None: the figures are exact, so don't share them. Nothing is spent, and the ledger records a look.

    Example:
        >>> auc = hushfit.federate.quality("runs/federated", "north.csv").metrics["auc"]
    """
    chosen = filled(OwnQualityOptions, options)
    released = open_run(run, chosen["identity"])
    label, model = released.label, released.model
    file = None if chosen["job"] is None else JobFile.read(chosen["job"])
    if chosen["unit"] is None and label.unit != ROW and (file is None or file.unit is None):
        chosen["unit"] = label.unit
    declared = without_formats(Schema(columns=model.schema.columns))
    table = SiteTable.open(data, chosen | {"target": model.task.target, "schema": declared}, file)
    _check_columns(table, model)
    formats = _formats_shown(table, model)
    is_simulated = label.federation is not None and label.federation.simulated
    knows_split = has_secret(split_key_name(label.run)) and fold_name(table.unit) == fold_name(label.unit)
    share = label.held_out_share if knows_split and not (everyone or is_simulated) else None
    _record_look(table, label.run, label.charged_epsilon, None)
    return _measured(table, label.run, model, share, formats)


def look_after_run(
    table: SiteTable, site_filter: SiteFilter, files: Mapping[str, bytes], *, stays_connected: bool
) -> OwnQuality | None:
    """Tells the operator the exact quality of the model that a finished run trained or evaluated. It never raises.

    Privacy claim: nothing that the site sends depends on the figures. The look is recorded before any cell is read, so
    the count of looks that the site later offers doesn't depend on them either. A site that `stays_connected` returns
    after `QUIET_SECONDS`, with or without figures. Work that it gave up may still slow its next replies, whose timing
    no guarantee covers. Owed by the caller: the run is over, and its `files` have been checked.
    """
    terms = site_filter.terms
    if terms.job is None or terms.job.kind not in ("train", "evaluate") or not files:
        return None
    ends = None
    try:
        if terms.job.kind == "train":
            run, share = terms.run, site_filter.held_out_share
            model = table_run_of(Release(Files(Path("the release"), files)), "the release").model
            check_model_size(model)
        elif (agreed := AgreedEvaluation.of(terms.job)).drift_only:
            return None
        else:
            run, share, model = agreed.model, None, unpacked(files[MODEL])
        if not found_in(table.columns, [model.task.target]):
            return None
        _record_look(table, run, terms.epsilon, terms.delta)
        ends = time.monotonic() + QUIET_SECONDS if stays_connected else None
        deadline = ends and ends - QUIET_SECONDS / 2
        found = _in_time(lambda: _measured(table, run, model, share, dict(site_filter.memory), deadline), ends)
        say(found)
        return found
    except _TooSlow:
        say("This site's own quality takes too long to work out between jobs. `hushfit federate quality` gives it.")
    except Exception as error:  # Stopping would show. Any other error's text may quote a cell.
        why = str(error) if isinstance(error, HushfitError) else f"There was a {type(error).__name__}."
        say(f"This site's own quality wasn't worked out. {why}")
    finally:
        if ends is not None:
            time.sleep(max(ends - time.monotonic(), 0))
    return None


def _in_time(measure: Callable[[], OwnQuality], ends: float | None) -> OwnQuality:
    """Raises `_TooSlow` at `ends`, since some steps of `measure` can't be stopped."""
    if ends is None:
        return measure()
    outcome: Future[OwnQuality] = Future()

    def work() -> None:
        try:
            outcome.set_result(measure())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    try:
        return outcome.result(max(ends - time.monotonic(), 0))
    except TimeoutError:
        raise _TooSlow from None


def _record_look(table: SiteTable, run: str, epsilon: float, delta: float | None) -> None:
    Spend(table.rows, LOOK, epsilon, delta, details={"model": run}).look()


def _measured(
    table: SiteTable,
    run: str,
    model: TableModel,
    held_out_share: float | None,
    formats: dict[str, dict[str, str]],
    deadline: float | None = None,
) -> OwnQuality:
    """The quality on the units that `run` held out, if their share is given, and otherwise on all."""
    trained_here = has_secret(split_key_name(run))
    dataset = table.rows
    key = secret(split_key_name(run)) if held_out_share else bytes(32)
    rows = PrivateRows(model_table(table, model.schema, True), dataset.units, lambda: dataset.identities, key)
    rows.formats = formats | settled_formats(table, model.schema)
    units = rows.units_in(Split(name="held out", share=held_out_share) if held_out_share else Everyone())
    schema = rows.schema_as_written(model.schema)
    cells = rows.table.cells[units.rows]

    work = model.task.outputs * (len(model.terms) + 4 * len(model.interactions) + len(model.mix) + 1)
    expected = [np.zeros((0, model.task.outputs))]
    for part in cells.iter_slices(max(min(_PRODUCTS_AT_ONCE // work, _ROWS_AT_ONCE), 1)):
        if deadline is not None and time.monotonic() > deadline:
            raise _TooSlow
        with np.errstate(all="ignore"):
            expected.append(model.expectations(model.scores(encode(part, schema))))
    outcomes = outcomes_of(cells, schema)
    known = outcomes.known
    return OwnQuality(
        run=run,
        people="held out" if held_out_share else "all",
        trained_here=trained_here,
        rows=int(known.sum()),
        units=len(np.unique(units.owners()[known])),
        metrics=exact_figures(model.task, np.concatenate(expected)[known], outcomes[known]),
    )


def _check_columns(table: SiteTable, model: TableModel) -> None:
    """Refuses a table that lacks the outcome, or an input that no dictionary or mapping shows to be really absent."""
    needed = [column.name for column in columns_read(model.schema, labelled=True)]
    known = found_in([*table.table.cells.columns, *table.mapping.absent], needed)
    outcome = found_in(table.columns, model.task.roles)
    if absent := [name for name in needed if name not in (outcome if name in model.task.roles else known)]:
        raise InputError(
            f"The table lacks columns that the model needs: {', '.join(map(repr, absent))}. Give the --job and the "
            "--mapping with which this site joins."
        )


def _formats_shown(table: SiteTable, model: TableModel) -> dict[str, dict[str, str]]:
    """The formats in which this table's own cells contradict the run's. A look may read them exactly."""
    cells = model_table(table, model.schema, True).cells.head(SAMPLE_ROWS)
    misread = (first_misread(cells, [column]) for column in columns_read(model.schema, labelled=True))
    return {column.name: {field: shown} for column, field, shown in filter(None, misread)}
