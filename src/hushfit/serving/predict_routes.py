"""Predictions, and what a caller needs to know of the model. All of it is post-processing, and costs no budget."""

from typing import Any, Literal

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from hushfit.data.mapping import TableMapping
from hushfit.runs.run import Run
from hushfit.serving.gate import Gate, documented
from hushfit.serving.predictor import MOST_CELL_CHARACTERS, Answers, BatchPredictor
from hushfit.serving.refusals import Refusal, invalid
from hushfit.serving.settings import Settings
from hushfit.table_model.coarsening import shown
from hushfit.table_model.schema import Task
from hushfit.table_model.thresholds import check_share, positive_class


class Rows(BaseModel, extra="forbid"):
    """Give `row`, an object from column names to values, or `rows`, a list of such objects."""

    row: dict[str, Any] | None = None
    rows: list[dict[str, Any]] | None = Field(None, fail_fast=True)
    date_order: Literal["dmy", "mdy"] | None = None
    horizon: float | None = Field(None, gt=0, allow_inf_nan=False, description="The time that `p_event` is for.")


class Prediction(BaseModel):
    """The answer for one row.

    `unknown_categories` names the columns whose value the model doesn't know, and took for a rare one.
    """

    prediction: str | float
    p_event: float | None = None
    confidence: float | None = None
    probabilities: dict[str, float] | None = None
    unknown_categories: list[str] | None = None


class Predictions(BaseModel):
    """A prediction for each row, in order. `id` names the request in the inference log."""

    id: str
    predictions: list[Prediction]


def predict_routes(gate: Gate, run: Run, settings: Settings) -> APIRouter:
    router = APIRouter()
    predictor = BatchPredictor(run.model, TableMapping.of(settings.mapping))
    task = run.model.task
    if settings.threshold is not None:
        positive_class(task)
        check_share(settings.threshold, "threshold")

    @router.post("/v1/predict", openapi_extra=documented(Rows), response_model=Predictions)
    async def predict(request: Request) -> JSONResponse:
        """Predicts for one row or many. Each row counts against the key's rate limit."""
        with gate.logged(request, "predict") as call:
            body = await call.parsed(Rows, settings.max_body_bytes)
            rows = body.rows if body.row is None else [body.row] if body.rows is None else None
            if not rows:
                raise invalid(str(Rows.__doc__))
            if len(rows) > settings.max_rows:
                raise Refusal(413, "too_many_rows", f"A request has at most {settings.max_rows:,} rows. Split it.")
            if body.horizon is not None and task.kind != "survival":
                raise invalid("This model doesn't predict the time of an event. Leave out horizon.")
            cells = predictor.cells_of(rows)
            call.pay_for(len(rows))
            found = await predictor.predict(cells, body.date_order)
            answers = _answers(found, task, settings, body.horizon)
            for answer, names in zip(answers, predictor.unknown_categories(found), strict=True):
                if names:
                    answer["unknown_categories"] = names
            return JSONResponse({"id": call.id, "predictions": answers})

    @router.get("/v1/label", openapi_extra=documented())
    async def label(request: Request) -> dict[str, Any]:
        """The model's privacy label."""
        gate.admit(request, "predict")
        return run.label.model_dump(mode="json")

    @router.get("/v1/schema", openapi_extra=documented())
    async def schema(request: Request) -> dict[str, Any]:
        """The columns that a row has, what is predicted, and this key's limits."""
        call = gate.admit(request, "predict")
        return {
            "columns": predictor.described(),
            "target": task.target,
            "classes": task.classes,
            "task": task.kind,
            "exposure": task.exposure,
            "detail": settings.detail,
            "threshold": settings.threshold,
            "limits": {
                "rows_a_minute": call.limit,
                "rows": settings.max_rows,
                "body_bytes": settings.max_body_bytes,
                "cell_characters": MOST_CELL_CHARACTERS,
            },
        }

    return router


def _answers(found: Answers, task: Task, settings: Settings, horizon: float | None) -> list[dict[str, Any]]:
    """What callers are shown of the predictions.

    `confidence` is the predicted class's probability, which a threshold can take below a half.
    """
    answers = shown(found.predictions, task, settings.detail, found.exposures, horizon)
    if settings.threshold is None or task.classes is None:
        return answers
    for answer, is_positive in zip(answers, (found.predictions[:, 1] >= settings.threshold).tolist(), strict=True):
        if answer["prediction"] != task.classes[is_positive]:
            answer["prediction"] = task.classes[is_positive]
            if "confidence" in answer:
                answer["confidence"] = round(1 - answer["confidence"], 12)
    return answers
