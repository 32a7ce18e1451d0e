import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from nacl import bindings as sodium
from scipy import stats

from hushfit.errors import PeerError, ProtocolError
from hushfit.multiparty.openings import UNRECORDED
from hushfit.multiparty.psi.messages import TAG
from hushfit.multiparty.summing import elgamal, protocol
from hushfit.multiparty.summing.elgamal import EncryptedSum, SecretKey
from hushfit.multiparty.summing.figures import answer_of
from hushfit.multiparty.summing.plan import STEPS, Grid, Plan
from hushfit.net.channel import pair
from hushfit.privacy.dummies import dummy_counts, mean_dummies
from hushfit.privacy.gdp import PrivacyCost, gaussian_delta, mu_for
from hushfit.privacy.mechanisms import noisy_counts
from hushfit.privacy.scales import count_scale
from hushfit.system.wire import decode, encode, parse

PLAN = Plan.of(PrivacyCost(4.0, 1e-3))
HOLDERS = [f"p{number}" for number in range(40)]
COUNTERS = [f"p{number}" for number in range(25, 55)]
LEVELS = np.arange(40) * 200 - STEPS
TOTAL = int(LEVELS[25:].sum())


class Tap:
    """A channel that keeps what it receives, and may change it first."""

    def __init__(self, channel, change=None):
        self.channel, self.change, self.received = channel, change, []

    def send(self, message):
        self.channel.send(message)

    def receive(self, most):
        return self._kept(self.channel.receive(most))

    def exchange(self, message, most):
        return self._kept(self.channel.exchange(message, most))

    def _kept(self, message):
        self.received.append(self.change(len(self.received), message) if self.change else message)
        return self.received[-1]


def run(to_holder=None, to_counter=None, holders=HOLDERS, counters=COUNTERS, levels=LEVELS):
    """The futures of both results, and what each side received."""
    taps = [Tap(end, change) for end, change in zip(pair(20), (to_holder, to_counter), strict=True)]

    def play(tap, role, ids, *more):
        with tap.channel:
            return role(protocol.Side(tap, UNRECORDED, PLAN, ids), *more)

    with ThreadPoolExecutor(2) as pool:
        held = pool.submit(play, taps[0], protocol.hold, holders, lambda: levels)
        counted = pool.submit(play, taps[1], protocol.count, counters)
    return held, counted, taps[0].received, taps[1].received


@pytest.fixture
def known_noise(monkeypatch):
    """The holder adds 3 matching dummies more than the mean, and 4 others. Each side adds 1,000 to the total."""
    dummies = {True: (PLAN.mean_matches + 3, 4), False: (2 * PLAN.mean_matches, 9)}
    monkeypatch.setattr(Plan, "draw_dummies", lambda self, is_holder: dummies[is_holder])
    monkeypatch.setattr(Plan, "draw_count_noise", lambda self: -50)
    monkeypatch.setattr(Plan, "draw_total_noise", lambda self: 1000)


@pytest.fixture
def key(monkeypatch):
    kept = SecretKey.fresh()
    monkeypatch.setattr(SecretKey, "fresh", lambda: kept)
    return kept


def test_ciphertexts_decrypt_by_the_textbook_rule():
    key = SecretKey.fresh()
    ciphertext = key.encrypt([7])
    mask = sodium.crypto_scalarmult_ed25519_noclamp(key.content, ciphertext[:32])
    seven = sodium.crypto_scalarmult_ed25519_base_noclamp((7).to_bytes(32, "little"))
    assert sodium.crypto_core_ed25519_sub(ciphertext[32:], mask) == seven


def test_every_value_in_reach_decrypts_in_the_same_number_of_steps(monkeypatch):
    key, steps, add = SecretKey.fresh(), [], elgamal.add
    monkeypatch.setattr(elgamal, "add", lambda *points: steps.append(1) or add(*points))
    for reach in (1, 15, 16, 99):
        counts = set()
        for value in range(-reach, reach + 1):
            steps.clear()
            assert key.decrypt(key.encrypt([value - 5]), 5, reach) == value
            counts.add(len(steps))
        assert len(counts) == 1
        with pytest.raises(ProtocolError):
            key.decrypt(key.encrypt([reach + 1]), 0, reach)


def test_a_sum_is_rerandomised_and_takes_the_same_steps_whatever_is_chosen(monkeypatch):
    key, steps, add = SecretKey.fresh(), [], elgamal.add
    monkeypatch.setattr(elgamal, "add", lambda *points: steps.append(1) or add(*points))
    ciphertexts, counts = key.encrypt([5, -9, 0]), set()
    for chosen, expected in (([0, 0, 0], 0), ([1, 0, 0], 5), ([1, 1, 1], -4)):
        total = EncryptedSum(key.public)
        steps.clear()
        total.add(ciphertexts, chosen)
        counts.add(len(steps))
        one, other = total.plus(0), total.plus(0)
        assert len({one[:32], other[:32], ciphertexts[:32]}) == 3
        assert key.decrypt(one, 0, 20) == expected
    assert len(counts) == 1


