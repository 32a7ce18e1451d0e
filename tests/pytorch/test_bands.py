"""Correlated noise through `Training` and `Search`: its plan, its checkpoints and its label."""

import itertools
import json
import math
import random

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import hushfit
from hushfit import InputError, PolicyError, VerificationError
from hushfit.ledger import Ledger
from hushfit.privacy.step import NoisyStep
from hushfit.pytorch.checkpoints import StepPermits
from hushfit.runs import label as labels
from hushfit.runs.statement.epsilon import recompute_epsilon
from hushfit.system.versioned import NewerFormatError
from hushfit.training import states

from support.toy import accuracy, loss, points, training

pytestmark = pytest.mark.filterwarnings("ignore::hushfit.training.PlanWarning")
BANDED = {"epsilon": 3, "batch_size": 200, "steps": 22, "bands": 4, "count": 2000}
SMALL_BATCH = {"epsilon": 8, "batch_size": 8, "steps": 256, "count": 2000}


def advance(run, steps=None):
    return list(itertools.islice(run, steps))


def test_a_small_batch_gets_bands_and_learns_with_an_adaptive_norm():
    model = nn.Linear(5, 2)
    run = training(model, lr=0.05, **SMALL_BATCH)
    steps = advance(run)
    assert run.plan.bands > 1 and len(steps) == 256 and accuracy(model) > 0.9
    assert np.mean([step.clipped_share for step in steps[128:]]) == pytest.approx(0.5, abs=0.2)


@pytest.mark.parametrize(("optimizer", "options"), [(torch.optim.Adagrad, {}), (torch.optim.Adam, {"bands": 1})])
def test_other_optimizers_and_one_band_keep_independent_noise(optimizer, options):
    model = nn.Linear(5, 2)
    assert training(model, optimizer=optimizer(model.parameters()), **SMALL_BATCH, **options).start().strategy == (1,)


@pytest.mark.parametrize("bands", [0, 2.5, "many", None, 257, 11])
def test_unusable_bands_are_refused_before_the_charge(bands):
    with pytest.raises(InputError, match="`bands`"):
        training(**BANDED | {"bands": bands})


@pytest.mark.parametrize("signal", [0, 1])
def test_adams_second_moments_are_those_of_independent_noise(signal):
    def moment(bands):
        model = nn.Linear(400, 1, bias=False)
        optimizer = torch.optim.Adam(model.parameters(), 0)
        records = torch.full((2000, 400), 0.05 * signal)
        options = BANDED | {"steps": 60, "bands": bands, "clip": 1.0, "budget": f"{bands} bands", "distinct": True}
        advance(training(model, records, optimizer=optimizer, loss=lambda model, x: model(x)[:, 0], **options))
        return optimizer.state[model.weight]["exp_avg_sq"].mean().item()

    assert moment(4) == pytest.approx(moment(1), rel=0.2)


def test_a_resumed_run_starts_a_new_cycle_with_groups_of_its_own(tmp_path):
    first = training(**BANDED)
    advance(first, 5)
    first.checkpoint(tmp_path / "five")
    second = training(**BANDED | {"bands": "auto"}, resume=tmp_path / "five")
    assert second.plan == first.plan
    assert advance(second) == list(range(6, 20))
    assert advance(first) == [6, 7, 8]
    assert (first._noisy_step.groups(2000) == second._noisy_step.groups(2000)).mean() < 0.35
    with pytest.raises(PolicyError, match="bands=4"):
        training(**BANDED | {"bands": 2}, resume=tmp_path / "five")


def test_a_run_that_goes_on_loses_no_step_to_its_checkpoints(tmp_path):
    run = training(**BANDED)
    assert len([run.checkpoint(tmp_path / "latest") for _ in run]) == 22


