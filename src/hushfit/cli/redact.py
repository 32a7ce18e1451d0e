"""`hushfit redact`."""

import contextlib
import io
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Annotated, cast

import typer

from hushfit.cli.console import plain
from hushfit.cli.reading_options import EncodingOption
from hushfit.errors import InputError


def redact(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="Standard input by default.")] = None,
    no_names: Annotated[
        bool, typer.Option("--no-names", help="Leave names of people, places and organisations. Needs no model.")
    ] = False,
    jsonl: Annotated[bool, typer.Option("--jsonl", help='Read lines of {"text"}; write text and spans.')] = False,
    out: Annotated[Path | None, typer.Option("--out", metavar="FILE", help="Standard output by default.")] = None,
    pattern: Annotated[
        list[str] | None, typer.Option("--pattern", metavar="LABEL=REGEX", help="Mask this too. Repeatable.")
    ] = None,
    allow: Annotated[
        list[str] | None, typer.Option("--allow", metavar="TEXT", help="Never mask this. Repeatable.")
    ] = None,
    rules: Annotated[
        Path | None, typer.Option("--rules", metavar="FILE", help="A TOML file of patterns and allowed texts.")
    ] = None,
    english_model: Annotated[
        str | None, typer.Option("--english-model", metavar="NAME", help="A Hugging Face name or folder.")
    ] = None,
    encoding: EncodingOption = None,
) -> None:
    """Mask personal details in English and Chinese text. Best effort; spends no budget."""
    from hushfit.redact import files
    from hushfit.redact.redactor import Redactor
    from hushfit.redact.rules import read_rules

    patterns, allowed = read_rules(rules) if rules else ({}, [])
    for entry in pattern or []:
        label, _, expression = entry.partition("=")
        if not expression:
            raise InputError(r"--pattern takes LABEL=REGEX, as in --pattern 'STAFF_ID=E\d{6}'.")
        if label in patterns:
            raise InputError(f"The label {label} has two patterns. Join them with |, or use another label.")
        patterns[label] = expression
    with _reading(file) as source, _writing(out) as target:
        redactor = Redactor(not no_names, english=english_model, patterns=patterns, allow=allowed + (allow or []))
        mask, on_screen = files.redact_json_lines if jsonl else files.redact_text, target.isatty()
        for text in mask(redactor, files.read_text(source, encoding)):
            # A lone surrogate can come only from a JSON escape, and goes back as one.
            target.write((plain(text) if on_screen else text).encode(errors="backslashreplace"))
            target.flush()


def _reading(file: Path | None) -> contextlib.AbstractContextManager[io.BufferedReader]:
    if file is None or str(file) == "-":
        return contextlib.nullcontext(cast(io.BufferedReader, sys.stdin.buffer))
    try:
        return file.open("rb")
    except OSError as error:
        raise InputError(f"Can't read {file}: {error.strerror}. Give the path of a text file.") from None


@contextlib.contextmanager
def _writing(out: Path | None) -> Iterator[IO[bytes]]:
    """`out` appears only when it is complete, so it may be the input itself."""
    if out is None:
        yield sys.stdout.buffer
        return
    if out.exists() and not out.is_file():
        raise InputError(f"{out} isn't a file. Give --out a file's path.")
    out = out.resolve()
    try:
        with tempfile.TemporaryDirectory(dir=out.parent, prefix=".hushfit-") as folder:
            draft = Path(folder, out.name)
            with draft.open("wb") as target:
                yield target
                os.fsync(target.fileno())  # Or a power cut could leave neither the input nor its replacement.
            if out.exists():
                draft.chmod(out.stat().st_mode)
            draft.replace(out)
    except OSError as error:
        raise InputError(f"Can't write {out}: {error.strerror}. Give --out another path, or free space.") from None
