import contextlib
import math

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from hushfit.multiparty.bfv import products
from hushfit.multiparty.openings import UNRECORDED
from hushfit.multiparty.sharing import Shared, correlations, oblivious, run_locally, supply
from hushfit.multiparty.sharing.ring import from_ring
from hushfit.privacy.gdp import PrivacyCost
from hushfit.table_model.queries.metrics import Figures, OutcomesByScore, Survey
from hushfit.table_model.queries.split import Split
from hushfit.table_model.schema import Column, Schema, Task
from hushfit.vertical.opening import OpenedAnswers
from hushfit.vertical.regression.descent import (
    Gradients,
    OwnRows,
    Recipe,
    descend,
    descend_in_plaintext,
    shared_targets,
)
from hushfit.vertical.regression.features import bounded
from hushfit.vertical.regression.metrics import HeldOut
from hushfit.vertical.regression.noise import with_noise

from support.sources import SOURCES, Both

WIDTHS, BOUNDS = (3, 4), (0.6, 0.8)


def people(count, is_logistic, seed=0):
    generator = np.random.default_rng(seed)
    rows = generator.normal(0, 0.4, (count, sum(WIDTHS)))
    targets = rows @ np.linspace(-2, 2, sum(WIDTHS)) + generator.normal(0, 0.5, count)
    targets = (targets > 0).astype(float) if is_logistic else targets
    targets[1::10] = np.nan
    return rows, targets


def sides(rows, targets):
    return OwnRows(rows[:, :3], BOUNDS[0], targets), OwnRows(rows[:, 3:], BOUNDS[1], None)


@pytest.fixture(scope="module", params=SOURCES)
def both(request):
    with contextlib.closing(Both(request.param)) as runner:
        yield runner


class SameMasks:
    def words(self, count):
        return np.random.default_rng(count).integers(0, 2**64, count, np.uint64)


def added(one, other):
    return from_ring(one.words + other.words, one.bits)


@pytest.mark.parametrize(("is_logistic", "tolerance"), [(True, 0.15), (False, 1e-3)])
def test_descent_on_shares_equals_plaintext_with_the_same_noise(both, is_logistic, tolerance):
    own, recipe = sides(*people(2000, is_logistic)), Recipe(is_logistic, 0.1, 1900, 10)
    (one, noise), (other, more) = both(lambda party: descend(party, own[party.number], WIDTHS, recipe, 30, lambda: 0))
    weights = added(one, other)
    assert np.abs(weights - descend_in_plaintext(*own, recipe, noise + more)).max() < tolerance
    assert np.corrcoef(descend_in_plaintext(*own, recipe, 0 * noise), np.linspace(-2, 2, 7))[0, 1] > 0.9


@pytest.mark.parametrize("is_logistic", [True, False])
def test_each_party_adds_the_full_noise_in_descent(both, is_logistic):
    own = (OwnRows(np.ones((5, 400)), 0.6, np.ones(5)), OwnRows(np.ones((5, 400)), 0.8, None))
    recipe = Recipe(is_logistic, 0, 5, 10)
    for _, noise in both(lambda party: descend(party, own[party.number], (400, 400), recipe, 7, lambda: 0)):
        assert noise.std() == pytest.approx(7 * (2 if is_logistic else 4), rel=0.05)