def test_a_checkpoint_holds_nothing_more_and_an_older_release_refuses_it(tmp_path, monkeypatch):
    for bands in (1, 4):
        run = training(**BANDED | {"bands": bands, "epsilon": 1})
        advance(run, 5)
        run.checkpoint(tmp_path / str(bands))
    plain, banded = (safetensors.torch.load_file(tmp_path / name) for name in "14")
    assert plain.keys() == banded.keys()
    assert abs(sum(map(torch.numel, plain.values())) - sum(map(torch.numel, banded.values()))) < 50
    monkeypatch.setattr(states, "FORMAT", 1)
    states.state_from_bytes((tmp_path / "1").read_bytes())
    with pytest.raises(NewerFormatError):
        states.state_from_bytes((tmp_path / "4").read_bytes())


@pytest.mark.parametrize(("steps", "bands"), [(22, 4), (9, 8), (1003, 5)])
def test_processes_never_begin_more_cycles_than_the_plan_has(monkeypatch, steps, bands):
    class Counter:
        left = 0

        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

        def take_steps(self, run, wanted):
            granted = min(wanted, self.left)
            self.left -= granted
            return granted

        def return_steps(self, run, unused):
            self.left += unused

    ledger = Counter()
    monkeypatch.setattr(Ledger, "open", lambda: ledger)
    for seed in range(200):
        chance = random.Random(seed)
        processes = [StepPermits("run", steps, bands, resumed=bool(number)) for number in range(4)]
        taken = [sum(processes[0].take() for _ in range(chance.randrange(steps))), 0, 0, 0]
        processes[0].share({})
        while sum(taken) < steps:
            number = chance.randrange(4)
            taken[number] += processes[number].take()
            if chance.random() < 0.3:
                processes[number].share({})
        assert not any(each.take() for each in processes)
        assert sum(math.ceil(each / bands) for each in taken) == math.ceil(steps / bands)


def test_a_step_that_raises_keeps_the_cycle(monkeypatch):
    run = training(**BANDED)
    advance(run, 2)
    with monkeypatch.context() as patch:
        patch.setattr(NoisyStep, "release", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            advance(run)
    step = run._noisy_step
    assert set(step.groups(2000)[step.upcoming(2000)]) == {3}
    assert advance(run)[-1] == 21


def test_the_label_states_the_strategy_and_its_epsilon_follows_from_it(tmp_path):
    run = training(**BANDED)
    advance(run)
    folder = run.save(tmp_path / "run")
    stored = json.loads((folder / "release/label.json").read_text())
    assert (stored["format"], tuple(stored["plan"]["strategy"])) == (3, run.plan.strategy)
    assert "4 bands" in stored["mechanisms"]
    assert "correlated over 4 steps" in (folder / "internal/report.html").read_text()
    assert json.loads((folder / "internal/audit.json").read_text())["empirical_epsilon"]["bands"] == 4
    assert hushfit.verify_run(folder).epsilon == pytest.approx(3)

    label = labels.read_label(folder / "release/label.json")
    strategy = label.plan.strategy
    for change, fault in [
        ({"strategy": tuple(1.001 * entry for entry in strategy)}, "norm above 1"),
        ({"strategy": ()}, "strategy is out of range"),
        ({"strategy": (*strategy, 0.0)}, "too little"),
        ({"strategy": (0.1,) * 11}, "more bands"),
        ({"noise_multiplier": 0.98 * label.plan.noise_multiplier}, "too little"),
    ]:
        with pytest.raises(VerificationError, match=fault):
            recompute_epsilon(label.model_copy(update={"plan": label.plan.model_copy(update=change)}))
    with pytest.raises(VerificationError, match="format"):
        recompute_epsilon(label.model_copy(update={"format": 2}))


def test_a_search_can_compare_bands(tmp_path):
    def build(candidate):
        model = nn.Linear(5, 2)
        return model, torch.optim.SGD(model.parameters(), 0.5)

    def score(model, batch):
        return model(batch[0]).argmax(1) == batch[1]

    options = {"epsilon": 3, "steps": 12, "batch_size": 200, "bands": 2, "budget": "toy", "progress": False}
    result = hushfit.Search(build, [{}, {"bands": 3}], loss, score, points(), **options).run()
    folder = result.save(tmp_path / "run", audit=False)
    assert hushfit.load(folder).label.plan.bands == result.best.settings.get("bands", 2)
    assert hushfit.verify_run(folder).epsilon == pytest.approx(3)
