"""The metrics of a target that is a number, which need caps.

Noise must hide any one row, so large numbers are capped. A figure keeps its plain name only where its cap lies well
past all that the noisy facts show. Its interval then allows for the few rows that could still be beyond.
"""

import math

import numpy as np

from hushfit.privacy.filter import PrivacyFilter
from hushfit.privacy.gdp import PrivacyCost
from hushfit.table_model.encoding import Floats
from hushfit.table_model.estimates import DRAWS, NoisyFigure, estimate, ratio
from hushfit.table_model.fit import ranking
from hushfit.table_model.fit.gauge import Means, Sums
from hushfit.table_model.fit.survey import Surveyed, cuts_at
from hushfit.table_model.quality import CAPPED, NAMES, Caps
from hushfit.table_model.queries.quality_sums import EXPOSURE_SCALE
from hushfit.table_model.schema import Schema, Task

# The rows that may lie past a cap, as a share of the doubt in a count of rows.
_UNSEEN = 0.6
# In spreads. However small the usual error, a few rows may be predicted no better than by guessing.
_GROSS_ERROR = 1.5
_LOPSIDED = 1.7  # A skewness.
_THIN_TAIL = 0.0025  # A share of the rows.
_MOST_FLATTERY = 0.15  # What its caps may add to a capped R².
_LEAST_CAP = 3  # In mean outcomes.
_SLIGHT_LOSS = 0.05  # A share of a mean, which a cap may always take off.
PURPOSE = "metrics"

Found = dict[str, NoisyFigure | None]


def of_regression(seen: Surveyed, privacy_filter: PrivacyFilter, given: Caps) -> tuple[Found, Caps]:
    """The figures of an ordinary number, and their caps. It spends what is left in `privacy_filter`."""
    gauge = seen.gauge
    task = gauge.model.task
    cost = privacy_filter.take_rest(PURPOSE)
    noise = gauge.noise_at(cost)
    unseen = _UNSEEN * noise
    errors = seen.sizes["error"]
    levels, shares = _levels(gauge.model.schema)
    wanted_target = max(1.15 * np.abs(levels).max(), 2)
    # An error seldom passes the furthest target, unless the look shows errors of about that size.
    wanted_error = max(min(errors.reach(unseen), max(wanted_target, errors.reach(math.inf))), _GROSS_ERROR)
    # Noise grows with the square of a cap. Past this one, it would be a fifth of the target's variance.
    afforded = max(math.sqrt(0.2 * seen.rows / noise), 2)
    overshoot = np.abs(gauge.model.expectations(seen.made_up)).max()
    target_cap = max(wanted_target, min(1.3 * overshoot, 1.5 * wanted_target, afforded))
    error_cap = wanted_error
    if max(wanted_target, wanted_error) > afforded:
        target_cap = min(wanted_target, max(0.6 * afforded, 2))
        error_cap = min(wanted_error, target_cap)
    caps = Caps(
        target=given.target or _rounded_up(target_cap * task.spread),
        error=given.error or _rounded_up(error_cap * task.spread),
    )
    assert caps.target and caps.error
    target_cap = caps.target / task.spread
    error_cap = caps.error / task.spread
    sums = gauge.means(cost, target_cap=target_cap, error_cap=error_cap)

    at_cap = max(sums.totals["over"] - sums.noise["over"], unseen / 2)
    squares = np.minimum(np.abs(levels) / target_cap, 1) ** 2 + 1e-12
    means = sums.draws(
        error=errors.typical(error_cap, at_cap),
        square=errors.typical(error_cap, at_cap, power=2),
        level=0.5 + 0.5 / target_cap**2,
        level_square=np.average(squares, weights=shares * squares),
    )
    error = means["error"] * error_cap
    square = means["square"] * error_cap**2
    variance = (means["level_square"] - (2 * means["level"] - 1) ** 2) * target_cap**2

    is_plain = target_cap >= wanted_target and error_cap >= wanted_error and _is_rare(sums, "over", unseen)
    if not is_plain and variance[0] < 4 * variance.std():
        # A cap can leave a target that is mostly one value with next to no variance to explain.
        variance = np.full(len(variance), np.nan)
    # A lopsided target's last hundredth can hold most of its variance, and on few rows noise hides that much.
    if abs(shares @ levels**3) > _LOPSIDED * (shares @ levels**2) ** 1.5 and unseen > _THIN_TAIL * seen.rows:
        is_plain = False

    def figures(beyond: Floats) -> Found:
        squared = square + beyond * error_cap**2
        return {
            "r2": estimate(1 - ratio(squared, variance + beyond * error_cap**2), -math.inf, 1),
            "rmse": estimate(np.sqrt(np.maximum(squared, 0)) * task.spread),
            "mae": estimate((error + beyond * error_cap / 2) * task.spread),
        }

    capped = figures(np.zeros(DRAWS + 1))
    plain = _widened(capped, figures(_beyond(sums, "over", unseen))) if is_plain else None
    # Where errors are cut shorter than targets, even a constant would seem to explain the difference.
    cut_short = min(at_cap / sums.rows, max(means["square"][0], 0))
    if cut_short * (target_cap**2 - error_cap**2) > _MOST_FLATTERY * variance[0]:
        capped["r2"] = None
    return _named(plain, capped, given.target is not None), caps


