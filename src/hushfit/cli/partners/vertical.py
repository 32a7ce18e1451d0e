"""`hushfit vertical`."""

from pathlib import Path
from typing import Annotated

import typer

from hushfit.cli.console import out as show
from hushfit.cli.console import print_json, say
from hushfit.cli.parameters import App, DataArgument, JsonOption, OptionalRunOutOption, RunOutOption, option
from hushfit.cli.tables.train import show_metrics, show_run
from hushfit.errors import InputError
from hushfit.options import (
    Abandon,
    DateOrder,
    PartnerOptions,
    Patience,
    ReadingOptions,
    VerticalScoreOptions,
    VerticalSimulateOptions,
    VerticalTrainOptions,
)
from hushfit.system.option_groups import filled

app = App(help="Train and score with a partner who holds other columns of the same people.", no_args_is_help=True)

_DEALER = option("--dealer", "HOST:PORT", "Where the dealer listens.")
_DEALER_KEY = option("--dealer-key", "FILE", "What the dealer's `hushfit key` prints.")


@app.command()
def train(
    data: DataArgument,
    out: RunOutOption,
    *,
    options: VerticalTrainOptions,
    dealer: Annotated[str | None, _DEALER] = None,
    dealer_key: Annotated[Path | None, _DEALER_KEY] = None,
    abandon: Abandon = False,
    as_json: JsonOption = False,
) -> None:
    """Train a private regression on both sides' columns. Each side charges its own budget the whole ε.

    No third party is needed. If the run breaks off, both sides repeat their commands, and it resumes at no cost.
    """
    from hushfit import vertical

    result = vertical.train(data, out=out, dealer=dealer, dealer_key=dealer_key, abandon=abandon, **options)
    if not isinstance(result, Path):
        show_run(result, as_json)
    elif as_json:
        print_json({"path": str(result), "epsilon": options["epsilon"]})
    else:
        show(f"This side's share of the model is in {result}. Use it with `hushfit vertical score`.")


@app.command()
def simulate(
    first: Annotated[str, typer.Argument(metavar="A", help="One party's table.")],
    second: Annotated[str, typer.Argument(metavar="B", help="The other party's table.")],
    *,
    out: OptionalRunOutOption = None,
    explore: Annotated[bool, option("--explore", None, "Train without noise; keep no model, spend nothing.")] = False,
    options: VerticalSimulateOptions,
    as_json: JsonOption = False,
) -> None:
    """Run both parties in this process, and check the result against plaintext training."""
    if (out is None) != explore:
        raise InputError("Name a new folder for the run with --out, or look first with --explore. Give one of them.")
    from hushfit import vertical

    if not explore:
        show_run(vertical.simulate(first, second, out=out, **options), as_json)
        return
    found = vertical.explore(first, second, **options)
    if as_json:
        print_json({"budget": found.budget, **found.metrics.as_fields(), "plaintext_gap": found.gap})
    else:
        show_metrics(found.metrics, found.schema, "Quality without noise in training; no model was kept")
        show(f"Predictions differ from plaintext training's by {found.gap:.2g} on average.")
    say("These figures weren't charged, so they are for you alone: don't publish them.")


@app.command()
def score(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="This side's folder from `vertical train`.")],
    data: DataArgument,
    *,
    out: Annotated[Path | None, option("--out", "FILE", "A new table for the scores. One side gives it.")] = None,
    dealer: Annotated[str | None, _DEALER] = None,
    dealer_key: Annotated[Path | None, _DEALER_KEY] = None,
    options: VerticalScoreOptions,
    date_order: DateOrder = None,
) -> None:
    """Score the people whom both sides hold. Scores are rounded and repeats limited, but no ε covers them."""
    import polars as pl

    from hushfit import vertical
    from hushfit.io.writing import form_of, table_bytes
    from hushfit.multiparty.partner import result_file
    from hushfit.system.files import create_file

    form = None if out is None else form_of(result_file(out))
    scores = vertical.score(
        run, data, receive=out is not None, dealer=dealer, dealer_key=dealer_key, date_order=date_order, **options
    )
    if out is None:
        say("The partner has its scores.")
        return
    assert scores is not None and form is not None
    create_file(out, table_bytes(scores if form == ".parquet" else scores.cast(pl.String), form))
    say(f"Wrote the scores to {out}.")