@pytest.mark.parametrize("is_logistic", [True, False])
def test_an_extreme_replacement_moves_a_sum_by_at_most_the_sensitivity(both, is_logistic, monkeypatch):
    # With the same masks, every other person's rounding must come out the same.
    stream = correlations.MaskStream
    monkeypatch.setattr("hushfit.multiparty.sharing.dealer.MaskStream", lambda seed: stream(bytes(len(seed))))
    monkeypatch.setattr(supply, "MaskStream", lambda seed: stream(bytes(len(seed))))
    monkeypatch.setattr(oblivious, "MaskStream", lambda seed: stream(bytes(len(seed))))
    monkeypatch.setattr(products, "Keystream", SameMasks)
    recipe, weights = Recipe(is_logistic, 0, 500, 1), np.array([256, -256, 256, 0.3, -0.2, 0.1, 0.7]) / 100

    def total(row, target):
        rows, targets = people(500, is_logistic)
        rows[0], targets[0] = row, target
        own = sides(rows, targets)

        def program(party):
            return Gradients(party, own[party.number], WIDTHS, recipe).total(party.constant(weights))

        one, other = run_locally(program, program, dealer=both.has_dealer)
        return (one.words + other.words).view(np.int64).astype(object), one.bits

    huge = np.sign(weights) * 1e30
    (high, bits), (low, _) = total(huge, -1e300), total(-huge, 1e300)
    opposed, _ = total(huge * [1, -1, -1, 1, 1, 1, 1], 1e300)
    (without, _), (also_without, _) = total(huge, np.nan), total(np.full(7, np.inf), np.nan)
    assert list(without) == list(also_without)
    limit = int(recipe.sensitivity * 2**bits) ** 2
    for one in (high, low, opposed):
        assert 0.99 * limit / 4 < sum((one - without) ** 2) <= limit // 4
        assert all(sum((one - other) ** 2) <= limit for other in (high, low, opposed))


@pytest.mark.parametrize("is_logistic", [True, False])
def test_a_gradient_is_right_for_the_largest_scores_and_outlying_targets(both, is_logistic):
    rows, targets = people(300, is_logistic)
    rows *= np.logspace(-1, 2, 300)[:, None]
    targets[::7] *= 1e6
    own, recipe = sides(rows, targets), Recipe(is_logistic, 0.3, 300, 1)
    weights = 256 * np.sign(np.linspace(-2, 3, 7))
    found = added(*both(lambda p: Gradients(p, own[p.number], WIDTHS, recipe).total(p.constant(weights))))
    scores = np.hstack([side.for_scores for side in own]) @ weights + 0.3
    assert np.abs(scores).max() > 10_000
    residuals = np.clip((expit(scores) if is_logistic else scores) - recipe.within_range(targets), -2, 2)
    due = (residuals * ~np.isnan(targets)) @ np.hstack([side.for_gradients for side in own])
    np.testing.assert_allclose(found, due, rtol=0, atol=0.15 if is_logistic else 1e-3)


def test_bounded_rows_are_within_the_bound_as_integers():
    rows = np.random.default_rng(1).normal(size=(2000, 50)) * np.logspace(-3, 30, 2000)[:, None]
    words = bounded(rows, 0.75, 20) * 2**20
    assert np.array_equal(words, np.rint(words))
    assert 0.9999 * (3 << 18) ** 2 < (words.astype(np.int64) ** 2).sum(axis=1).max() <= (3 << 18) ** 2


def test_noise_on_a_share_is_gaussian_and_hides_the_low_bits():
    share = Shared(np.random.default_rng(2).integers(0, 2**64, 40_000, np.uint64), 0, 40)
    noisy = with_noise(share, 30)
    noise = from_ring(noisy.words - share.words, 40)
    assert stats.kstest(noise, stats.norm(0, 30).cdf).pvalue > 1e-6
    assert stats.kstest(noise, stats.norm(0, 30 / math.sqrt(2)).cdf).pvalue < 1e-12
    assert not (noisy.words % (1 << 35)).any()


def question(kind, is_logistic, **fields):
    target = (
        Column(name="y", categories=("a", "b"), shares=(0.5, 0.5, 0, 0))
        if is_logistic
        else Column(name="y", bins=(-1, 1), shares=(0.5, 0.5, 0))
    )
    schema = Schema(columns=(target,), task=Task(target="y", classes=target.categories))
    return kind(described=schema, weights={}, side=Split(name="held out", share=0.1), **fields)


