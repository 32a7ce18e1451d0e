"""The report's charts, as SVG that goes inside the page."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hushfit.privacy.detection import best_detection_rate
from hushfit.runs.accounting import AccountingPoint
from hushfit.runs.report.plot import ACCENT, ALERT, FAINT, Axis, Plot, Translate
from hushfit.table_model.estimates import NoisyFigure
from hushfit.table_model.thresholds import CalibrationBin, Decision

MODELS = {
    "private": ("This model", ACCENT),
    "model": ("This model", ACCENT),
    "baseline": ("Its unprotected twin", "#c98a12"),
    "forest": ("An ordinary random forest", "#6b4c9a"),
}


def epsilon_over_steps(points: Sequence[AccountingPoint]) -> str:
    total = points[-1].epsilon
    plot = Plot(Axis("Training step"), Axis("ε used so far", 0, 1.1 * total))
    plot.line([point.step for point in points], [point.epsilon for point in points], ACCENT, dots=True)
    plot.level(total, FAINT, f"The label: ε = {total:g}")
    return plot.svg()


def best_attack(mu: float) -> str:
    plot = Plot(
        Axis("People wrongly said to be in the data", 0, 1, percent=True),
        Axis("People in the data who are found", 0, 1, percent=True),
    )
    false_alarms = np.linspace(0, 1, 201) ** 2
    plot.band(false_alarms, false_alarms, best_detection_rate(mu, false_alarms), ACCENT)
    plot.line(false_alarms, best_detection_rate(mu, false_alarms), ACCENT, "The best possible attack")
    plot.line([0, 1], [0, 1], FAINT, "Blind guessing", "dashed")
    return plot.svg()


def membership_roc(attacks: Mapping[str, Mapping[str, Any]], mu: float | None, translate: Translate = str) -> str:
    """The attacks' ROC curves, on logarithmic axes, since an attack matters if it's sure of even a few people."""
    titles = ("Outsiders wrongly accused", "Members found")
    across, up = (Axis(title, 1e-3 / 2, 1, log=True, percent=True) for title in titles)
    plot = Plot(across, up)
    rates = np.geomspace(1e-4, 1, 100)
    if mu:
        plot.band(rates, best_detection_rate(mu, rates), 1, ALERT, opacity=0.06)
        plot.line(rates, best_detection_rate(mu, rates), ALERT, "The most that ε allows", "dotted")
    plot.line(rates, rates, FAINT, "Blind guessing", "dashed")
    for name, (title, colour) in MODELS.items():
        if "roc" in attacks.get(name, {}):
            plot.line(attacks[name]["roc"]["fpr"], attacks[name]["roc"]["tpr"], colour, title)
    return plot.svg(translate)


def against_epsilon(points: Sequence[Mapping[str, Any]], figure: str, name: str, translate: Translate = str) -> str:
    """A plot of one figure against ε. The last point is the model without privacy, drawn as a level line."""
    (*private, plain) = points
    epsilons = [point["epsilon"] for point in private]
    ticks = {epsilon: f"{epsilon:g}" for epsilon in epsilons}
    plot = Plot(Axis("ε", log=True, ticks=ticks), Axis(name, percent=figure == "attack_tpr"))
    if figure == "attack_tpr":
        low, values, high = ([point[figure][end] or 0 for point in private] for end in ("low", "value", "high"))
        plot.band(epsilons, low, high, ACCENT)
        allowed = [point["best_possible_tpr"] for point in private]
        plot.line(epsilons, allowed, ALERT, "The most that ε allows", "dotted")
        level = plain[figure]["value"]
    else:
        values = [point[figure] for point in private]
        level = plain[figure]
    plot.line(epsilons, values, ACCENT, "Private", dots=True)
    if level is not None:
        plot.level(level, MODELS["baseline"][1], "No privacy")
    return plot.svg(translate)


def against_threshold(decisions: Sequence[Decision]) -> str:
    plot = Plot(Axis("Threshold", 0), Axis("Share", 0, 1, percent=True))
    thresholds = [decision.threshold for decision in decisions]
    colours = {"sensitivity": ACCENT, "specificity": FAINT, "precision": MODELS["baseline"][1], "alert_rate": ALERT}
    for name, colour in colours.items():
        values, low, high = _ranges([getattr(decision, name) for decision in decisions])
        plot.band(thresholds, low, high, colour)
        plot.line(thresholds, values, colour, name.replace("_", " ").capitalize())
    return plot.svg()


def calibration(bins: Sequence[CalibrationBin]) -> str:
    plot = Plot(Axis("Predicted probability", 0), Axis("Share that was positive", 0, percent=True))
    predicted = [each.predicted for each in bins]
    values, low, high = _ranges([each.observed for each in bins])
    diagonal = [0, max(predicted, default=1)]
    plot.line(diagonal, diagonal, FAINT, dash="dashed")
    plot.points(predicted, values, low, high, ACCENT)
    return plot.svg()


def _ranges(figures: Sequence[NoisyFigure | None]) -> np.ndarray:
    """Values, lows and highs. An unknown figure leaves a gap in the plot."""
    ranges = [(each.value, each.low, each.high) if each else (np.nan,) * 3 for each in figures]
    return np.reshape(ranges, (-1, 3)).T


def picture_row(images: np.ndarray) -> str:
    """Images side by side, as a data URL."""
    from PIL import Image

    content = io.BytesIO()
    pixels = np.hstack(list(np.clip(np.nan_to_num(images), 0, 1)))
    Image.fromarray(np.round(255 * pixels).astype(np.uint8)).save(content, format="png")
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()
