"""Run by each rank at the end of ranks.py: both keep to one cycle, before and after a resume."""

import itertools
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn

from hushfit import InputError
from hushfit.privacy.step import NoisyStep

from support.toy import flat, training

path = Path(sys.argv[1]) / "checkpoint"
options = {"epsilon": 3, "batch_size": 200, "steps": 14, "bands": 4}
turns = []
sample = NoisyStep.sample


def watched(self, units):
    chosen = sample(self, units)
    turns.append(set(self.groups(units)[chosen].tolist()))
    return chosen


NoisyStep.sample = watched
first = training(**options)
assert list(itertools.islice(first, 1)) == [1]
first.checkpoint(stale := path.with_name("stale"))
assert list(itertools.islice(first, 5))[-1] == 6
first.checkpoint(path)
# A rank with an older copy would clip to another norm than the one that the noise is for.
for other in (stale, None):
    with pytest.raises(InputError, match="same checkpoint"):
        training(resume=other if dist.get_rank() else path, **options)
model = nn.Linear(5, 2)
second = training(model, resume=path, **options)
assert list(second)[-1] == 12 and second.plan == first.plan
assert turns == [{turn} for turn in (0, 1, 2, 3, 0, 1) * 2]

weights = flat(model.parameters())
leaders = weights.clone()
dist.broadcast(leaders, 0)
assert torch.equal(weights, leaders)
