"""Explaining a released table model. It reads the release alone, so it costs no budget."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import polars as pl

from hushfit.errors import InputError
from hushfit.io.table import ReadOptions
from hushfit.options import ReadingOptions
from hushfit.runs.predict import Inputs, input_batches, predictions_frame, to_native
from hushfit.runs.run import Run, load_table_run
from hushfit.system.files import create_file
from hushfit.system.option_groups import takes_options
from hushfit.table_model.explanation import Explainer
from hushfit.table_model.explanation_noise import noise_bands
from hushfit.table_model.formats import check_date_order
from hushfit.table_model.model import TableModel
from hushfit.table_model.reasons import REASON, REASONS, VERBS, reasons_for, subject_of
from hushfit.tabular import explanation
from hushfit.tabular.term_records import term_records


@takes_options()
def explain(
    run: Run | str | os.PathLike[str],
    data: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    top: int | None = None,
    date_order: str | None = None,
    mapping: Any = None,
    **reading: Unpack[ReadingOptions],
) -> Any:
    """Explains a table model: the effect of each column, or the reasons for each row's prediction.

    Args:
        run: A `Run`, or the path of a run's folder or of a sealed run.
        data: Rows to explain, read as `Run.predict` reads them. Without any, the model as a whole is explained.
        out: A new file for an HTML page that draws the effects of columns and pairs.
        top: The most columns, pairs and triples to give. With `data`, how many reasons for each row, by default 3.
        date_order: "dmy" or "mdy", for dates like 01/02/2024.
        mapping: A mapping file or dict, as for `Run.predict`.
        **reading: The fields of `hushfit.options.ReadingOptions`, such as `encoding` and `sheet`.

    Returns:
        Without `data`, a dictionary whose "columns", "pairs" and "triples" have the effects. With it, a frame of each
        row's prediction and reasons.

    Raises:
        InputError: The run or the table can't be used, or `out` exists.
        PolicyError: The saved run is revoked.
        VerificationError: Its files were changed, or it failed its audit.

    Guarantee:
        The effects come from the release alone, so the run's (ε, δ) covers them and nothing is spent. The frame of
        reasons quotes the rows, so it is as sensitive as they are.

    Example:
        >>> strongest = hushfit.explain("runs/a")["columns"][0]["name"]
        >>> reasons = hushfit.explain("runs/a", "new_patients.csv", top=2)
    """
    run = run if isinstance(run, Run) else load_table_run(run)
    if data is None:
        return column_effects(run, top, out)
    reasons = pl.concat(row_reasons(run, data, top, ReadOptions(**reading), date_order, mapping))
    if out is not None:
        column_effects(run, None, out)
    return to_native(reasons, run.model.task, like=data)


def column_effects(run: Run, top: int | None, out: str | os.PathLike[str] | None) -> dict[str, Any]:
    _check_top(top)
    explainer = Explainer(run.model)
    effects = explainer.effects()
    bands = noise_bands(run.model, effects, term_records(run))
    found = explanation.document(run.model.task, explainer, effects, bands)
    found |= {key: found[key][:top] for key in ("columns", "pairs", "triples")}
    if out is not None:
        create_file(Path(out), explanation.page(found).encode())
    return found


def row_reasons(
    run: Run, data: Any, top: int | None, options: ReadOptions, date_order: str | None, mapping: Any = None
) -> Iterator[pl.DataFrame]:
    """Each row's prediction and reasons, a batch at a time. A file that is refused is refused before the first."""
    _check_top(top)
    check_date_order(date_order)
    names = [column.name for column in run.schema.features]
    doubtful = {column["name"] for column in column_effects(run, None, None)["columns"] if column["could_be_noise"]}
    caveats = pl.Series([" (could be noise)" if name in doubtful else "" for name in names], dtype=pl.String)
    explainer = Explainer(run.model)
    for cells, inputs in input_batches(run.schema, data, options, date_order, mapping):
        yield _reasons(run.model, explainer, cells, inputs, caveats, top or REASONS)


def _reasons(
    model: TableModel, explainer: Explainer, cells: pl.DataFrame, inputs: Inputs, caveats: pl.Series, top: int
) -> pl.DataFrame:
    """One batch's predictions and reasons. `typical_score`, the effects and `other_effects` add up to `score`."""
    scores = model.scores(inputs.places)
    reasons = reasons_for(model.task, explainer, inputs.places, scores, top)
    frame = predictions_frame(scores, model.schema, exposures=inputs.exposures)
    frame = frame.with_columns(score=reasons.scores, typical_score=reasons.typical)
    facts = [
        f"{column.name} is " + cells[column.name].str.strip_chars().replace("", None).fill_null("missing")
        for column in model.schema.features
    ]
    subject = pl.Series([subject_of(model.task, output) for output in range(model.task.outputs)]).gather(
        reasons.outputs
    )
    rows = np.arange(len(scores))
    for rank, (chosen, effects) in enumerate(zip(reasons.columns.T, reasons.effects.T, strict=True), 1):
        fact = pl.concat(facts).gather(chosen * len(rows) + rows)
        verb = pl.Series(VERBS).gather(np.sign(effects).astype(int) + 1)
        reason = pl.format(REASON + "{}", fact, verb, subject, caveats.gather(chosen))
        frame = frame.with_columns(reason.alias(f"reason_{rank}"), pl.Series(f"effect_{rank}", effects))
    return frame.with_columns(other_effects=reasons.other_effects)


def _check_top(top: int | None) -> None:
    if top is not None and (not isinstance(top, int) or top < 1):
        raise InputError(f"--top is a whole number, 1 or more, not {top!r}.")
