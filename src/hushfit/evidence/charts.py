"""The report's plots, as SVG that goes inside the page. No text from the user's data is drawn in them."""

import io
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from hushfit.evidence.accounting import Point
from hushfit.privacy.gdp import best_detection_rate

INK, ACCENT, FAINT = "#26323b", "#17697a", "#8a97a0"


def epsilon_over_steps(points: Sequence[Point]) -> str:
    axes = new_axes("Training step", "ε used so far")
    total = points[-1].epsilon
    axes.plot([point.step for point in points], [point.epsilon for point in points], color=ACCENT, marker="o", ms=3)
    axes.axhline(total, color=FAINT, linestyle="--", label=f"The label: ε = {total:g}")
    axes.set(ylim=(0, 1.1 * total))
    axes.legend(frameon=False, loc="lower right")
    return to_svg(axes)


def best_attack(mu: float) -> str:
    axes = new_axes("People wrongly said to be in the data", "People in the data who are found")
    false_alarms = np.linspace(0, 1, 201) ** 2
    axes.fill_between(false_alarms, false_alarms, best_detection_rate(mu, false_alarms), color=ACCENT, alpha=0.15)
    axes.plot(false_alarms, best_detection_rate(mu, false_alarms), color=ACCENT, label="The best possible attack")
    axes.plot([0, 1], [0, 1], color=FAINT, linestyle="--", label="Blind guessing")
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, loc="lower right")
    return to_svg(axes)


def new_axes(across: str, up: str) -> Axes:
    axes = Figure(figsize=(5.2, 3.3), layout="constrained").subplots()
    axes.set_xlabel(across, color=INK)
    axes.set_ylabel(up, color=INK)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(FAINT)
    axes.tick_params(color=FAINT, labelcolor=INK)
    return axes


def to_svg(axes: Axes) -> str:
    text = io.StringIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(
            text, format="svg", transparent=True, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    return text.getvalue()[text.getvalue().index("<svg") :]
