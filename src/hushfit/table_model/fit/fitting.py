"""Training, calibrating and measuring the table model, once its schema is complete."""

from collections.abc import Callable
from dataclasses import dataclass

from hushfit.privacy.filter import PrivacyFilter
from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.plan import DpSgdPlan
from hushfit.table_model.estimates import NoisyFigure
from hushfit.table_model.fit.calibration import PURPOSE, calibrate, calibration_share
from hushfit.table_model.fit.groups import groups_for
from hushfit.table_model.fit.learner import Ration, learn
from hushfit.table_model.fit.metrics import measure
from hushfit.table_model.fit.noise import replayed_noise
from hushfit.table_model.model import TableModel
from hushfit.table_model.quality import Metrics
from hushfit.table_model.queries.backend import SplitView, TrainingBackend
from hushfit.table_model.queries.split import Split
from hushfit.table_model.schema import Schema
from hushfit.table_model.score_histogram import ScoreHistogram
from hushfit.table_model.warm.record import StartRecord, TermRecord
from hushfit.table_model.warm.start import Earlier, evidence_of, first_terms, rescaled, weighed


@dataclass(frozen=True)
class Fit:
    """A trained model with its noisy quality, all covered by the charge. The shares are of the cost given to `fit`."""

    model: TableModel
    metrics: Metrics[NoisyFigure]
    histogram: ScoreHistogram | None
    plan: DpSgdPlan
    clip: float
    training_shares: dict[str, float]
    held_out_shares: dict[str, float]
    training: Split
    held_out: Split
    terms: tuple[TermRecord, ...]
    start: StartRecord | None = None
    groups: int = 1


def fit(
    schema: Schema,
    backend: TrainingBackend,
    share: float,
    cost: PrivacyCost,
    on_step: Callable[[int], None],
    earlier: Earlier | None = None,
    ration: Ration | None = None,
) -> Fit:
    """Trains the model on one split of the units, calibrates it, and measures it on the other.

    `share` is a unit's chance of being held out. `on_step` is called with the number of steps in all. `earlier` must be
    released or public: it is used as a constant.

    Privacy claim: it costs `cost`, although the training units and the held-out ones each spend all of it. Each unit is
    in one split only, by a coin of its own that ignores the other units, and each split sees the other only through
    noisy results.
    """
    assert schema.count is not None and schema.task is not None
    training = SplitView(backend, Split(name="training", share=share), schema.count * (1 - share))
    held_out = SplitView(backend, Split(name="held out", share=share), schema.count * share)
    training_filter = PrivacyFilter(cost)
    held_out_filter = PrivacyFilter(cost)

    groups = groups_for(schema, training.count, cost) if backend.has_groups else 1
    signal = training.count / groups * cost.mu / backend.spread
    for_calibration = training_filter.take(calibration_share(schema, signal), PURPOSE)
    start = earlier.on(schema) if earlier else None
    learned = learn(
        schema, training, training_filter, on_step, start, groups=groups, spread=backend.spread, ration=ration
    )
    trained = learned.model
    noises = replayed_noise(trained, learned.stages, learned.units)
    evidence = evidence_of(learned.units, training.count * learned.plan.cost.mu / learned.turns.dilution)
    if earlier and start:
        trained, terms = weighed(earlier, start, trained, noises, evidence)
    else:
        terms = first_terms(trained, noises, evidence)

    model, slope = calibrate(trained, learned.turns.probed, for_calibration, cost.mu)
    terms = rescaled(terms, slope)
    record = earlier.record.model_copy(update={"terms": terms}) if earlier else None
    quality = measure(model, held_out, held_out_filter.take_rest("metrics"))
    shares = training_filter.taken, held_out_filter.taken
    return Fit(
        model,
        quality.metrics,
        quality.histogram,
        learned.plan,
        1.0,
        *shares,
        training.split,
        held_out.split,
        terms,
        record,
        learned.turns.groups,
    )
