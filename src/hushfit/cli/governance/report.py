"""`hushfit report`."""

from pathlib import Path
from typing import Annotated

import typer

from hushfit.cli import attest_options as attest
from hushfit.cli.console import out as show
from hushfit.cli.console import print_json, say
from hushfit.cli.loading import importing
from hushfit.cli.parameters import JsonOption, option


def report(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder or, with --out, its release alone.")],
    *,
    answers: Annotated[
        Path | None,
        option("--answers", "FILE", "What people state. Default: a template in internal/, or else beside --out."),
    ] = None,
    laws: Annotated[
        list[str] | None, option("--law", "gdpr|pipl", "A law to cite; may be repeated. Default: those in the answers.")
    ] = None,
    lang: Annotated[str, option("--lang", "en|zh", "English or Chinese. Default: en.")] = "en",
    out: Annotated[
        Path | None, option("--out", "FILE", "A new .html, .md or .csv file. Default: a page in the internal folder.")
    ] = None,
    sign: Annotated[bool, typer.Option("--sign", help="Sign the file with your key, for `hushfit verify`.")] = False,
    site: Annotated[
        str | None, option("--site", "NAME", "In a federation, your site. Default: the one that this ledger paid as.")
    ] = None,
    keys: Annotated[list[Path] | None, option("--key", "FILE", "A signer's public key that you trust.")] = None,
    origin: attest.OriginOptions,
    policy: attest.MadeUnderOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a run's impact assessment, citing the laws that you name. Exits with 4 if a computed item fails."""
    with importing():
        from hushfit.compliance.assessment import report as workflow

    expected = attest.expectation_if_given(origin)
    assessment = workflow.report(
        run,
        answers=answers,
        laws=laws or (),
        lang=lang,
        out=out,
        sign=sign,
        site=site,
        keys=keys or (),
        expected=expected,
        policy=policy,
    )
    if as_json:
        print_json(assessment.to_dict())
    else:
        show(assessment)
    say(assessment.written)
    assessment.raise_if_failed()
