import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import hushfit
from hushfit.ledger import Ledger

from support.torchrun import run_two_ranks
from support.toy import clipped_by_loop, loss, points, training


def test_two_ranks_make_one_charge_the_same_sum_and_the_right_noise_and_keep_to_one_cycle(tmp_path):
    run_two_ranks(Path(__file__).with_name("ranks.py"), tmp_path)
    leader, other = (load_file(tmp_path / f"rank{rank}") for rank in (0, 1))

    with Ledger.open() as ledger:
        assert (ledger.status("toy").runs, ledger.status("toy").spent_epsilon) == (1, 3)
    model = hushfit.load(tmp_path / "run").load_into(nn.Sequential(nn.Linear(5, 1500), nn.Linear(1500, 2)))
    expected = clipped_by_loop(model, loss, [[(x[None], y[None])] for x, y in points(201)], 1.0)
    assert torch.allclose(leader["sum"], expected, atol=1e-3) and "sum" not in other
    assert torch.equal(leader["gradient"], other["gradient"]) and leader["steps"] == other["steps"] == 3
    assert (leader["gradient"] - expected).std().item() == pytest.approx(leader["deviation"].item(), rel=0.045)
    assert all(f"refused {name}" in seen for name in ("budget", "data") for seen in (leader, other))
    assert (tmp_path / "banded/checkpoint").exists()
    if sys.platform == "linux":  # A thread that still held a message could abort the process as it ends.
        assert other["threads before exit"] > other["threads at exit"] == 0


def test_processes_that_forgot_to_join_are_refused(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(hushfit.InputError, match="init_process_group"):
        training()
