"""The models and batches that `step_speed.py` times. Weights and data are random, which doesn't change the cost."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Workload(NamedTuple):
    model: nn.Module
    inputs: Tensor
    labels: Tensor
    bf16: bool = False

    def on(self, device: str, bf16: bool) -> "Workload":
        return Workload(self.model.to(device), self.inputs.to(device), self.labels.to(device), bf16)

    def precision(self) -> AbstractContextManager:
        return torch.autocast(self.inputs.device.type, torch.bfloat16) if self.bf16 else nullcontext()


def record_losses(logits: Tensor, labels: Tensor) -> Tensor:
    if labels.ndim == 1:
        return F.cross_entropy(logits, labels, reduction="none")
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none").view_as(labels).mean(1)


def mlp() -> Workload:
    model = nn.Sequential(nn.Linear(108, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 2))
    return Workload(model, torch.randn(1024, 108), torch.randint(2, (1024,)))


def cnn() -> Workload:
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 8, 2, padding=2), nn.Tanh(), nn.MaxPool2d(2, 1)),
        *(nn.Conv2d(16, 32, 4, 2), nn.Tanh(), nn.MaxPool2d(2, 1)),
        *(nn.Flatten(), nn.Linear(512, 32), nn.Tanh(), nn.Linear(32, 10)),
    )
    return Workload(model, torch.randn(512, 1, 28, 28), torch.randint(10, (512,)))


def positions_of(ids: Tensor) -> Tensor:
    """One row per record, because Opacus can't take broadcast positions."""
    return torch.arange(ids.shape[1], device=ids.device).repeat(len(ids), 1)


class Block(nn.Module):
    """Attention from plain Linear layers, which every method covers."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attend = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.attend(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.merge(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))
        return x + self.feed(x)


class Encoder(nn.Module):
    def __init__(self, vocabulary: int, length: int, width: int, depth: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        self.blocks = nn.Sequential(*(Block(width, 4) for _ in range(depth)))
        self.head = nn.Linear(width, 2)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.blocks(self.tokens(ids) + self.positions(positions_of(ids))).mean(1))


def transformer() -> Workload:
    return Workload(Encoder(5000, 64, 256, 4), torch.randint(5000, (32, 64)), torch.randint(2, (32,)))


class DistilGPT2(nn.Module):
    """The stock architecture, with its tied embeddings and dropout."""

    def __init__(self) -> None:
        from transformers import GPT2Config, GPT2LMHeadModel

        super().__init__()
        self.stock = GPT2LMHeadModel(GPT2Config(n_layer=6, use_cache=False))

    def forward(self, ids: Tensor) -> Tensor:
        return self.stock(ids, position_ids=positions_of(ids)).logits


def distilgpt2() -> Workload:
    ids = torch.randint(50257, (8, 65))
    return Workload(DistilGPT2(), ids[:, :-1].contiguous(), ids[:, 1:].contiguous())


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "mlp": mlp,
    "cnn": cnn,
    "transformer": transformer,
    "distilgpt2": distilgpt2,
}
