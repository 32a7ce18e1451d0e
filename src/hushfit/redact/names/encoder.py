"""The forward pass of BERT and DistilBERT token classifiers, over windows that are packed end to end."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hushfit.redact.names.int8 import ROWS, Int8Linear, exact_levels

Linear = Callable[[Tensor], Tensor]
Window = Sequence[int]

# A layer's prefix; then its query, key, value, attention output, first norm, two feed-forward layers and second norm.
_PARTS = {
    "bert": "bert.encoder.layer attention.self.query attention.self.key attention.self.value attention.output.dense "
    "attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm",
    "distilbert": "distilbert.transformer.layer attention.q_lin attention.k_lin attention.v_lin attention.out_lin "
    "sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm",
}
# Enough tokens to pay for fetching the weights, and few enough to stay in the processor's cache.
_BATCH = 384
_ORDINARY = 1.5
_MOST_ERROR = 0.03


class _Layer(NamedTuple):
    attend: Linear
    merge: Linear
    first_gain: Tensor
    widen: Linear
    narrow: Linear
    second_gain: Tensor


def is_supported(config: Mapping[str, Any]) -> bool:
    return (
        config.get("model_type") in _PARTS
        and config.get("hidden_act", config.get("activation", "gelu")) == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not (config.get("is_decoder") or config.get("pruned_heads") or config.get("quantization_config"))
    )


class Encoder:
    """Gives the labels' probabilities for each piece of each window. No window's result depends on the others.

    With `levels` it multiplies in integers. Without, it reads one window at a time, since the rounding of a product
    of floats depends on the number of rows. `peaks` are the features' sizes after each norm, as `peaks_on` gives them.
    """

    def __init__(
        self,
        config: Mapping[str, Any],
        weights: Mapping[str, Tensor],
        levels: int | None = None,
        peaks: Sequence[Tensor] = (),
    ) -> None:
        kind = config["model_type"]
        prefix, *parts = _PARTS[kind].split()
        self.levels = levels
        self._heads = config.get("num_attention_heads") or config["n_heads"]
        self._eps = config.get("layer_norm_eps", 1e-12)
        self._words = weights[f"{kind}.embeddings.word_embeddings.weight"]
        self._positions = weights[f"{kind}.embeddings.position_embeddings.weight"].float()
        if kind == "bert":
            self._positions = self._positions + weights["bert.embeddings.token_type_embeddings.weight"][0]

        def pair(name: str) -> tuple[Tensor, Tensor]:
            return weights[f"{name}.weight"].float(), weights[f"{name}.bias"].float()

        # A few features are far larger than the rest, which would coarsen those. The weights take half of the excess.
        self._dampers = [(peak / (_ORDINARY * peak.median())).clamp_min(1).rsqrt() for peak in peaks]
        dampers = iter(self._dampers)

        def damped(norm: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            return norm[0] / next(dampers, 1), norm[1]

        def reading(weight: Tensor, bias: Tensor, norm: tuple[Tensor, Tensor]) -> Linear:
            if levels is None:
                return lambda x: functional.linear(torch.addcmul(norm[1], x, norm[0]), weight, bias)
            # The norm's gains go into the weights, as they too make a few features huge.
            return Int8Linear(weight * norm[0], bias + weight @ norm[1], False, levels=levels)

        def writing(weight: Tensor, bias: Tensor, norm: tuple[Tensor, Tensor], after_gelu: bool) -> Linear:
            if levels is None:
                return partial(functional.linear, weight=weight, bias=bias + norm[1])
            return Int8Linear(weight, bias + norm[1], after_gelu, levels=levels)

        norm = damped(pair(f"{kind}.embeddings.LayerNorm"))
        self._layers = []
        for index in range(config.get("num_hidden_layers") or config["n_layers"]):
            *heads, merge, middle, widen, narrow, last = (pair(f"{prefix}.{index}.{part}") for part in parts)
            middle = damped(middle)
            stacked, biases = (torch.cat(tensors) for tensors in zip(*heads, strict=True))
            attention = (reading(stacked, biases, norm), writing(*merge, norm, False), norm[0])
            self._layers.append(_Layer(*attention, reading(*widen, middle), writing(*narrow, middle, True), middle[0]))
            norm = damped(last)
        weight, bias = pair("classifier")
        self._classify = partial(functional.linear, weight=weight * norm[0], bias=bias + weight @ norm[1])

    def __call__(self, windows: Sequence[Window]) -> list[np.ndarray]:
        chances: dict[int, np.ndarray] = {}
        with torch.inference_mode():
            for batch in _batches(windows, _BATCH if self.levels else 0):
                chances.update(zip(batch, self._read([windows[index] for index in batch]), strict=True))
        return [chances[index] for index in range(len(windows))]

    def peaks_on(self, window: Window) -> list[Tensor]:
        return [x.abs().amax(0) for x in self._states([window])]

    def _read(self, windows: list[Window]) -> list[np.ndarray]:
        lengths = [len(window) for window in windows]
        (x,) = deque(self._states(windows), maxlen=1)
        return [self._classify(rows.clone()).softmax(-1).numpy() for rows in x[: sum(lengths)].split(lengths)]

    def _states(self, windows: list[Window]) -> Iterator[Tensor]:
        """The tokens' features after each norm, before its gain and bias."""
        lengths = [len(window) for window in windows]
        spare = [0] * (-sum(lengths) % ROWS if self.levels else 0)
        pieces = torch.tensor([piece for window in windows for piece in window] + spare)
        positions = torch.tensor([position for length in lengths for position in range(length)] + spare)
        runs = [(len(list(run)), length) for length, run in groupby(lengths)]
        dampers = iter(self._dampers)

        def normalise(x: Tensor) -> Tensor:
            return functional.layer_norm(x, x.shape[1:], next(dampers, None), eps=self._eps)

        yield (x := normalise(self._words[pieces] + self._positions[positions]))
        for layer in self._layers:
            yield (x := normalise(layer.merge(self._attention(layer.attend(x), runs)).addcmul_(x, layer.first_gain)))
            yield (x := normalise(layer.narrow(functional.gelu(layer.widen(x))).addcmul_(x, layer.second_gain)))

    def _attention(self, projected: Tensor, runs: list[tuple[int, int]]) -> Tensor:
        """Attention within each window. Windows of one length go together, so none is padded or masked."""
        mixed = projected.new_zeros(len(projected), projected.shape[1] // 3)
        start = 0
        for count, length in runs:
            rows = slice(start, start + count * length)
            query, key, value = projected[rows].view(count, length, 3, self._heads, -1).permute(2, 0, 3, 1, 4)
            attended = functional.scaled_dot_product_attention(query, key, value)
            mixed[rows].view(count, length, self._heads, -1).copy_(attended.transpose(1, 2))
            start = rows.stop
        return mixed


def fastest_encoder(config: Mapping[str, Any], weights: Mapping[str, Tensor], trial: Window) -> Encoder:
    """The model in integers, if this processor suits them and they read `trial` as floats do. Otherwise, in floats."""
    exact = Encoder(config, weights)
    if levels := exact_levels():
        quick = Encoder(config, weights, levels, exact.peaks_on(trial))
        if np.abs(quick([trial])[0] - exact([trial])[0]).max(1).mean() <= _MOST_ERROR:
            return quick
    return exact


def _batches(windows: Sequence[Window], tokens: int) -> Iterator[list[int]]:
    batch: list[int] = []
    size = 0
    for index in sorted(range(len(windows)), key=lambda index: len(windows[index])):
        if batch and size + len(windows[index]) > tokens:
            yield batch
            batch, size = [], 0
        batch.append(index)
        size += len(windows[index])
    if batch:
        yield batch
