"""An evaluation in plain words, alike in the terminal, a notebook and its page."""

import itertools
from typing import NamedTuple

from scipy.special import expit

from hushfit.runs.report.wording import metric_lines, metric_notes, number, percent, who
from hushfit.system.terminal import aligned
from hushfit.table_model.encoding import Term
from hushfit.tabular import explanation
from hushfit.tabular.evaluation.drift import FALSE_ALARMS, SMALL, Drift
from hushfit.tabular.evaluation.figures import EvaluationFigures

QUALITY_HEADINGS = ("Metric", "New data", "The run's own", "Change")
DRIFT_HEADINGS = ("Column", "Verdict", "Distance", "Moved most")
DRIFT_MEANING = (
    "The distance is the largest gap in the share of units: at one category, up to one value, or missing. “Drifted” "
    f"is beyond both sides' noise and sampling error, with a {FALSE_ALARMS:.0%} chance at most of any false alarm. "
    f"“Steady” is surely under {SMALL:.0%}, and “unclear” is neither."
)
_URGENCY = ("drifted", "unclear", "steady")


class DriftLine(NamedTuple):
    """One row of the drift table: a column, the names of its levels, and its drift."""

    name: str
    levels: list[str]
    drift: Drift

    @property
    def cells(self) -> list[str]:
        drift = self.drift
        moves = (f"{self.levels[at]}: {drift.before[at]:.0%} to {drift.after[at]:.0%}" for at in drift.moved)
        return [self.name, drift.verdict, percent(drift.distance), "; ".join(moves)]


def guarantee(found: EvaluationFigures) -> str:
    label = found.label
    return (
        f"All figures on the new data carry noise, and together are covered by ε = {found.epsilon:g}, "
        f"δ = {found.delta:g}, for {who(found.unit)}, charged to {found.paid_from}. The model and the run's "
        f"own figures have a separate ε = {label.epsilon:g}, δ = {label.delta:g}. Someone in both tables bears both."
    )


def headline(found: EvaluationFigures) -> str:
    count = len(found.drifted)
    drift = f"{count} of {len(found.drift)} columns drifted" if count else "No column drifted beyond the noise"
    if found.score_drift and found.score_drift.verdict == "drifted":
        drift += ", and so did the scores" if count else ", but the scores did"
    if not found.estimates and found.estimates.absent:
        return f"{drift}. Noise swamped the figures of quality."
    if not found.estimates:
        return f"{drift}. Quality wasn't measured, since that needs the target."
    if not found.changes:
        return f"{drift}. The run has no figures of its own to compare these with."
    verdicts = {change.verdict for change in found.changes.values()}
    quality = next((f"is {word} than" for word in ("worse", "better") if word in verdicts), "is within noise of")
    return f"{drift}. Quality {quality} the run's own."


def notes(found: EvaluationFigures) -> list[str]:
    flattery = "People who trained the model make it look better than it is, so evaluate on others."
    return [*metric_notes(found.estimates, found.schema), *([flattery] if found.estimates else []), *found.notes]


def quality_rows(found: EvaluationFigures) -> list[list[str]]:
    changes = found.changes

    def shown(metrics: dict) -> dict[str, tuple[str, str]]:
        lines = zip(metrics, metric_lines(metrics, found.schema), strict=True)
        return {key: (line.name, f"{line.value} ({line.interval})") for key, line in lines}

    own = shown(found.own)
    return [
        [name, figure, *((own[key][1], changes[key].verdict) if key in changes else ("", ""))]
        for key, (name, figure) in shown(found.estimates).items()
    ]


def calibration(found: EvaluationFigures) -> str | None:
    if (gap := found.calibration_gap) is None:
        return None
    verdict = "too high" if gap.low > 0 else "too low" if gap.high < 0 else "right on average, as far as noise shows"
    if "observed_rate" not in found.estimates:
        value, low, high = map(number, (gap.value, gap.low, gap.high))
        return f"The predictions are {verdict}: their mean less the observed mean is {value} ({low} to {high})."
    return (
        f"The probabilities are {verdict}: the mean prediction less the observed rate is {100 * gap.value:+.1f} "
        f"points ({100 * gap.low:+.1f} to {100 * gap.high:+.1f})."
    )


def level_names(found: EvaluationFigures, column: str | None) -> list[str]:
    """The names of a column's levels, or with None those of the scores' bins."""
    if column is not None:
        return explanation.level_names(Term(found.schema.column(column)))
    assert found.label.score_histogram is not None
    edges = [0, *expit(found.label.score_histogram.cuts), 1]
    return [f"{low:.3g}–{high:.3g}" for low, high in itertools.pairwise(edges)]


def drift_lines(found: EvaluationFigures) -> list[DriftLine]:
    """The scores, and then the columns with the most pressing first."""
    assert found.schema.task is not None
    lines = [
        DriftLine(f"{name} (target)" if name == found.schema.task.target else name, level_names(found, name), drift)
        for name, drift in found.drift.items()
    ]
    lines.sort(key=lambda line: (_URGENCY.index(line.drift.verdict), -line.drift.distance.value))
    scores = [DriftLine("(the scores)", level_names(found, None), found.score_drift)] if found.score_drift else []
    return scores + lines


def terminal_lines(found: EvaluationFigures) -> list[str]:
    lines = [headline(found), ""]
    if found.estimates:
        lines += [*aligned([QUALITY_HEADINGS, *quality_rows(found)]), *filter(None, [calibration(found)]), ""]
    lines += aligned([DRIFT_HEADINGS, *(line.cells for line in drift_lines(found))])
    return [*lines, DRIFT_MEANING, "", guarantee(found), *notes(found)]
