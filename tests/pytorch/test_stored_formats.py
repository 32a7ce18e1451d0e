"""A checkpoint and an adapter's run with correlated noise, as 0.2.0 wrote them. Never regenerate the samples."""

import json
import shutil
from pathlib import Path

import peft
import pytest
import torch
from pytorch.test_checkpoints import Setup

import hushfit
from hushfit.ledger import Ledger

from support import tiny_transformers

STORED = Path(__file__).parents[1] / "stored"


def test_a_checkpoint_with_bands_resumes_at_the_next_cycle_with_its_noise(home):
    shutil.copytree(STORED / "checkpoint-2", home)
    setup = Setup(resume=home / "five.safetensors", batch_size=100)
    assert setup.run.plan.strategy == (0.965401, 0.241334, 0.090849, 0.038758)
    assert setup.run.plan.noise_multiplier == 1.2975997547814155
    assert setup.advance() == list(range(6, 18))


def test_a_stored_witness_notices_an_older_ledger(home):
    shutil.copytree(STORED / "checkpoint-2", home)
    shutil.copy(STORED / "cohort-ledger-1/ledger.db", home)
    with pytest.raises(hushfit.VerificationError, match="lacks entries that it held"), Ledger.open() as ledger:
        ledger.budgets()


def test_an_adapters_run_verifies_and_gives_the_scores_that_it_did():
    base = tiny_transformers.llama()
    with torch.no_grad():
        for weights in base.parameters():
            weights.copy_(torch.arange(weights.numel()).reshape(weights.shape) % 17 / 32 - 0.25)
    model = peft.get_peft_model(base, peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"])).eval()
    run = hushfit.load(release := STORED / "torch-run-3/release")
    assert (run.label.format, hushfit.verify_run(release).epsilon) == (3, pytest.approx(3))

    def scores():
        return model(input_ids=torch.tensor([[4, 5, 6]])).logits[0, -1].tolist()

    expected = pytest.approx(json.loads((STORED / "torch-run-3/expected.json").read_text()), abs=1e-5)
    assert scores() != expected
    run.load_into(model)
    assert scores() == expected
