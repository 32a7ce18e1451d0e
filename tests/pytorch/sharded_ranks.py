"""Run by each rank of test_sharding.py. Each check compares a sharded model with the same one, unsharded."""

import copy
import sys
import warnings
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Shard

import hushfit
from hushfit.audit import clipping
from hushfit.privacy.step import NoisyStep
from hushfit.training.sharding import gathering

from support.toy import clipped_by_loop, flat, loss, points, training

DATA = points(201)


def network(frozen=False):
    """No size divides by two, and the scale has nothing for the second rank."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 91), nn.Tanh(), nn.Linear(91, 91), nn.Linear(91, 91), nn.PReLU())
    model.extend([nn.Linear(91, 2)])
    model[2:4].requires_grad_(not frozen)
    return model


def sharded(model, **options):
    for layer in model:
        if isinstance(layer, nn.Linear):
            fully_shard(layer, **options)
    return fully_shard(model, **options)


def whole(tensors):
    return flat(each.full_tensor() if isinstance(each, DTensor) else each for each in tensors)


def trained(model):
    return [each for each in model.parameters() if each.requires_grad]


def start(model, budget, dataset=DATA, **options):
    optimizer = options.pop("optimizer", None) or torch.optim.SGD(trained(model), 0)
    options = {"clip": 1.0, "steps": 3, "batch_size": 100, "bands": 1, "distinct": True} | options
    return training(model, dataset, optimizer=optimizer, budget=budget, **options)


def expected_sum(model, rows, loss=loss, data=DATA):
    people = [[tuple(field[None] for field in data[row])] for row in rows]
    return clipped_by_loop(nn.ParameterList(trained(model)), lambda _, batch: loss(model, batch), people, 1.0)


def noiseless_sum(model, budget, samples, **options):
    """The sum of one step in which each rank samples that many of its first units, and those units' rows."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(NoisyStep, "sample", lambda self, units: np.arange(samples[rank]))
        patch.setattr(NoisyStep, "release", lambda self, sums, clip: list(sums))
        # With the count declared, the checks share their calibrated plans.
        run = start(model, budget, steps=1, count=201, **options)
        list(run)
    rows = [owner + 2 * unit for owner, count in enumerate(samples) for unit in range(count)]
    return whole(each.grad for each in trained(model)), rows, run


def check_sums_with_unequal_and_empty_samples():
    for frozen in (False, True):
        for samples in ((37, 3), (0, 9), (0, 0)) if frozen else ((9, 0),):
            model = sharded(network(frozen))
            with torch.no_grad():
                model(DATA[:2][0])  # It leaves the outermost layers gathered.
            model.reshard()
            found, rows, run = noiseless_sum(model, "toy", samples, chunk_size=4 + rank, epsilon=0.3)
            torch.testing.assert_close(found, expected_sum(network(frozen), rows) + 0 * found, atol=1e-4, rtol=0)
            assert not run.slow_layers