def held_out(party, scores, targets, is_logistic):
    own = OwnRows(np.zeros((len(scores), 0)), 0, targets)
    shared = shared_targets(party, own, Recipe(is_logistic, 0, 1, 1))
    return HeldOut(party, party.input(1, scores, scores.shape), *shared)


@pytest.mark.parametrize(
    ("is_logistic", "kind", "fields"),
    [
        (True, Figures, {}),
        (False, Figures, {"target_cap": 3, "error_cap": 2}),
        (True, Survey, {"cuts": (-1, 0, 1)}),
        (False, Survey, {"cuts": ()}),
        (True, OutcomesByScore, {"cuts": (-1, 0, 1)}),
    ],
)
def test_a_replacement_moves_the_metrics_by_at_most_their_sensitivity(both, is_logistic, kind, fields):
    asked = question(kind, is_logistic, **fields)

    def answer(score, target):
        scores, targets = np.array([score]), np.array([target])
        (one, sensitivity, scales), (other, *_) = both(lambda p: held_out(p, scores, targets, is_logistic).exact(asked))
        return added(one, other) * scales, sensitivity

    found = [answer(*person) for person in [(1e6, -1e300), (-1e6, 1e300), (0.0, 0.0), (1e6, np.nan)]]
    largest = max(np.linalg.norm(one - other) for one, _ in found for other, _ in found)
    assert 0.85 * found[0][1] < largest <= found[0][1] * (1 + 1e-12)


def test_metrics_carry_both_parties_full_noise(both):
    asked, scores = question(Survey, True, cuts=()).model_copy(update={"cuts": range(1, 1000)}), np.zeros(1)
    noisy, _ = both(
        lambda party: OpenedAnswers(party.peer, UNRECORDED, lambda: held_out(party, scores, scores, True)).ask(
            asked, PrivacyCost(0.01, 1e-9)
        )
    )
    assert noisy.values.std() == pytest.approx(20, rel=0.13)
    assert noisy.deviation == pytest.approx(20)


@pytest.mark.parametrize("watcher", [0, 1])
def test_what_a_party_receives_with_a_dealer_is_uniform_whatever_the_other_holds(watcher):
    def view(value):
        rows, targets = people(400, True)
        if watcher == 0:
            rows[:, 3:] = value
        else:
            rows[:, :3], targets[:] = value, value
        own, heard = sides(rows, targets), []

        def play(party):
            if party.number == watcher:
                exchange = party.peer.exchange
                party.peer.exchange = lambda *sent: heard.append(exchange(*sent)) or heard[-1]
            descend(party, own[party.number], WIDTHS, Recipe(True, 0, 400, 3), 5, lambda: 0)

        run_locally(play, play)
        return [message[:-4] for message in heard]  # The last four bytes name the step.

    zeros, ones = view(0), view(1)
    assert list(map(len, zeros)) == list(map(len, ones))
    for message in zeros + ones:
        bits = np.unpackbits(np.frombuffer(message, np.uint8))
        assert abs(bits.mean() - 0.5) < 3 / math.sqrt(len(bits))
    for messages in (zeros, ones):
        assert stats.chisquare(np.bincount(np.frombuffer(b"".join(messages), np.uint8))).pvalue > 1e-7


@pytest.mark.parametrize("is_logistic", [True, False])
def test_with_no_dealer_the_sizes_of_messages_depend_on_no_value(is_logistic):
    def sizes(value, target):
        own = sides(np.full((300, sum(WIDTHS)), value), np.full(300, target))

        def play(party):
            heard, exchange = [], party.peer.exchange
            party.peer.exchange = lambda *sent: heard.append(exchange(*sent)) or heard[-1]
            descend(party, own[party.number], WIDTHS, Recipe(is_logistic, 0, 300, 2), 5, lambda: 0)
            return list(map(len, heard))

        return run_locally(play, play, dealer=False)

    assert sizes(0.0, np.nan) == sizes(1e9, 1.0)