@app.command()
def dealer(
    listen: Annotated[str, option("--listen", "[HOST:]PORT", "Wait here. A port alone means this machine only.")],
    party_keys: Annotated[list[Path], option("--party-key", "FILE", "What a party's `hushfit key` prints. Twice.")],
    patience: Patience = 300,
) -> None:
    """Deal the randomness for one job. The dealer sees only shapes, and must be independent of both parties."""
    from hushfit.multiparty.partner import serve_dealer

    operations, sent = serve_dealer(listen, party_keys, patience)
    say(f"The job is done: {operations:,} operations, {sent / 1e6:,.1f} MB dealt.")


@app.command()
def infer(
    low: Annotated[float, option("--low", "X", "No input is below this. The partner is told.")],
    high: Annotated[float, option("--high", "X", "No input is above this. The partner is told.")],
    *,
    dealer_address: Annotated[str | None, _DEALER] = None,
    dealer_key: Annotated[Path | None, _DEALER_KEY] = None,
    model: Annotated[Path | None, option("--model", "FILE", "Safetensors of numbered Linear layers.")] = None,
    activation: Annotated[
        str | None, option("--activation", "relu", "With --model: what lies between its layers. The file doesn't say.")
    ] = None,
    only_class: Annotated[bool, option("--only-class", None, "With --model: give only the arg-max.")] = False,
    most_rows: Annotated[int | None, option("--most-rows", "N", "With --model: refuse more. Default: 10,000.")] = None,
    check: Annotated[str | None, option("--check", "TABLE", "With --model: your own rows to check it on.")] = None,
    rows: Annotated[str | None, option("--rows", "TABLE", "Its columns are the net's inputs, in order.")] = None,
    out: Annotated[Path | None, option("--out", "FILE", "With --rows: a new table for the answers.")] = None,
    partnering: PartnerOptions,
    reading: ReadingOptions,
) -> None:
    """Run one side's ReLU net on the other side's rows. Only the owner of the rows sees them, or the answers.

    This job needs a dealer: an independent third party that runs `hushfit vertical dealer`.
    """
    if dealer_address is None or dealer_key is None:
        raise InputError(
            "Unlike training and scoring, `vertical infer` needs a dealer: an independent third party that runs "
            "`hushfit vertical dealer`. Both sides give its address as --dealer, and its key as --dealer-key."
        )
    from hushfit.io.table import ReadOptions
    from hushfit.io.writing import form_of
    from hushfit.multiparty.partner import dealer_channel, partner_channel, result_file
    from hushfit.multiparty.shared_inference import MOST_ROWS, Net, Rows, answers_file, numbers_in
    from hushfit.system.files import create_file

    meeting = partner_channel(**filled(PartnerOptions, partnering))
    dealer = dealer_channel(dealer_address, dealer_key, partnering["patience"])
    read_as = ReadOptions(**reading)
    if model and not (rows or out):
        most_rows = MOST_ROWS if most_rows is None else most_rows
        own = None if check is None else numbers_in(check, read_as)
        net = Net.of(model, low, high, activation=activation, only_class=only_class, most_rows=most_rows, test_rows=own)
        say(f"Checked {len(net.layers)} Linear layers with ReLU between: within {net.error:.1e} of the plaintext.")
        with meeting as (partner, _), dealer as dealing:
            count = net.answer(partner, dealing)
        say(f"Answered {count:,} rows. Answers reveal something of the model, and enough of them can copy it.")
    elif rows and out and not (model or activation or only_class or check) and most_rows is None:
        form = form_of(result_file(out))
        own_rows = Rows.of(numbers_in(rows, read_as), low, high)
        with meeting as (partner, _), dealer as dealing:
            answers = own_rows.ask(partner, dealing)
        create_file(out, answers_file(answers, form))
        say(f"Wrote {len(answers):,} answers to {out}.")
    else:
        raise InputError("One side gives --model and its options. The other gives --rows and --out.")
    say(f"{partner.traffic.rounds:,} rounds, {(partner.traffic.sent + partner.traffic.received) / 1e6:,.1f} MB.")
