"""Fake rows for building a pipeline. They come from a released schema alone, so they cost no budget."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hushfit.errors import InputError
from hushfit.io.keys import ETC
from hushfit.io.numbers import write_numbers
from hushfit.io.writing import form_of, table_bytes
from hushfit.runs.run import Run, load_table_run
from hushfit.system.files import check_new_file, create_file
from hushfit.system.paths import expanded
from hushfit.table_model.encoding import Floats
from hushfit.table_model.model import class_shares
from hushfit.table_model.prefixes import keys_of
from hushfit.table_model.schema import Column, Schema, read_schema

_MOST_CELLS = 50_000_000


def fake_rows(
    run_or_schema: Run | Schema | dict[str, Any] | str | os.PathLike[str],
    n: int,
    *,
    out: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    identity: str | os.PathLike[str] | None = None,
) -> pl.DataFrame:
    """Draws fake rows for building a pipeline, with each column's shares and no relation between columns.

    The one exception is that a count or an amount tends to be larger where the exposure is.

    Args:
        run_or_schema: A run or its path, or a released schema as an object, a dictionary or a file.
        n: The number of rows.
        out: A new table file to write them to as well. Its suffix gives the format.
        seed: Repeats the same rows. It protects nothing.
        identity: The age identity or SSH key that opens a sealed run. By default, your own.

    Returns:
        A Polars frame. The unit's column has placeholder IDs, and other dropped columns are empty.

    Raises:
        InputError: The schema doesn't say how common each value is, `n` is out of range, or `out` exists.
        PolicyError: The saved run is revoked.
        VerificationError: Its files were changed, or it failed its audit.

    Guarantee:
        The rows come from the released schema alone, so its run's (ε, δ) covers them and nothing is spent.

    Example:
        >>> hushfit.fake_rows("runs/a", 100).height
        100
    """
    if out is not None:
        form_of(Path(out))
        check_new_file(Path(out))
    schema = _schema_of(run_or_schema, identity)
    used = [column for column in schema.columns if column.kind != "dropped"]
    if not used or not all(column.has_levels and column.shares for column in used):
        raise InputError("This schema doesn't say how common each value is. Give a run, or its release/schema.json.")
    most = _MOST_CELLS // len(schema.columns)
    if not isinstance(n, int | np.integer) or not 1 <= n <= most:
        raise InputError(f"--rows is a whole number from 1 to {most:,} for this schema, not {n!r}.")
    if seed is not None and seed < 0:
        raise InputError(f"--seed is 0 or more, not {seed}.")
    rows = draw_rows(schema, int(n), np.random.default_rng(seed))
    if out is not None:
        text = [write_numbers(each) if each.dtype.is_float() else each.cast(pl.String) for each in rows]
        create_file(Path(out), table_bytes(pl.DataFrame(text), form_of(Path(out))))
    return rows


def _schema_of(source: Any, identity: str | os.PathLike[str] | None) -> Schema:
    if isinstance(source, Run):
        return source.schema
    if isinstance(source, Schema | dict):
        return read_schema(source)
    if Path(source).suffix.lower() in (".json", ".toml"):
        return read_schema(expanded(source))
    return load_table_run(source, identity=identity).schema


def draw_rows(schema: Schema, count: int, generator: np.random.Generator) -> pl.DataFrame:
    """Draws fake rows. The unit's column gets a placeholder ID for each, and other dropped columns stay empty."""
    rows = pl.DataFrame({column.name: _cells(schema, column, count, generator) for column in schema.columns})
    task = schema.task
    if task is None or task.exposure not in rows.columns or task.target not in rows.columns:
        return rows
    return rows.with_columns(_by_exposure(rows[task.target], rows[task.exposure], generator))


def _by_exposure(targets: pl.Series, exposures: pl.Series, generator: np.random.Generator) -> pl.Series:
    """The same targets, with the large ones on the rows where an event would come first at an even rate."""
    luck = exposures.fill_null(0).to_numpy() / generator.exponential(size=len(exposures))
    known = np.flatnonzero(targets.is_not_null())
    return targets.clone().scatter(known[np.argsort(luck[known])], targets.drop_nulls().sort())


def _cells(schema: Schema, column: Column, count: int, generator: np.random.Generator) -> pl.Series:
    if column.kind == "dropped":
        if (column.reason or "").endswith("it says whose each row is"):
            return "fake-" + pl.int_range(1, count + 1, eager=True).cast(pl.String)
        return pl.repeat(None, count, dtype=pl.String, eager=True)
    shares = np.array(column.shares) / np.sum(column.shares or ())
    task = schema.task
    if column.kind != "category":
        is_size = task is not None and task.kind in ("count", "amount") and column.name == task.target
        values = _numbers(np.array(column.bins), shares, count, generator, keep_zeros=is_size)
        if task and column.name in task.roles and (task.has_log_link or column.name != task.target):
            values = values.clip(min=0)
        is_count = is_size and task is not None and task.kind == "count"
        return _typed(values, column.knowing(whole_numbers=True) if is_count else column)
    if task and task.classes and task.target == column.name:
        names = [*task.classes, None]
        shares = np.append(class_shares(schema) * (1 - shares[-1]), shares[-1])
    elif column.prefix:
        names = [*_codes(column), None]
    else:
        other = "(other)"
        while other in column.keys:
            other = f"({other})"
        names = [*(column.categories or ()), other, None]
    return pl.Series(names, dtype=pl.String).gather(generator.choice(len(names), count, p=shares))


def _codes(column: Column) -> list[str]:
    """A code of each group, and then one of none."""
    groups = column.keys
    strangers = pl.Series(["(other)", *map(chr, range(0x4E00, 0x4E01 + len(groups)))])
    codes = pl.Series([group.removesuffix(ETC) for group in groups], dtype=pl.String)
    # Without its ending, a group such as `na…` would spell a missing value.
    read = zip(codes, keys_of(codes, column.prefix), groups, strict=True)
    other = strangers.filter(~keys_of(strangers, column.prefix).is_in(groups))[0]
    return [*(code if key == group else group for code, key, group in read), other]


def _numbers(bins: Floats, shares: Floats, count: int, generator: np.random.Generator, keep_zeros: bool) -> Floats:
    """Draws numbers with the bins' shares.

    Two neighbouring bins give equal weight to the values between them, which keeps the shares and any spike.
    """
    levels = generator.choice(len(shares), count, p=shares)
    neighbours = np.clip(levels + generator.choice([-1, 1], count), 0, len(bins) - 1)
    moves = generator.random(count) * shares[levels] < shares[neighbours]
    own = np.append(bins, np.nan)[levels]
    if keep_zeros:  # A zero means that nothing happened, so it doesn't shade into the small values.
        moves &= (own != 0) & (bins[neighbours] != 0)
    return own + np.where(moves, generator.random(count), 0) * (bins[neighbours] - own)


def _typed(values: Floats, column: Column) -> pl.Series:
    numbers = pl.Series(values, nan_to_null=True)
    bins = np.array(column.bins)
    if column.kind == "date":
        return numbers.round().cast(pl.Int32).cast(pl.Date)
    if column.whole_numbers:
        return numbers.round().cast(pl.Int64) if np.abs(bins).max() < 2**63 else numbers.round()
    if len(bins) == 1:
        return numbers
    return numbers.round(max(2 - math.floor(math.log10(np.diff(bins).min())), 0))
