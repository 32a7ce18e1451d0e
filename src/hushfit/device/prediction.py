"""A prediction and its reasons, made on the phone. It is post-processing of the model, and sends nothing."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from hushfit.device.encoding import Record, Records
from hushfit.errors import InputError
from hushfit.table_model.description import DescribedColumn
from hushfit.table_model.encoding import Floats, places_from
from hushfit.table_model.explanation import Explainer
from hushfit.table_model.model import TableModel, predictions_of
from hushfit.table_model.outcomes import check_horizon, exposures_from, number_columns
from hushfit.table_model.plain import PlainSchema, PlainTask
from hushfit.table_model.reasons import REASON, REASONS, VERBS, reasons_for, subject_of
from hushfit.table_model.texts import redactor_for


class Predictor:
    """Gives for records what `hushfit predict` and `hushfit explain` give for a table's rows.

    A predicted class is text that a server chose, so it passes the output filter. No reason quotes a text column.
    """

    def __init__(self, model: TableModel) -> None:
        self._model = model
        self._explainer = Explainer(model)

    def predict(self, record: Record, top: int = REASONS, *, horizon: float | None = None) -> dict[str, Any]:
        return self.predict_many([record], top, horizon=horizon)[0]

    def predict_many(
        self, records: Sequence[Record], top: int = REASONS, *, horizon: float | None = None
    ) -> list[dict[str, Any]]:
        """For each record, its prediction and its `top` reasons, ready for JSON.

        `typical_score`, the reasons' effects and `other_effects` add up to `score`.
        """
        schema, task = self._model.schema, self._model.task
        if not isinstance(top, int) or top < 0:
            raise InputError(f"`top` is how many reasons to give, so it can't be {top!r}.")
        check_horizon(task, horizon)
        values = Records(records, schema)
        places = places_from(values, schema)
        scores = self._model.scores(places)
        reasons = reasons_for(task, self._explainer, places, scores, top)
        features = schema.features
        shown = [_shown_values(column, values) for column in features]
        results = self._predictions(predictions_of(scores, schema), exposures_from(values, schema), horizon)
        for row, result in enumerate(results):
            subject = subject_of(self._shown_task, int(reasons.outputs[row]))
            ranked = zip(reasons.columns[row].tolist(), reasons.effects[row].tolist(), strict=True)
            result |= {
                "kind": task.kind,
                "target": task.target,
                "score": float(reasons.scores[row]),
                "typical_score": float(reasons.typical[row]),
                "other_effects": float(reasons.other_effects[row]),
                "reasons": [_reason(features[index], shown[index][row], effect, subject) for index, effect in ranked],
            }
        return results

    def _predictions(self, predicted: Floats, exposures: Floats, horizon: float | None) -> list[dict[str, Any]]:
        task = self._shown_task
        if task.classes is None:
            columns = number_columns(predicted[:, 0], task, exposures, horizon)
            rows = np.column_stack(list(columns.values())).tolist()
            return [dict(zip(columns, row, strict=True)) | {"probabilities": None} for row in rows]
        return [
            {"prediction": task.classes[best], "probabilities": dict(zip(task.classes, row, strict=True))}
            for best, row in zip(predicted.argmax(axis=1).tolist(), predicted.tolist(), strict=True)
        ]

    @cached_property
    def _shown_task(self) -> PlainTask:
        """The task, with its classes filtered. Those that the filter makes alike are numbered."""
        task = PlainSchema.of(self._model.schema).task
        assert task is not None
        if task.classes is None:
            return task
        from hushfit.redact.output.filter import OutputFilter  # Slow to import, and numbers don't need it.

        # The rules for names go by capitals, and would take a class such as "High Risk" for a person.
        guard = OutputFilter(redactor=redactor_for(self._model.schema.masking, names=False))
        names = [guard.filter(name).text for name in task.classes]
        if len(set(names)) < len(names):
            names = [f"{name} ({number})" for number, name in enumerate(names, 1)]
        return replace(task, classes=tuple(names))


def _shown_values(column: DescribedColumn, values: Records) -> list[float | str | None]:
    """What a reason may say of each record's value: a number, a date or a declared category, and never free text."""
    if column.kind == "category":
        names = (*(column.categories or ()), "another value", None)
        return [names[int(level)] for level in values.levels(column)]
    as_shown = (lambda day: str(np.datetime64(int(day), "D"))) if column.kind == "date" else float
    return [None if math.isnan(number) else as_shown(number) for number in values.numbers(column)]


def _reason(column: DescribedColumn, value: float | str | None, effect: float, subject: str) -> dict[str, Any]:
    name, word = column.mention or (column.name, None)
    shown = np.format_float_positional(value, trim="-") if isinstance(value, float) else value or "missing"
    text = REASON.format(f"{column.name} is {shown}", VERBS[int(np.sign(effect)) + 1], subject)
    return {"column": name, "word": word, "value": value, "effect": effect, "text": text}