def test_each_side_sees_only_numbers_with_the_others_noise(known_noise, key, monkeypatch):
    chosen, add = [], EncryptedSum.add
    monkeypatch.setattr(
        EncryptedSum, "add", lambda self, content, bits: chosen.extend(bits) or add(self, content, bits)
    )
    held, counted, holder_got, counter_got = run()
    assert held.result() == counted.result() == protocol.Opened(count=15 + 3 - 50, levels=TOTAL + 2000)

    assert parse(holder_got[0])["entries"] == 30 + 2 * PLAN.mean_matches + 9
    reply = decode(holder_got[-1], protocol.Reply)
    assert key.decrypt(reply.total, 0, PLAN.reach(40)) == TOTAL + 1000
    assert parse(counter_got[0])["entries"] == 40 + PLAN.mean_matches + 3 + 4
    assert sum(chosen) == 15 + PLAN.mean_matches + 3
    # Unshuffled, the matches would be one run: the last people, and then the pool.
    assert np.abs(np.diff(chosen)).sum() > 6
    tags = np.frombuffer(counter_got[2], TAG)
    assert (np.sort(tags) == tags).all()


def test_no_point_repeats_within_or_between_runs_even_for_equal_values(known_noise):
    points = []
    for _ in range(2):
        *_, holder_got, counter_got = run(levels=np.zeros(40, np.int64))
        content = holder_got[1] + counter_got[1] + counter_got[3] + counter_got[4]
        points += [content[start : start + 32] for start in range(0, len(content), 32)]
    assert len(set(points)) == len(points)


@pytest.mark.parametrize("level", [-STEPS, STEPS])
def test_extreme_values_in_many_chunks_decrypt(known_noise, monkeypatch, level):
    monkeypatch.setattr(protocol, "CHUNK", 7)
    held, *_ = run(counters=HOLDERS, levels=np.full(40, level))
    assert held.result().levels == 40 * level + 2000


def test_sides_that_share_nobody_still_get_an_answer(known_noise):
    assert run(counters=["q"])[1].result() == protocol.Opened(count=3 - 50, levels=2000)


def _changed(kind, **fields):
    return lambda message: encode(decode(message, kind).model_copy(update=fields))


OFF_CURVE = (2).to_bytes(32, "little")
NONSENSE = {
    "a huge list": (1, 0, _changed(protocol.Listing, entries=10**9)),
    "short elements": (0, 1, lambda message: message[:-1]),
    "short tags": (1, 2, lambda message: message[:-16]),
    "unsorted tags": (1, 2, lambda message: message[16:] + message[:16]),
    "a key of small order": (1, 3, lambda message: bytes(32)),
    "short ciphertexts": (1, 4, lambda message: message[:-64]),
    "a ciphertext off the curve": (1, 4, lambda message: OFF_CURVE + message[32:]),
    "another count": (1, 5, _changed(protocol.Opened, count=12345)),
    "a total out of reach": (1, 5, _changed(protocol.Opened, levels=2**52)),
    "a reply that isn't one": (0, 2, lambda message: b"hello"),
    "a reply off the curve": (0, 2, _changed(protocol.Reply, total=OFF_CURVE * 2)),
    "a reply under another key": (0, 2, _changed(protocol.Reply, total=SecretKey.fresh().encrypt([1]))),
}


@pytest.mark.parametrize(("victim", "place", "change"), NONSENSE.values(), ids=NONSENSE)
def test_nonsense_is_refused(victim, place, change):
    changes = [None, None]
    changes[victim] = lambda at, message: change(message) if at == place else message
    with pytest.raises(ProtocolError, match="same Hushfit"):
        run(*changes)[victim].result()


@pytest.mark.parametrize("stops", [True, False])
def test_a_partner_that_stops_or_stalls_gives_an_error(stops):
    own, theirs = pair(0.05)
    with own, theirs:
        if stops:
            theirs._connection.close()
        with pytest.raises(PeerError):
            protocol.count(protocol.Side(own, UNRECORDED, PLAN, COUNTERS))


def _masses(scale, reach):
    masses = np.exp(-0.5 * (np.arange(-reach, reach + 1) / scale) ** 2)
    return masses / masses.sum()


def _curve(masses, shift, epsilons):
    """δ(ε) of a symmetric distribution against itself shifted, from the definition."""
    one, other = np.pad(masses, (0, shift)), np.pad(masses, (shift, 0))
    return np.array([np.maximum(one - math.exp(epsilon) * other, 0).sum() for epsilon in epsilons])


