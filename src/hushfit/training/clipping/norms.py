"""Each unit's squared gradient norm, with an estimate of how far rounding may have moved it."""

import torch
from torch import Tensor
from torch.linalg import vector_norm

from hushfit.training.clipping.gradients import Factors, Lookup, Product, widened
from hushfit.training.clipping.records import Units

# A longer float32 sum of squares drifts by more than a few roundings.
_LONGEST_SUM = 4096
# Temporaries of about this many values stay in the processor's cache.
BLOCK = 1 << 19
# Squares underflow, so a vector may be longer than its float32 norm says. A rounding of this length's square is
# more than is lost that way.
UNDERFLOW = 1e-14


def lengths(vectors: Tensor) -> Tensor:
    """Norms along the last axis, as float64."""
    vectors = widened(vectors)
    width = vectors.shape[-1]
    if width <= _LONGEST_SUM:
        return vector_norm(vectors, dim=-1).double()
    whole = width - width % _LONGEST_SUM
    head = vector_norm(vectors[..., :whole].unflatten(-1, (-1, _LONGEST_SUM)), dim=-1)
    tail = vector_norm(vectors[..., whole:], dim=-1, keepdim=True)
    return vector_norm(torch.cat([head, tail], -1).double(), dim=-1)


def measure(factors: Factors, units: Units) -> tuple[Tensor, Tensor]:
    """Two float64 values per unit: the squared norm, and the doubt about it.

    The doubt covers underflow and cancellation, both here and in the matmul that later forms the sum.
    """
    if units.of_record is None:
        return _measure_records(factors)
    squared, doubt = torch.zeros(2, units.count, dtype=torch.float64, device=units.device)
    record_size = sum(tensor[0].numel() for tensor in (*(factors.product or ()), *(factors.lookup or ())))
    for members, records in units.by_size:
        step = max(1, BLOCK // max(1, record_size * records.shape[1]))
        for some, their_records in zip(members.split(step), records.split(step), strict=True):
            squared[some], doubt[some] = _measure_records(factors.regrouped(their_records))
    return squared, doubt


def _measure_records(factors: Factors) -> tuple[Tensor, Tensor]:
    product = factors.product and Product(*map(widened, factors.product))
    lookup = factors.lookup and Lookup(factors.lookup.ids, widened(factors.lookup.rows))
    if not product:
        assert lookup
        squared = _lookup_squared(lookup, factors.shape[0])
        return squared, _doubt_of_sum(squared, _lookup_mass(lookup), lookup.rows)
    left, right = product
    if left.shape[1] == 1 and not lookup:
        left_length, right_length = lengths(left[:, 0]), lengths(right[:, 0])
        squared = (left_length * right_length).square_()
        return squared, _mass(left_length, right_length).square_().mul_(torch.finfo(left.dtype).eps)
    # The mass is what the norm would be if nothing cancelled. Rounding errors are proportional to it.
    mass = _lookup_mass(lookup) if lookup else 0
    if not product.is_compact():
        squared = lengths(Factors(factors.shape, product, lookup).multiplied_out().flatten(1)).square_()
        return squared, _doubt_of_sum(squared, mass + _mass(lengths(left), lengths(right)).sum(1), left)
    left_gram, right_gram = left @ left.mT, right @ right.mT
    mass = mass + _mass(*(gram.diagonal(0, 1, 2).double().sqrt() for gram in (left_gram, right_gram))).sum(1)
    squared = left_gram.mul_(right_gram).sum(2).double().sum(1)
    if lookup:
        shared_rows = left.gather(2, lookup.ids[:, None].expand(-1, left.shape[1], -1))
        squared += 2 * (shared_rows * (right @ lookup.rows.mT)).sum(2).double().sum(1)
        squared += _lookup_squared(lookup, factors.shape[0])
    return squared, mass.square_().mul_(torch.finfo(left.dtype).eps)


def _mass(left_length: Tensor, right_length: Tensor) -> Tensor:
    return (left_length + UNDERFLOW).mul_(right_length + UNDERFLOW)


def _lookup_mass(lookup: Lookup) -> Tensor:
    return lengths(lookup.rows).sum(1)


def _doubt_of_sum(squared: Tensor, mass: Tensor, like: Tensor) -> Tensor:
    error = mass * torch.finfo(like.dtype).eps
    return error * (error + 2 * squared.sqrt())


def _lookup_squared(lookup: Lookup, vocabulary: int) -> Tensor:
    ids, rows = lookup
    record = torch.arange(len(ids), device=ids.device)
    keys, slot = (record[:, None] * vocabulary + ids).flatten().unique(return_inverse=True)
    merged = rows.new_zeros(len(keys), rows.shape[2]).index_add_(0, slot, rows.flatten(0, 1))
    squared = lengths(merged).square_()
    return squared.new_zeros(len(ids)).index_add_(0, keys // vocabulary, squared)