def of_rates(seen: Surveyed, privacy_filter: PrivacyFilter, given: Caps) -> tuple[Found, Caps]:
    """The figures of a count, an amount or a survival time, and their caps. It spends what is left."""
    gauge = seen.gauge
    task = gauge.model.task
    spread = task.spread if task.family else 1
    for_means = privacy_filter.take(0.18 if task.family else 0.35, PURPOSE)
    for_ranking = privacy_filter.take_rest(PURPOSE)
    noise = gauge.noise_at(for_means)
    unseen = _UNSEEN * noise
    predictions = seen.sizes["predicted"]
    expected = predictions.total()

    # Predictions are exponentials of scores, and so have longer tails than most things.
    wanted_prediction = 1.4 * predictions.reach(unseen)
    # Where noise hid the predictions, a cap that went by that look alone would lie below nearly all of them.
    usual = gauge.model.schema.column(task.target).mean / spread if task.family else 0.5
    afforded = max(expected / noise / 3, _LEAST_CAP * usual, 1e-3)
    prediction = given.prediction or _rounded_up(min(wanted_prediction, afforded) * spread)
    events = max(expected, seen.sizes["observed"].total() if task.family else 0)
    wanted_target, target = _target_caps(seen, events / gauge.noise_at(for_ranking), unseen)
    target = given.target or target
    sums = gauge.means(for_means, target_cap=target / spread, prediction_cap=prediction / spread)
    rank, counts = _ranked(seen, for_ranking, target / spread, min(events * spread / target, seen.rows))
    means = sums.joined("observed", counts).draws(
        predicted=predictions.typical(prediction / spread, unseen),
        observed=seen.sizes["observed"].typical(target / spread, unseen) if task.family else 1,
    )

    rank_name, predicted_name, observed_name = NAMES[task.kind]
    capped = {rank_name: rank, observed_name: estimate(means["observed"] * target, most=target)}
    plain = capped
    if task.family:
        profile = gauge.model.schema.column(task.target)
        kept = np.average(np.clip(profile.bins or (), 0, target), weights=np.array(profile.shares)[:-1] + 1e-6)
        loss = max(profile.mean - kept, _sure_loss(sums, "observed_over", target))
        is_plain = target >= wanted_target and _is_rare(sums, "observed_over", unseen)
        whole = means["observed"] + _beyond(sums, "observed_over", unseen) / 2
        plain = _widened(capped, {observed_name: estimate(whole * target)}) if is_plain else {}
        capped[observed_name] = _if_comparable(capped[observed_name], loss, task)
    found = _named(plain, capped, given.target is not None)
    is_plain = prediction / spread >= wanted_prediction and _is_rare(sums, "predicted_over", unseen)
    whole = means["predicted"] + _beyond(sums, "predicted_over", unseen)
    capped = {predicted_name: estimate(means["predicted"] * prediction, most=prediction)}
    plain = _widened(capped, {predicted_name: estimate(whole * prediction)}) if is_plain else {}
    seen_loss = (expected - predictions.total(prediction / spread)) * spread / seen.rows
    loss = max(seen_loss, _sure_loss(sums, "predicted_over", prediction))
    capped[predicted_name] = _if_comparable(capped[predicted_name], loss, task)
    found |= _named(plain, capped, given.prediction is not None)
    order = NAMES[task.kind]
    caps = Caps(
        target=target if CAPPED + observed_name in found else None,
        prediction=prediction if found.get(CAPPED + predicted_name) else None,
    )
    return dict(sorted(found.items(), key=lambda item: order.index(item[0].removeprefix(CAPPED)))), caps


