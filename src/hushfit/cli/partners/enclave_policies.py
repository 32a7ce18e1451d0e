"""`hushfit enclave policy`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hushfit.cli import console
from hushfit.cli.parameters import App, option
from hushfit.cli.tables.stats import StatisticArgument, parse_bins
from hushfit.errors import InputError
from hushfit.options import IdRuleOptions, ReadingOptions, StatsPolicyOptions, Target, TrainPolicyOptions

if TYPE_CHECKING:
    from hushfit.enclave.protocol.policy import EnclavePolicy

app = App(help="Write the policy that every owner holds a copy of.", no_args_is_help=True)

PolicyOutOption = Annotated[Path, option("--out", "POLICY", "A new file for the policy.")]
OwnerOption = Annotated[list[str], option("--owner", "NAME=FILE", "An owner and its `hushfit key`. May be repeated.")]
RecipientOption = Annotated[
    list[str] | None, option("--recipient", "NAME", "Who gets the result. May be repeated. Default: every owner.")
]


@app.command("train")
def train_policy(
    owner: OwnerOption,
    like: Annotated[str, option("--like", "DATA", "A table with the shared header. Only its names are taken.")],
    target: Target,
    out: PolicyOutOption,
    *,
    recipient: RecipientOption = None,
    options: TrainPolicyOptions,
    reading: ReadingOptions,
) -> None:
    """A private model on the pooled tables."""
    from hushfit import enclaves as enclave
    from hushfit.io.table import ReadOptions, read_table

    policy = enclave.train_policy(
        _owners_of(owner),
        read_table(like, ReadOptions(**reading)).cells.columns,
        target,
        recipients=recipient or (),
        **options,
    )
    _write(policy, out)


@app.command()
def stats(
    statistic: StatisticArgument,
    owner: OwnerOption,
    out: PolicyOutOption,
    *,
    column: Annotated[str | None, typer.Argument(metavar="[COL]", help="Optional for count.")] = None,
    recipient: RecipientOption = None,
    options: StatsPolicyOptions,
) -> None:
    """One noisy statistic of the pooled tables."""
    from hushfit.enclave.jobs.policies import stats_policy

    parse_bins(options)
    _write(stats_policy(_owners_of(owner), statistic, column, recipients=recipient or (), **options), out)


@app.command()
def intersect(
    owner: OwnerOption,
    out: PolicyOutOption,
    *,
    recipient: RecipientOption = None,
    size_only: Annotated[bool, option("--size-only", None, "Recipients learn how many are shared, not who.")] = False,
    most_ids: Annotated[int, option("--max-ids", "N", "The most IDs that one owner may bring.")] = 100_000,
    kinds: Annotated[list[str] | None, option("--id-kind", "text|phone|email", "One for each part of the ID.")] = None,
    rules: IdRuleOptions,
) -> None:
    """The people whom every owner holds. It is exact: no ε covers it."""
    from hushfit.enclave.jobs.policies import intersect_policy

    policy = intersect_policy(
        _owners_of(owner),
        recipients=recipient or (),
        size_only=size_only,
        most_ids=most_ids,
        kinds=kinds or (),
        **rules,
    )
    _write(policy, out)


@app.command()
def predict(
    owner: OwnerOption,
    recipient: Annotated[str, option("--recipient", "NAME", "Who sends the rows. The other owner sends the model.")],
    out: PolicyOutOption,
    run: Annotated[Path | None, option("--run", "RUN", "The model. Only its input columns' names are taken.")] = None,
    column: Annotated[list[str] | None, option("--column", "COL", "An input, in place of --run. Repeat it.")] = None,
    detail: Annotated[str, option("--detail", "label|coarse|exact", "How much of each answer is given.")] = "coarse",
    most_rows: Annotated[int, option("--max-rows", "N", "The most rows that are answered.")] = 10_000,
) -> None:
    """Predictions by one owner's model on the other's rows."""
    from hushfit.data.mapping.new_rows import words_hint
    from hushfit.enclave.jobs.policies import predict_policy
    from hushfit.runs.predict import input_schema
    from hushfit.runs.run import load_table_run
    from hushfit.system.terminal import say

    if (run is None) == (not column):
        raise InputError("Name the model's inputs with either --run or --column.")
    columns = column or []
    if run is not None:
        inputs = input_schema(load_table_run(run).schema).columns
        columns = [each.name for each in inputs]
        if hint := words_hint(inputs):
            say(f"An enclave takes no raw text. {hint}")
    _write(predict_policy(_owners_of(owner), recipient, columns, detail=detail, most_rows=most_rows), out)


def _owners_of(pairs: list[str]) -> dict[str, str]:
    owners = {name: path for name, _, path in (pair.partition("=") for pair in pairs) if path}
    if len(owners) < len(pairs):
        raise InputError("--owner takes NAME=FILE, and each name once.")
    return owners


def _write(policy: "EnclavePolicy", out: Path) -> None:
    from hushfit.enclaves import write_policy

    write_policy(policy, out)
    console.out(f"Wrote {out}. Give a copy to every owner, and to whoever starts the enclave.")