@pytest.mark.parametrize("epsilon", [0.05, 1, 10, 100])
def test_cut_off_dummies_stay_under_the_charges_curve_and_fewer_would_not(epsilon):
    cost = PrivacyCost(mu_for(epsilon, 1e-6) ** 2, 1e-8)
    epsilons = np.concatenate([[0], np.geomspace(1e-3, 500, 80)])
    allowed = cost.slack + (1 - cost.slack) * gaussian_delta(cost.mu, epsilons)

    def curve(mean):
        masses = _masses(count_scale(cost.mu), 4 * mean + 4)
        cut = np.bincount((np.arange(len(masses)) - 3 * mean - 4).clip(0, 2 * mean), masses)
        return _curve(cut, 1, epsilons)

    assert (curve(mean_dummies(cost)) <= allowed + 1e-15).all()
    assert not (curve(mean_dummies(cost) // 3) <= allowed).all()


def test_the_plan_fits_in_the_charge_for_either_side_and_for_a_changed_value():
    cost = PrivacyCost(0.3, 1e-8)
    plan = Plan.of(cost)
    for parts in ([plan.padding, plan.total], [plan.size, plan.count, plan.total]):
        assert 0.999 * cost.mu_squared < sum(part.mu_squared for part in parts) <= cost.mu_squared
        assert sum(part.slack for part in parts) <= cost.slack
    masses, epsilons = _masses(plan.total_scale, round(13 * plan.total_scale)), [0, 0.5, 1, 3]
    for shift, mu in ((STEPS, plan.total.mu), (2 * STEPS, cost.mu)):
        assert (_curve(masses, shift, epsilons) <= gaussian_delta(mu, epsilons) + 1e-15).all()


def test_all_noise_has_the_scale_that_was_paid_for():
    plan = Plan.of(PrivacyCost(0.04, 1e-8))
    draws = 400
    holders = np.array([plan.draw_dummies(True) for _ in range(draws)]) - plan.mean_matches
    counters = np.array([plan.draw_dummies(False)[1] for _ in range(draws)]) - mean_dummies(plan.size)
    for noise, scale in (
        (holders[:, 0], 5 / math.sqrt(0.75)),
        (holders[:, 1], 5 / math.sqrt(0.75)),
        (holders[:, 0] - holders[:, 1], 5 / math.sqrt(0.375)),
        (counters, 5 / math.sqrt(0.04)),
        ([plan.draw_count_noise() for _ in range(draws)], 5 / math.sqrt(0.71)),
        ([plan.draw_total_noise() for _ in range(draws)], 5 * STEPS / math.sqrt(0.25)),
    ):
        assert 1e-8 < stats.chi2.cdf(np.sum(np.square(noise)) / scale**2, draws) < 1 - 1e-8


def test_levels_are_bounded_and_unbiased_and_no_value_is_zero():
    grid = Grid(10, 100)
    assert grid.levels(np.array([np.nan, 1e300, np.inf])).tolist() == [-STEPS, STEPS, STEPS]
    for total, expected in ((33.333, 33.333), (-np.inf, 10)):
        mean = grid.levels(np.full(100_000, total)).mean()
        assert abs(mean - (expected - grid.middle) / grid.step) < 0.01


@pytest.mark.parametrize(
    ("mu", "people", "bounds"), [(0.24, 500, (0, 100)), (0.1, 3000, (-50, 80)), (9, 9000, (5, 90))]
)
def test_intervals_cover_95_times_in_100(mu, people, bounds):
    plan, grid, runs = Plan.of(PrivacyCost(mu**2, 1e-8)), Grid(*bounds), 1500
    totals = np.random.default_rng(0).exponential(30, people)
    total = totals.clip(*bounds).sum()
    counts = noisy_counts(np.array(dummy_counts(runs, plan.padding)) - plan.mean_matches + people, plan.count).values
    noise = noisy_counts(np.zeros(2 * runs), plan.total.share(STEPS**-2)).values.reshape(runs, 2).sum(axis=1)
    covered = np.zeros(3)
    for count, added in zip(counts, noise, strict=True):
        figures = answer_of(int(count), int(grid.levels(totals).sum() + added), "x", grid, plan).figures
        truths = (people, total, total / people)
        covered += [figure.low <= truth <= figure.high for figure, truth in zip(figures, truths, strict=True)]
    assert (covered / runs > 0.92).all()
    assert mu > 1 or (covered / runs < 0.99).all()


def test_a_figure_that_noise_has_swamped_is_absent():
    plan, grid = Plan.of(PrivacyCost(0.05, 1e-8)), Grid(0, 1e6)
    nobody = answer_of(9, 0, "x", grid, plan)
    assert [figure.value for figure in nobody.figures] == [None] * 3
    assert "hid every figure" in nobody.notes[-1]
    too_wide = answer_of(900, -900 * STEPS + 5000, "x", grid, plan)
    assert [figure.value for figure in too_wide.figures] == [900, None, None]
    assert "narrow --bounds" in too_wide.notes[-1]