def _target_caps(seen: Surveyed, signal: float, unseen: float) -> tuple[float, float]:
    """The cap that a count or an amount would need to leave it whole, and the one to use, both in its own units.

    `signal` is the expected total, in spreads, over the doubt in a count of rows.
    """
    schema = seen.gauge.model.schema
    task = seen.gauge.model.task
    if not task.family:
        return 1, 1
    highest = max(schema.column(task.target).bins or ())
    reach = seen.sizes["observed"].reach(unseen) * task.spread
    if task.family == "count":
        wanted: float = max(math.floor(min(reach, 1e12)), math.ceil(highest), 1)
        return wanted, wanted if wanted <= signal * task.spread / 5 else math.ceil(signal * task.spread / 15 + 1e-9)
    wanted = max(reach, 1.25 * highest, 4 * task.spread)
    return wanted, _rounded_up(wanted if wanted <= signal * task.spread / 8 else max(signal / 25, 0.25) * task.spread)


def _ranked(seen: Surveyed, cost: PrivacyCost, target_cap: float, events: float) -> tuple[NoisyFigure | None, Sums]:
    """The Gini coefficient or the concordance, and the counts that it comes from."""
    gauge = seen.gauge
    schema = gauge.model.schema
    rates = gauge.model.expectations(seen.scores)
    bins = int(np.clip(math.sqrt(events * cost.mu / gauge.most_rows) / 1.5, 3, 16 if gauge.model.task.family else 10))
    cuts = cuts_at(seen.scores, ranking.even_levels(np.sqrt(rates), bins))
    if gauge.model.task.family:
        counts = gauge.by_score(cost, cuts, target_cap=target_cap)
        exposure = np.clip(counts.totals[: len(cuts) + 1].sum() / seen.rows, 0, EXPOSURE_SCALE)
        sizes = [min(2 * exposure, EXPOSURE_SCALE), seen.sizes["observed"].typical(target_cap, gauge.noise_at(cost))]
        draws = seen.draws(counts, np.repeat(sizes, len(cuts) + 1))
        return estimate(2 * ranking.area(draws, cuts, seen.scores, np.ones(len(rates)), rates) - 1, -1, 1), counts
    times = ranking.event_times(schema, int(np.clip(bins * 0.7, 2, 6)))
    counts = gauge.by_score(cost, cuts, times=tuple(times))
    return estimate(ranking.concordance(seen.draws(counts), cuts, times, seen.scores, schema), 0, 1), counts


def _levels(schema: Schema) -> tuple[Floats, Floats]:
    """The bins of a regression's target, in spreads from its centre, and their shares."""
    assert schema.task is not None
    column = schema.column(schema.task.target)
    return (np.array(column.bins) - schema.task.centre) / schema.task.spread, np.array(column.shares)[:-1] + 1e-6


def _is_rare(sums: Means, name: str, unseen: float) -> bool:
    return sums.totals[name] < unseen + 3.3 * sums.noise[name]


def _beyond(sums: Means, name: str, unseen: float) -> Floats:
    """Draws of the share of rows past a cap: up to about `unseen` rows, or more if their noisy count hints at it."""
    rows = unseen / 2 + max(sums.totals[name] - sums.noise[name], 0)
    return np.random.default_rng(2).gamma(0.7, rows / 0.7, DRAWS + 1) / sums.rows


def _sure_loss(sums: Means, name: str, cap: float) -> float:
    """Roughly what `cap` takes off a mean, by the rows that clearly pass it."""
    return max(sums.totals[name] - 2 * sums.noise[name], 0) / sums.rows * cap / 2


def _if_comparable(mean: NoisyFigure | None, loss: float, task: Task) -> NoisyFigure | None:
    """A capped mean, unless it is a count's and the `loss` to its cap would show beside its interval.

    Readers hold the predicted mean against the observed one. Not even the same cap takes as much off both, since
    outcomes scatter more than predictions, so a cap that bites would pass for a fault of the model. An amount's cap
    nearly always bites, and its capped mean is then all that can be said of it.
    """
    if task.kind != "count":
        return mean
    return mean if mean and loss <= max(_SLIGHT_LOSS * mean.value, (mean.high - mean.value) / 2) else None


def _widened(capped: Found, whole: Found) -> Found:
    """The capped figures, with intervals that also hold those in `whole`, which allow for rows past the caps."""
    found = dict(capped)
    for name, other in whole.items():
        own = capped[name]
        found[name] = own and other and NoisyFigure(own.value, min(own.low, other.low), max(own.high, other.high))
    return found


def _named(plain: Found | None, capped: Found, is_compared: bool) -> Found:
    """The plain figures if there are any, and the capped ones otherwise or if they are to be compared with others."""
    return (plain or {}) | {CAPPED + name: each for name, each in capped.items() if is_compared or not plain}


def _rounded_up(cap: float) -> float:
    """A cap with two significant digits, so that it can be quoted exactly."""
    step = 10.0 ** (math.floor(math.log10(cap)) - 1)
    return float(f"{math.ceil(cap / step) * step:.3g}")