def check_other_layouts_and_slow_or_faulty_records():
    def awkward(model, batch):
        if batch[0][0, 0].item() == DATA[2][0][0]:
            raise ValueError
        return loss(model, batch)

    model = network(frozen=True)
    fully_shard(model[5], shard_placement_fn=lambda each: Shard(0))
    fully_shard([model[2], model[3]])
    fully_shard(model, ignored_params={model[0].bias})
    with warnings.catch_warnings(action="ignore"):
        found, rows, _ = noiseless_sum(model, "toy", (6, 2), loss=awkward, epsilon=0.3)
    torch.testing.assert_close(found, expected_sum(network(True), set(rows) - {2}), atol=1e-4, rtol=0)

    def square():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(5, 4), nn.Linear(4, 6).requires_grad_(False), nn.Linear(6, 2))

    by_columns = fully_shard(square(), shard_placement_fn=lambda each: Shard(int(each.shape[1:] in ((4,), (6,)))))
    found, rows, _ = noiseless_sum(by_columns, "toy", (3, 5), epsilon=0.3)
    torch.testing.assert_close(found, expected_sum(square(), rows), atol=1e-4, rtol=0)

    halved = sharded(network(True), mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    found, rows, _ = noiseless_sum(halved, "toy", (9, 4), epsilon=0.3)
    assert 1e-4 < (found - expected_sum(network(True), rows)).norm() / found.norm() < 0.05


def check_one_frozen_matrix_is_whole_at_a_time():
    alive, most, gathered = weakref.WeakValueDictionary(), [], gathering.gathered

    def watched(parameter, ranks):
        values = gathered(parameter, ranks)
        alive[len(most)] = values.untyped_storage()
        most.append(len(alive))
        return values

    layers = [nn.Linear(5, 8), *(nn.Linear(8, 8).requires_grad_(False) for _ in range(6)), nn.Linear(8, 2)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gathering, "gathered", watched)
        noiseless_sum(sharded(nn.Sequential(*layers)), "toy", (5, 9), epsilon=0.3, autocast=None)
    assert len(most) > 12 and max(most) <= 2 and not alive


def check_noise():
    for bands in (1, 4):
        model = sharded(network())
        run = start(model, "toy", steps=8, batch_size=10, bands=bands, epsilon=0.5, count=201)
        with pytest.MonkeyPatch.context() as patch:
            real = NoisyStep.sample
            patch.setattr(NoisyStep, "sample", lambda self, units: real(self, units)[:0])  # noqa: B023
            noise = [whole(each.grad for each in model.parameters()) for _ in run]
        plan = run.plan
        deviation = plan.step_noise * run._engine.norms.sensitivity / plan.divisor
        first = plan.noise_multiplier * run._engine.norms.sensitivity / plan.divisor / plan.strategy[0]
        assert plan.bands == bands and noise[0].std().item() == pytest.approx(first, rel=0.03)
        assert noise[-1].std().item() == pytest.approx(deviation, rel=0.04) and noise[0].ne(0).float().mean() > 0.99
        halves = model[2].weight.grad.full_tensor()
        assert abs(np.corrcoef(halves[:45].flatten(), halves[46:].flatten())[0, 1]) < 0.1
        expected = -plan.strategy[1] / np.hypot(*plan.strategy[:2]) if bands > 1 else 0
        assert np.corrcoef(noise[0], noise[1])[0, 1] == pytest.approx(expected, abs=0.05)


class Average:
    def __init__(self, model):
        self.values = [each.detach().clone() + 1 for each in model.parameters()]

    def state_dict(self):
        return {"values": self.values}

    def load_state_dict(self, state):
        self.values = state["values"]


def check_checkpoint_resume_and_save():
    def build(**options):
        model = sharded(network(frozen=True))
        optimizer, average = torch.optim.Adam(trained(model), 0.01), Average(model)
        options |= {"optimizer": optimizer, "stateful": {"average": average}, "clip": "auto", "loss_cap": 2}
        return model, optimizer, average, start(model, "saved", points(300, 5), steps=4, epsilon=3, **options)

    def state(model, optimizer, average):
        moments = [each["exp_avg"] for each in optimizer.state.values()]
        assert moments and all(isinstance(each, DTensor) for each in (*model.parameters(), *moments, *average.values))
        return whole([*model.parameters(), *moments, *average.values])

    *first, run = build()
    next(iter(run))
    run.checkpoint(folder / "checkpoint")
    *second, resumed = build(resume=folder / "checkpoint")
    assert torch.equal(state(*first), state(*second))
    model = second[0]
    for _ in resumed:
        with torch.no_grad():
            logits = model(DATA[:5][0])
    assert not torch.equal(state(*first), state(second[0].reshard() or model, *second[1:]))
    saved = hushfit.load(resumed.save(folder / "run"))
    torch.testing.assert_close(saved.load_into(network())(DATA[:5][0]), logits)
    torch.testing.assert_close(saved.load_into(sharded(network()))(DATA[:5][0]), logits)
    with pytest.raises(hushfit.InputError, match="already exists"):
        resumed.save(folder / "run", audit=False)


def check_lora():
    import peft
    import transformers

    def base():
        torch.manual_seed(0)
        sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
        return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=21, tie_word_embeddings=True, **sizes))

    def own_loss(model, batch):
        return model(input_ids=batch[0], labels=batch[0]).loss

    plain = peft.get_peft_model(base(), peft.LoraConfig(r=3, init_lora_weights=False, task_type="CAUSAL_LM"))
    model = copy.deepcopy(plain)
    model.gradient_checkpointing_enable()
    for layer in model.base_model.model.model.layers:
        fully_shard(layer)
    texts = torch.utils.data.TensorDataset(torch.randint(21, (200, 6)))
    found, rows, run = noiseless_sum(fully_shard(model), "texts", (7, 2), dataset=texts, loss=own_loss, chunk_size=3)
    torch.testing.assert_close(found, expected_sum(plain, rows, own_loss, texts), atol=1e-4, rtol=0)
    assert not run.slow_layers
    release = run.save(folder / "lora") / "release"
    hushfit.load(release).load_into(model)
    opened = peft.PeftModel.from_pretrained(base(), release)
    torch.testing.assert_close(opened(input_ids=texts[:2][0]).logits, plain(input_ids=texts[:2][0]).logits)


def check_evaluation():
    def score(model, batch):
        return {"accuracy": model(batch[0]).argmax(1) == batch[1]}

    held_out = points(3001, 7)
    validation = hushfit.Validation(held_out, score, share=0.5, chunk_size=500)  # One rank needs a chunk more.
    run = start(sharded(network(True)), "scored", points(300, 6), steps=1, epsilon=3, validation=validation)
    list(run)
    exact = score(network(), held_out.tensors)["accuracy"].float().mean().item()
    assert run.evaluate()["accuracy"].value == pytest.approx(exact, abs=0.01)


def check_failures_reach_every_rank():
    def fragile(model, batch):
        if broken and rank == 1:
            raise KeyError
        return loss(model, batch)

    broken = False
    run = start(sharded(network(frozen=True)), "toy", loss=fragile, epsilon=0.3)
    broken = True
    with warnings.catch_warnings(action="ignore"), pytest.raises(KeyError if rank else hushfit.HushfitError):
        list(run)
    hybrid = sharded(network(), mesh=init_device_mesh("cpu", (1, 2), mesh_dim_names=("replicate", "shard")))
    with pytest.raises(hushfit.InputError, match="one dimension"):
        start(hybrid, "refused")


dist.init_process_group("gloo")
folder, rank = Path(sys.argv[1]), dist.get_rank()
clipping._UNITS = 3  # The audit of a save runs the model for each unit, and each run gathers every frozen weight.
warnings.simplefilter("ignore", hushfit.training.PlanWarning)
for name, check in list(globals().items()):
    if name.startswith("check_"):
        check()
        (folder / f"{name}-{rank}").touch()
dist.destroy_process_group()
