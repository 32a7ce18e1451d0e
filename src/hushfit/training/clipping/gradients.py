"""One parameter's gradients for all records, in the compact forms that its layers leave behind."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


def widened(tensor: Tensor) -> Tensor:
    """The tensor in at least single precision."""
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()


class Product(NamedTuple):
    """Record r's gradient is `left[r].T @ right[r]`. The middle axis runs over tokens, pixels or repeated calls."""

    left: Tensor
    right: Tensor

    def is_compact(self) -> bool:
        """Whether the factors are smaller than the gradients, which is also when Gram matrices give cheaper norms."""
        (_, positions, rows), columns = self.left.shape, self.right.shape[2]
        return positions == 1 or positions * (rows + columns) < rows * columns


class Lookup(NamedTuple):
    """Record r's gradient is zero, but that `rows[r, t]` is added to its row `ids[r, t]`."""

    ids: Tensor
    rows: Tensor


@dataclass(frozen=True)
class Factors:
    """The sum of a product and a lookup, either of which may be absent. Tied embeddings have both."""

    shape: tuple[int, int]
    product: Product | None
    lookup: Lookup | None

    def regrouped(self, records: Tensor) -> "Factors":
        """Factors in which each row of the index `records` has become one longer record."""

        def gather(tensor: Tensor) -> Tensor:
            return tensor.index_select(0, records.flatten()).unflatten(0, records.shape).flatten(1, 2)

        return Factors(
            self.shape,
            self.product and Product(*map(gather, self.product)),
            self.lookup and Lookup(*map(gather, self.lookup)),
        )

    def multiplied_out(self) -> Tensor:
        """The gradient of each record."""
        if self.product:
            gradients = widened(self.product.left).mT @ widened(self.product.right)
        if self.lookup:
            ids, rows = self.lookup.ids, widened(self.lookup.rows)
            if not self.product:
                gradients = rows.new_zeros(len(rows), *self.shape)
            gradients.scatter_add_(1, ids[..., None].expand_as(rows), rows)
        return gradients

    def total(self, records: slice | Tensor, dtype: torch.dtype, weights: Tensor | None = None) -> Tensor:
        """The sum of the chosen records' gradients, by one matmul. `weights` has a value for each chosen record."""

        def chosen(tensor: Tensor, weigh: bool) -> Tensor:
            tensor = tensor[records]
            if weigh and weights is not None:
                tensor = tensor * weights[:, None, None]
            return tensor.flatten(0, 1).to(dtype)

        if self.product:
            left_is_smaller = self.shape[0] <= self.shape[1]
            total = chosen(self.product.left, left_is_smaller).T @ chosen(self.product.right, not left_is_smaller)
        if self.lookup:
            rows = chosen(self.lookup.rows, True)
            if not self.product:
                total = rows.new_zeros(self.shape)
            total.index_add_(0, self.lookup.ids[records].flatten(), rows)
        return total


# A plain tensor is the gradients themselves, records first.
Part = Tensor | Product | Lookup


def combine(parts: list[Part], shape: torch.Size) -> Tensor | Factors:
    """Add up the uses of one parameter. The norm must be that of their sum, cross terms included."""
    dense = [widened(part).reshape(len(part), shape.numel()) for part in parts if isinstance(part, Tensor)]
    products = [part for part in parts if isinstance(part, Product)]
    lookups = [part for part in parts if isinstance(part, Lookup)]
    if products or lookups:
        factors = Factors(
            (shape[0], shape[1:].numel()),
            Product(*map(_joined, zip(*products, strict=True))) if products else None,
            Lookup(*map(_joined, zip(*lookups, strict=True))) if lookups else None,
        )
        if not dense and (not factors.product or factors.product.is_compact()):
            return factors
        dense.append(factors.multiplied_out().flatten(1))
    return sum(dense[1:], dense[0])


def _joined(tensors: tuple[Tensor, ...]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors, 1)
