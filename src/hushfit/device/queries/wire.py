"""A query as JSON: its format, its kind and its fields. A matrix is its shape and its floats in base 64."""

import base64
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hushfit.device.queries import scores, training
from hushfit.device.queries.base import Query
from hushfit.device.queries.profile import Profile
from hushfit.errors import InputError
from hushfit.table_model.description import Described
from hushfit.table_model.encoding import Floats
from hushfit.table_model.model import TableModel, moderate
from hushfit.table_model.plain import PlainSchema, model_from_bytes, model_to_bytes

FORMAT = 1
LARGEST_QUERY = 1 << 23
_LARGEST = 1e20
_MOST_PRODUCTS = 128

Reader = Callable[[Any], Any]


def _number(value: Any) -> float:
    if type(value) not in (int, float) or not abs(value) < _LARGEST:
        raise ValueError("a number is out of range")
    return float(value)


def _size(value: Any) -> float:
    if not 1e-9 < _number(value) < 1e12:
        raise ValueError("a size is out of range")
    return float(value)


def _count(value: Any) -> int:
    if type(value) is not int or not 0 <= value < 1 << 24:
        raise ValueError("a count is out of range")
    return value


def _list(read: Reader, most: int) -> Reader:
    def read_all(values: Any) -> tuple[Any, ...]:
        if type(values) is not list or len(values) > most:
            raise ValueError("a list is too long")
        return tuple(map(read, values))

    return read_all


def _matrix(value: Any) -> Floats:
    rows, columns, floats = value
    matrix = np.frombuffer(base64.b64decode(floats, validate=True), "<f4").reshape(_count(rows), _count(columns))
    return moderate(matrix).astype(np.float64)


def _product(value: Any) -> tuple[tuple[int, ...], tuple[Floats, ...]]:
    terms, bases = value
    return _list(_count, 3)(terms), _list(_matrix, 3)(bases)


_CUTS = _list(_number, 64)
_BY_OUTPUT = _list(_number, 1000)
_DESIGN = {
    "shared": _matrix,
    "own": _list(_matrix, 10_000),
    "levers": _matrix,
    "products": _list(_product, _MOST_PRODUCTS),
}
_SUM = {"most_records": _count}
_ADJUSTED = _SUM | {"slope": _number, "shift": _BY_OUTPUT, "largest_error": _size, "curvature_weight": _size}
_QUALITY = _SUM | {"most_rows": _size}
# Each kind of query, and how each of its fields is read. All but the profile also have a model.
KINDS: dict[str, tuple[type[Query], Mapping[str, Reader]]] = {
    "profile": (Profile, {"cuts": _CUTS}),
    "covariance": (training.Covariance, _DESIGN),
    "gradient": (
        training.Gradient,
        _DESIGN | {"step": _matrix, "gain": _size, "usual_norm": _size, "most_curvature": _size},
    ),
    "error sizes": (scores.ErrorSizes, _SUM),
    "shift errors": (scores.ShiftErrors, _ADJUSTED),
    "slope errors": (scores.SlopeErrors, _ADJUSTED | {"pivot": _BY_OUTPUT, "reach": _size}),
    "survey": (scores.Survey, _QUALITY | {"cuts": _CUTS}),
    "figures": (scores.Figures, _QUALITY | dict.fromkeys(("target_cap", "error_cap", "prediction_cap"), _size)),
    "outcomes by score": (
        scores.OutcomesByScore,
        _QUALITY | {"cuts": _CUTS, "times": _list(_number, 8), "target_cap": _size},
    ),
}


def write_query(kind: str, fields: Mapping[str, Any], model: TableModel | None = None) -> bytes:
    """A query of this kind, with those of `fields` that it has."""

    def written(matrix: np.ndarray) -> list[Any]:
        return [*matrix.shape, base64.b64encode(matrix.astype("<f4").tobytes()).decode()]

    document = {"format": FORMAT, "kind": kind, **{name: fields[name] for name in KINDS[kind][1]}}
    if model is not None:
        document["model"] = model_to_bytes(model).decode()
    return json.dumps(document, default=written, separators=(",", ":"), sort_keys=True, allow_nan=False).encode()


def read_query(data: bytes, schema: Described) -> Query:
    """The query in `data`, which may read only what the task's `schema` declares. It sees no record.

    Raises:
        InputError: It is no such query.
    """
    declared = PlainSchema.of(schema)
    try:
        if len(data) > LARGEST_QUERY:
            raise ValueError("it is too large")
        document = json.loads(data)
        if document["format"] != FORMAT:
            raise ValueError(f"this release reads queries of format {FORMAT}")
        kind, readers = KINDS[document["kind"]]
        fields = {name: read(document[name]) for name, read in readers.items()}
        if kind is not Profile:
            fields["model"] = model_from_bytes(document["model"].encode(), like=declared)
        return kind(declared, **fields)
    except ValueError as error:
        raise InputError(f"The round's query can't be answered: {error}.") from None
    except (LookupError, TypeError, AttributeError, ArithmeticError, RecursionError, MemoryError):
        raise InputError("The round's query can't be answered: it is malformed.") from None
