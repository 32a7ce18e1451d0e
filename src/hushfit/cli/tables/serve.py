"""`hushfit serve`."""

from pathlib import Path
from typing import Annotated, TypedDict

import typer

from hushfit.options import (
    BudgetOptions,
    ColumnMapping,
    ConsentOptions,
    Declared,
    Delta,
    Identity,
    ReadingOptions,
    UnitOptions,
)
from hushfit.system.extras import require
from hushfit.system.option_groups import Option


class _ServerOptions(TypedDict, total=False):
    identity: Identity
    mapping: ColumnMapping
    detail: Annotated[str, Option("LEVEL", "label, coarse (the default) or exact.")]
    threshold: Annotated[float, Option("P", "Predict the positive class where its probability is at least P.")]
    encrypted: Annotated[bool, Option(None, "Also take encrypted rows. Needs --detail exact.", False)]
    host: Annotated[str, Option("HOST", "Default: 127.0.0.1. Beyond loopback it needs TLS.")]
    port: Annotated[int, Option("N", "Default: 8000. 0 picks a free one.")]
    tls_cert: Annotated[Path, Option("FILE", "The certificate chain, as PEM.")]
    tls_key: Annotated[Path, Option("FILE", "Its private key, as PEM.")]
    behind_tls_proxy: Annotated[bool, Option(None, "A proxy in front provides TLS.", False)]
    rate_limit: Annotated[int, Option("N", "Rows a minute for a key. Default: 6000.")]
    max_rows: Annotated[int, Option("N", "In one request. Default: 1000.")]
    max_body_bytes: Annotated[int, Option("N", "Default: 1 MiB.")]
    log_days: Annotated[float, Option("N", "How long the log is kept. Default: 30.")]


class _TableOptions(TypedDict, total=False):
    data: Annotated[str, Option("DATA", "Serve noisy statistics of this table.")]
    stats_epsilon: Annotated[float, Option("E", "The most that one query spends. Default: 0.5.")]


class _StatsOptions(_TableOptions, BudgetOptions, UnitOptions, ConsentOptions, ReadingOptions, total=False):
    delta: Delta
    schema: Declared


class _ChatOptions(TypedDict, total=False):
    chat_upstream: Annotated[str, Option("URL", "Front this OpenAI-compatible API, such as https://HOST/v1.")]
    chat_key_env: Annotated[str, Option("NAME", "The variable with its key. Default: HUSHFIT_CHAT_KEY.")]
    index: Annotated[Path, Option("FILE", "Also block replies close to these records.")]
    no_names: Annotated[bool, Option(None, "Mask patterns only, and leave names in chat.", False)]
    no_reply_names: Annotated[bool, Option(None, "Leave the names that the model itself writes.", False)]
    chat_pass: Annotated[list[str], Option("FIELD", "Send this field too, such as store or user. Repeatable.")]
    chat_labels: Annotated[list[str], Option("LABEL", "Hide these: default, all, PLACE and so on. Repeatable.")]
    chat_allow: Annotated[list[str], Option("TEXT", "Never hide this. Repeatable.")]
    chat_rules: Annotated[Path, Option("FILE", "A TOML file of patterns and allowed texts.")]
    restore_from: Annotated[list[str], Option("ROLE", "Whose values come back, or none. Default: every role's.")]
    restore_in_tool: Annotated[list[str], Option("NAME", "Give this tool the real values. Repeatable.")]


def serve(
    run: Annotated[
        Path | None, typer.Argument(metavar="[RUN]", help="A run folder, its release alone, or a sealed run.")
    ] = None,
    *,
    options: _ServerOptions,
    stats: _StatsOptions,
    chat: _ChatOptions,
) -> None:
    """Serve predictions, noisy statistics or masked chat over HTTP, to callers with API keys."""
    require("Serving", "fastapi", "httpx", "uvicorn", *(["tenseal"] if options["encrypted"] else []))

    from hushfit.serving import server
    from hushfit.serving.settings import Settings

    server.serve(Settings(run=run, **options, **stats, **chat))
