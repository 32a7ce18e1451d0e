"""One party's steps through a training run. Both parties, real or simulated, run this same code."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from hushfit.multiparty.openings import UNRECORDED, Openings
from hushfit.multiparty.psi import intersect
from hushfit.multiparty.sharing import Party, Shared
from hushfit.net.channel import Channel
from hushfit.privacy.filter import PrivacyFilter
from hushfit.privacy.plan import DpSgdPlan
from hushfit.privacy.randomness import poisson_sample
from hushfit.runs.log import RunLog
from hushfit.system.wire import Array, Message, decode
from hushfit.system.wire import encode as to_bytes
from hushfit.table_model.cells import encode, outcomes_of
from hushfit.table_model.encoding import Floats, terms_of
from hushfit.table_model.estimates import NoisyFigure
from hushfit.table_model.fit.metrics import measure
from hushfit.table_model.model import TableModel, class_shares
from hushfit.table_model.quality import Metrics
from hushfit.table_model.queries.backend import SplitView
from hushfit.table_model.queries.split import Split
from hushfit.table_model.schema import Schema
from hushfit.table_model.score_histogram import ScoreHistogram
from hushfit.vertical.job import VerticalJob
from hushfit.vertical.opening import Half, OpenedAnswers, opened, swap_numbers
from hushfit.vertical.profile import Schemas, profile_jointly
from hushfit.vertical.regression.descent import LEAD, OwnRows, Recipe, descend, shared_scores, shared_targets, steps_for
from hushfit.vertical.regression.features import INTERCEPT, Features, features_for
from hushfit.vertical.regression.metrics import HeldOut
from hushfit.vertical.terms import VerticalTerms

_HELD_OUT_PEOPLE = 3000
_HELD_OUT_RANGE = (0.1, 0.2)


class _Tables(Message):
    """A party's features. Another process's eigenvectors may have other signs, so a run keeps its first."""

    tables: list[Array]


@dataclass(frozen=True)
class Meeting:
    """A party's job once the IDs are matched.

    `places` are this party's rows of the people whom both hold, in the common order.
    """

    channel: Channel
    job: VerticalJob
    terms: VerticalTerms
    places: np.ndarray


@dataclass(frozen=True)
class VerticalOutcome:
    """One party's result of training.

    `rows` and `noise` are this party's secrets, and `noise` is None if an earlier attempt drew it. A model that stays
    shared has no `model` and no `metrics`.
    """

    terms: VerticalTerms
    schemas: Schemas
    features: Features
    widths: tuple[int, int]
    recipe: Recipe
    plan: DpSgdPlan
    weights: Shared
    rows: OwnRows = field(repr=False)
    noise: Floats | None = field(repr=False)
    model: TableModel | None = None
    metrics: Metrics[NoisyFigure] = field(default_factory=Metrics)
    histogram: ScoreHistogram | None = None


def meet(channel: Channel, job: VerticalJob, terms: VerticalTerms, log: RunLog) -> np.ndarray:
    """The places of the shared people in this party's table, in the common order.

    Nothing is charged yet, and no refusal depends on a value.
    """
    with log.progress("Finding the people in both tables"):
        indices = intersect(channel, job.is_lead, job.keys, job.options.max_partner_ids)
    terms.check_people(len(indices))
    return np.asarray(indices)


def fit(
    meeting: Meeting,
    party: Callable[[], Party],
    paid: PrivacyFilter,
    log: RunLog,
    openings: Openings = UNRECORDED,
    noisy: bool = True,
) -> VerticalOutcome:
    """Profiles, trains and measures, once both parties have paid. `party` is called only for work that is left to do.

    Privacy claim, if `noisy`: the partner's view costs the terms' allowance for replacing one person's values here,
    and the model, schema, plan and metrics cost the same for adding or removing a person. Everyone pays for the
    profile, and then, by a coin of their own, for either training or the metrics. The number of shared people shapes
    the messages and nothing that is released. All that the partner is shown goes through `openings`, so the same holds
    for all attempts together.
    """
    channel, job = meeting.channel, meeting.job
    terms = decode(openings.settle("terms", lambda: to_bytes(meeting.terms)), VerticalTerms)
    shared = replace(job.table, cells=job.table.cells[meeting.places])
    cells = shared.cells
    number = int(not job.is_lead)
    allowance = paid.take_all(terms.allowance)
    with log.progress("Profiling the columns"):
        schemas = profile_jointly(channel, job, shared, terms, allowance, openings)
    rest = allowance.share((1 - schemas.share) * (1 - 1e-9))
    count = schemas.joint.count or 1

    held_share = 0 if terms.lead.keep_shared else float(np.clip(_HELD_OUT_PEOPLE / count, *_HELD_OUT_RANGE))
    held = _held_out(meeting, held_share, openings)
    both = features_for(schemas.lead, schemas.other, count, rest.mu)
    kept = openings.keep("features", lambda: to_bytes(_Tables(tables=both[number].tables)))
    features = replace(both[number], tables=decode(kept, _Tables).tables)
    widths = (both[0].width, both[1].width)
    schema = schemas.lead if job.is_lead else schemas.other
    targets = outcomes_of(cells, schema).targets[:, 0] if job.is_lead else None
    rows = OwnRows(features.of(encode(cells, schema)), features.bound, targets)

    recipe = _recipe(schemas.joint, count * (1 - held_share), rest.mu if noisy else math.inf)
    plan = DpSgdPlan(rest, recipe.divisor, 1, recipe.steps)
    training = rows[~held]
    multiplier = plan.noise_multiplier if noisy else 0.0
    noise = None

    def trained() -> bytes:
        nonlocal noise
        with log.progress("Training", recipe.steps) as on_step:
            weights, noise = descend(party(), training, widths, recipe, multiplier, on_step)
        return to_bytes(Half.of(weights))

    # Weights that stay shared are settled too, since scoring opens what follows from them.
    half = decode(openings.settle("weights", trained), Half)
    weights = Shared(half.words, number, half.bits)
    outcome = VerticalOutcome(terms, schemas, features, widths, recipe, plan, weights, training, noise)
    if terms.lead.keep_shared:
        return outcome

    def held_out() -> HeldOut:
        scores = shared_scores(party(), rows[held], widths, weights, recipe.offset)
        return HeldOut(party(), scores, *shared_targets(party(), rows[held], recipe))

    model = _opened(channel, outcome, openings)
    backend = OpenedAnswers(channel, openings, held_out)
    quality = measure(model, SplitView(backend, Split(name="held out", share=held_share), count * held_share), rest)
    return replace(outcome, model=model, metrics=quality.metrics, histogram=quality.histogram)


def _additive_model(schema: Schema, bias: float, effects: Floats) -> TableModel:
    tensors = [[bias], effects[:, None], np.zeros(0), np.zeros((len(effects), 0)), np.zeros((0, 1))]
    level, by_level, factor_bias, factors, mix = (np.asarray(tensor, np.float32) for tensor in tensors)
    return TableModel(schema, level, by_level, factor_bias, factors, mix)


def _held_out(meeting: Meeting, share: float, openings: Openings) -> np.ndarray:
    """An independent coin for each person, which the two parties know and nobody else.

    A second toss could send one person to both training and the metrics, so the run keeps its first.
    """
    people = len(meeting.places)
    if not share:
        return np.zeros(people, bool)
    if meeting.job.is_lead:
        tossed = openings.keep("coins", lambda: np.isin(np.arange(people), poisson_sample(people, share)).tobytes())
        held = np.frombuffer(tossed, bool)
        swap_numbers(meeting.channel, held, 0)
    else:
        held = swap_numbers(meeting.channel, np.zeros(0), people) > 0
        openings.pin("held-out people", held.tobytes())
    return held


def _recipe(schema: Schema, divisor: float, mu: float) -> Recipe:
    is_logistic = schema.task is not None and schema.task.kind == "binary"
    offset = float(np.diff(np.log(class_shares(schema)))[0]) if is_logistic else 0
    return Recipe(is_logistic, offset, divisor, steps_for(divisor * mu))


def _opened(channel: Channel, outcome: VerticalOutcome, openings: Openings) -> TableModel:
    """The model, opened to both parties.

    Each party turns its own weights into effects: another machine's eigenvectors may have other signs.
    """
    schemas = outcome.schemas
    number = outcome.weights.number
    weights = opened(channel, openings, "weights", Half.of(outcome.weights))
    own = outcome.features.effects(np.split(weights, outcome.widths[:1])[number])
    levels = sum(len(term.shares) for term in terms_of(schemas.joint))
    theirs = swap_numbers(channel, own, levels - len(own))
    openings.pin("effects", theirs.tobytes())
    effects = np.concatenate([own, theirs] if number == LEAD else [theirs, own])
    return _additive_model(schemas.joint, outcome.recipe.offset + INTERCEPT * weights[0], effects)
