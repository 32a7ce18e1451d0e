"""Run by each rank of test_torchrun.py. It writes what the rank saw to a file."""

import atexit
import os
import runpy
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from safetensors.torch import save_file
from torch import nn

from hushfit import BudgetError, InputError
from hushfit.privacy.step import NoisyStep

from support.toy import flat, points, training

dist.init_process_group("gloo")
folder, rank, seen = Path(sys.argv[1]), dist.get_rank(), {}
release, sample = NoisyStep.release, NoisyStep.sample


def gloo_threads():
    return {path for path in Path("/proc/self/task").glob("*/comm") if "gloo_runloop" in path.read_text()}


def spy(self, sums, clip):
    seen["sum"], seen["deviation"] = flat(sums[:-1]), torch.tensor(self.plan.noise_multiplier * clip)
    return release(self, sums, clip)


NoisyStep.release, NoisyStep.sample = spy, lambda self, units: np.arange(units)
torch.manual_seed(rank)
model = nn.Sequential(nn.Linear(5, 1500), nn.Linear(1500, 2))
optimizer = torch.optim.SGD(model.parameters(), 0)
wrapped = nn.parallel.DistributedDataParallel(model)
others_threads = gloo_threads()
run = training(
    wrapped,
    points(201),
    optimizer=optimizer,
    clip=1.0,
    steps=3,
    batch_size=100,
    epsilon=3,
)
for step in run:
    if step == 1:
        run.checkpoint(folder / "checkpoint")
seen["gradient"] = flat(each.grad for each in model.parameters()) * run.plan.divisor
seen["steps"] = torch.tensor(int(step))
NoisyStep.release, NoisyStep.sample = release, sample
run.save(folder / "run")

for name, error, options in [("budget", BudgetError, {}), ("data", InputError, {"dataset": points(2000 + rank)})]:
    try:
        training(**options)
    except error:
        seen[f"refused {name}"] = torch.ones(1)

# Ranks are slow to start, so these also check a run with bands, which has a ledger of its own.
os.environ["HUSHFIT_HOME"] = str(folder / "banded/home")
sys.argv[1] = str(folder / "banded")
runpy.run_path(str(Path(__file__).with_name("banded_ranks.py")))
dist.destroy_process_group()
seen["threads before exit"] = torch.tensor(len(gloo_threads() - others_threads))
atexit._run_exitfuncs()
seen["threads at exit"] = torch.tensor(len(gloo_threads() - others_threads))
save_file(seen, folder / f"rank{rank}")
