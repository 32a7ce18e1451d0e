"""Asking a round, which an earlier start of the trainer may have announced already. Then that query stands.

Other hardware or another NumPy changes a query's last digits. It may also flip or rotate a design's features, which
are eigenvectors. They still span the same effects, so a linear map carries the answer over.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from hushfit.device.learning.collector import Collected, Collector
from hushfit.device.queries import Query, read_query
from hushfit.device.queries.training import Covariance, DesignQuery
from hushfit.errors import InputError
from hushfit.table_model.description import Described
from hushfit.table_model.encoding import Floats


def answer_to(data: bytes, number: int, collector: Collector, schema: Described) -> tuple[Collected, Query]:
    """The round's answer to the query in `data`, and the query that devices were really asked."""
    wanted = read_query(data, schema)
    earlier = collector.announced(number)
    if earlier is None or earlier == data:
        return collector.collect(number, data, wanted.width), wanted
    announced = read_query(earlier, schema)
    if type(announced) is not type(wanted) or not (isinstance(wanted, DesignQuery) or announced.width == wanted.width):
        raise InputError(
            f"Round {number + 1} asked another kind of question than this release of Hushfit would. Nothing is lost: "
            "go on with the release that began the training, on any machine."
        )
    answer = collector.collect(number, earlier, announced.width)
    return replace(answer, total=_carried_over(answer.total, announced, wanted)), announced


def _carried_over(total: Floats, announced: Query, wanted: Query) -> Floats:
    """The `announced` query's answer, as an answer to the `wanted` one. It is post-processing."""
    if not isinstance(announced, DesignQuery):
        return total
    assert isinstance(wanted, DesignQuery)
    change = _change_of_features(announced, wanted)
    if isinstance(announced, Covariance):
        before, after = (np.sqrt(2 - np.eye(width)) for width in change.shape)
        upper = np.zeros(before.shape)
        upper[np.triu_indices(len(upper))] = total
        covariance = (upper + np.triu(upper, 1).T) / before
        return (change.T @ covariance @ change * after)[np.triu_indices(len(after))]
    gradient, gauges = np.split(total, [-2])
    return np.append(change.T @ gradient.reshape(len(change), -1), gauges)


def _change_of_features(old: DesignQuery, new: DesignQuery) -> Floats:
    """The matrix that takes a record's old features to its new ones. An interaction that wasn't asked about gets 0."""
    main = np.kron(_change(_main(old), _main(new)), _change(_levers(old), _levers(new)))
    old_spans, new_spans = _spans(old, len(main)), _spans(new, main.shape[1])
    change = np.pad(main, [(0, sum(_width(bases) for _, bases in each.products)) for each in (old, new)])
    old_bases = dict(old.products)
    for terms, bases in new.products:
        if terms in old_bases:
            block: np.ndarray = np.ones((1, 1))
            for before, after in zip(old_bases[terms], bases, strict=True):
                block = np.kron(block, _change(before, after))
            change[old_spans[terms], new_spans[terms]] = block
    return change


def _change(old: Floats, new: Floats) -> Floats:
    sizes = np.linalg.norm(old, axis=0) + 1e-30
    return np.linalg.lstsq(old / sizes, new, rcond=1e-6)[0] / sizes[:, None]


def _main(query: DesignQuery) -> Floats:
    return np.hstack([query.shared, block_diag(*query.own, np.zeros((1, 0)))])


def _levers(query: DesignQuery) -> Floats:
    constant = np.zeros((len(query.levers), 1))
    constant[-1] = 1
    return np.hstack([constant, query.levers])


def _width(bases: list[Floats]) -> int:
    return math.prod(basis.shape[1] for basis in bases)


def _spans(query: DesignQuery, start: int) -> dict[Any, slice]:
    spans = {}
    for terms, bases in query.products:
        spans[terms] = slice(start, start + _width(bases))
        start += _width(bases)
    return spans
