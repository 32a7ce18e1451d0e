"""`hushfit psi`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from hushfit.cli import console
from hushfit.cli.parameters import JsonOption, option
from hushfit.errors import InputError
from hushfit.options import PsiOptions, SharedSumOptions


def psi(
    data: Annotated[str, typer.Argument(metavar="DATA", help="This side's table.")],
    ids: Annotated[list[str], option("--id", "COL", "The column of IDs. Repeat it for an ID of several parts.")],
    *,
    out: Annotated[
        Path | None,
        option("--out", "FILE", "A new file for the shared people's rows, or the figures. Default: standard output."),
    ] = None,
    size_only: Annotated[bool, option("--size-only", None, "Both learn how many are shared, and not who.")] = False,
    learner: Annotated[str, option("--learner", "both|me|partner", "Who learns the shared people.")] = "both",
    kinds: Annotated[list[str] | None, option("--kind", "text|phone|email", "What each --id holds, in order.")] = None,
    options: PsiOptions,
    max_partner_ids: Annotated[
        int | None, option("--max-partner-ids", "N", "Refuse a larger set. Default: 10 times yours, at least 100,000.")
    ] = None,
    summed: Annotated[
        str | None, option("--sum", "COL", "Both learn only a noisy count, total and mean of one side's column.")
    ] = None,
    summing: SharedSumOptions,
    as_json: JsonOption = False,
) -> None:
    """Find the people whom a partner holds too, while neither side sees the other's remaining IDs."""
    if summed is not None:
        if size_only or learner != "both" or max_partner_ids is not None:
            raise InputError(
                "With --sum both sides learn noisy figures alone, and ε covers any guessed IDs. Leave out --size-only, "
                "--learner and --max-partner-ids."
            )
        _sum(data, ids, summed, kinds or (), {**options, **summing}, out, as_json)
        return
    if stray := [name for name, value in summing.items() if value is not False]:
        raise InputError(f"--{stray[0]} belongs to --sum COL, which both sides give. Without it, the result is exact.")

    from hushfit.io.writing import table_bytes
    from hushfit.multiparty.intersection import psi as run

    found = run(
        data,
        ids,
        out=out,
        size_only=size_only,
        learner=learner,
        kinds=kinds or (),
        max_partner_ids=max_partner_ids,
        **options,
    )
    console.say("This result is exact: no ε covers it.")
    if as_json:
        console.print_json({name: value for name, value in vars(found).items() if name != "table"})
        return
    report = console.out
    if found.table is not None and out is None:
        report = console.say
        rows = table_bytes(found.table, ".csv")
        sys.stdout.buffer.write(console.plain(rows.decode()).encode() if sys.stdout.isatty() else rows)
    report(
        f"IDs here: {found.ids:,}. Rows without a usable ID: {found.unusable_rows:,}. "
        f"Rows that repeat one: {found.duplicate_rows:,}. IDs at the partner: {found.partner_ids:,}."
    )
    report("Only the partner learned the result." if found.shared is None else f"Shared IDs: {found.shared:,}.")
    if found.out is not None:
        report(f"Wrote {found.out}. Rows: {found.shared_rows:,}.")


def _sum(
    data: str,
    ids: Sequence[str],
    column: str,
    kinds: Sequence[str],
    options: dict[str, Any],
    out: Path | None,
    as_json: bool,
) -> None:
    from hushfit.cli.tables.stats import print_result
    from hushfit.multiparty.summing.job import compute
    from hushfit.runs.log import RunLog

    show = (lambda result: console.print_json(result.to_dict())) if as_json else print_result
    compute(data, ids, column, kinds, options, out, RunLog(), show)
