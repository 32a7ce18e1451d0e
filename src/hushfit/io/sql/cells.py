"""A statement's rows in batches, as the text that the same values have in a Parquet file."""

import datetime
import secrets
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import Any

import polars as pl
import sqlalchemy as sa

from hushfit.errors import InputError
from hushfit.io import limits
from hushfit.io.numbers import write_numbers
from hushfit.io.text import fold_name
from hushfit.io.text_table import named
from hushfit.io.typed import as_text, objects_text

# Python's objects take ten times the room of a frame, so few are fetched at once.
_FETCHED_CELLS = 100_000
_DTYPES: dict[type, Any] = {
    bool: pl.Boolean,
    int: pl.Int64,
    float: pl.Float64,
    str: pl.String,
    datetime.date: pl.Date,
    datetime.time: pl.Time,
}
_LOADED_BY_PSYCOPG = {"bool", "int2", "int4", "int8", "float4", "float8", "bytea", "interval"}
# How PostgreSQL's text for these types becomes a value. What doesn't parse, such as `infinity`, is missing.
_PARSERS: dict[str, Callable[[pl.Series], pl.Series]] = {
    "numeric": write_numbers,
    "date": lambda text: text.str.to_date("%Y-%m-%d", strict=False),
    "time": lambda text: text.str.to_time("%H:%M:%S%.f", strict=False),
    "timestamp": lambda text: text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False),
    "timestamptz": lambda text: text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f%#z", time_unit="us", strict=False),
}
# `pg_class` is read as of the snapshot, and the two functions see the present.
_REPLACED_TABLES = """
    WITH held AS MATERIALIZED (
        SELECT relation FROM pg_catalog.pg_locks WHERE pid = pg_catalog.pg_backend_pid() AND locktype = 'relation'
    )
    SELECT 1 FROM held
    CROSS JOIN pg_catalog.pg_identify_object('pg_catalog.pg_class'::regclass, held.relation, 0) present
    LEFT JOIN pg_catalog.pg_class seen ON seen.oid = held.relation
    WHERE present.type NOT LIKE '%index' AND (
        seen.oid IS NULL
        OR pg_catalog.quote_ident(seen.relname) <> present.name
        OR seen.relfilenode NOT IN (0, pg_catalog.pg_relation_filenode(held.relation))
    )
"""


def frames_of(connection: sa.Connection, statement: str) -> Generator[pl.DataFrame, None, None]:
    """Runs a statement once, with a cursor on the server if the driver has one.

    Privacy claim: a cell's text depends on its own value and its column's declared type, and on no other cell.
    """
    if connection.dialect.name == "postgresql":
        yield from _postgresql_frames(connection, statement)
        return
    options = {"stream_results": True, "no_parameters": True}
    with connection.exec_driver_sql(statement, execution_options=options) as result:
        names = list(result.keys())
        # SQLAlchemy's rows cost as much again as SQLite's own. Where it streams, it has already taken some.
        rows = result.cursor if connection.dialect.name == "sqlite" else result
        yield from _frames(names, [None] * len(names), rows.fetchmany)


def _postgresql_frames(connection: sa.Connection, statement: str) -> Iterator[pl.DataFrame]:
    from psycopg.types.string import TextLoader

    driver: Any = connection.connection.driver_connection
    with closing(driver.cursor(f"hushfit_{secrets.token_hex(4)}")) as cursor:
        # Polars parses text faster than Python makes objects, and one date that Python lacks would fail them all.
        for kind in cursor.adapters.types:
            cursor.adapters.register_loader(kind.array_oid, TextLoader)
            if kind.name not in _LOADED_BY_PSYCOPG:
                cursor.adapters.register_loader(kind.oid, TextLoader)
        cursor.execute(statement)
        _check_snapshot(driver)
        kinds = {kind.oid: kind.name for kind in cursor.adapters.types}
        parsers = [_PARSERS.get(kinds.get(column.type_code, "")) for column in cursor.description]
        yield from _frames([column.name for column in cursor.description], parsers, cursor.fetchmany)
        _check_snapshot(driver)  # A function opens its tables only when it runs.


def _check_snapshot(driver: Any) -> None:
    """Refuses if a table was truncated, rewritten or swapped between the snapshot and our lock on it.

    The snapshot then shows it as empty, so a query would keep the very people whom it is meant to leave out.
    """
    if driver.execute(_REPLACED_TABLES).fetchone():
        raise InputError(
            "A table was reloaded or rewritten just as it was being read, so PostgreSQL may have shown it as empty. "
            "Discard any output, and run this again."
        )


def _frames(
    names: list[str], parsers: list[Callable[[pl.Series], pl.Series] | None], fetch: Callable[[int], Sequence[Any]]
) -> Iterator[pl.DataFrame]:
    limits.check_size(0, len(names))
    _check_names(names)
    step = max(min(_FETCHED_CELLS, limits.BATCH_CELLS) // max(len(names), 1), 1)
    while rows := fetch(step):
        columns = [
            _typed_text(parse(pl.Series(values, dtype=pl.String)), name) if parse else _text(values, name)
            for name, parse, values in zip(names, parsers, zip(*rows, strict=True), strict=True)
        ]
        yield named(names, columns)


def _check_names(names: list[str]) -> None:
    folded = [fold_name(name) for name in names]
    if repeated := [name for name, key in zip(names, folded, strict=True) if folded.count(key) > 1]:
        raise InputError(
            f"More than one column is called {repeated[0]!r}, as happens with SELECT * over a join. List the columns "
            "in --query, as in SELECT a.*, b.age, and use AS to give each its own name."
        )


def _text(values: Sequence[Any], name: str) -> pl.Series:
    """Values of any mixture of types, as SQLite allows in one column."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) == 1:
        return _text_of_kind(values, kinds.pop(), name)
    apart = (_text_of_kind([each if type(each) is kind else None for each in values], kind, name) for kind in kinds)
    return pl.select(pl.coalesce(pl.repeat(None, len(values), dtype=pl.String), *apart)).to_series()


def _text_of_kind(values: Sequence[Any], kind: type, name: str) -> pl.Series:
    if kind is datetime.datetime:
        naive = pl.Series([None if each is None or each.tzinfo else each for each in values], dtype=pl.Datetime)
        aware = [each.astimezone(datetime.UTC) if each and each.tzinfo else None for each in values]
        return _typed_text(naive, name).fill_null(_typed_text(pl.Series(aware, dtype=pl.Datetime("us", "UTC")), name))
    if kind is memoryview:
        values = [each and bytes(each) for each in values]
    try:
        if kind in _DTYPES:
            return _typed_text(pl.Series(values, dtype=_DTYPES[kind]), name)
    except (TypeError, OverflowError):  # An integer beyond 64 bits.
        pass
    return objects_text(values, f"Column {name!r}")


def _typed_text(column: pl.Series, name: str) -> pl.Series:
    return as_text(column.to_frame(name)).to_series()
