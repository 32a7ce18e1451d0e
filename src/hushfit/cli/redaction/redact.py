"""`hushfit redact`."""

import io
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Annotated

import typer

from hushfit.cli.console import plain
from hushfit.errors import InputError
from hushfit.options import Encoding
from hushfit.system.files import replace_file
from hushfit.system.paths import expanded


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
    encoding: Encoding = None,
) -> None:
    """Mask personal details in English and Chinese text. Best effort; spends no budget."""
    from hushfit.redact import files
    from hushfit.redact.redactor import Redactor
    from hushfit.redact.rules_file import read_rules

    patterns, allowed = read_rules(rules) if rules else ({}, [])
    for entry in pattern or []:
        label, _, expression = entry.partition("=")
        if not expression:
            raise InputError(r"--pattern takes LABEL=REGEX, as in --pattern 'STAFF_ID=E\d{6}'.")
        if label in patterns:
            raise InputError(f"The label {label} has two patterns. Join them with |, or use another label.")
        patterns[label] = expression

    def masked(source: io.BufferedReader) -> Iterator[bytes]:
        redactor = Redactor(not no_names, english=english_model, patterns=patterns, allow=allowed + (allow or []))
        suffix = next((path.suffix for path in (file, out) if path and path.suffix), "")
        mask = files.redact_json_lines if jsonl else partial(files.redact_text, suffix=suffix)
        on_screen = out is None and sys.stdout.buffer.isatty()
        blocks = files.read_text(source, encoding, is_slow=not no_names)
        for text in mask(redactor, blocks if on_screen else files.with_progress(blocks, source)):
            # A lone surrogate can come only from a JSON escape, and goes back as one.
            yield (plain(text) if on_screen else text).encode(errors="backslashreplace")

    with files.opened(file) as source:
        if out is not None:
            _write(expanded(out), masked(source), [source, rules and expanded(rules)])
            return
        for chunk in masked(source):
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()


def _write(out: Path, chunks: Iterator[bytes], inputs: list[IO[bytes] | Path | None]) -> None:
    """`out` may replace an earlier output, whose rights it keeps, but never one of the `inputs`."""
    if out.exists() and not out.is_file():
        raise InputError(f"{out} isn't a file. Give --out a file's path.")
    if out.exists() and any(_is_same_file(each, out) for each in filter(None, inputs)):
        raise InputError(f"{out} is being read, and masking can't be undone. Give --out another path.")
    earlier = out.stat() if out.exists() else None
    replace_file(out.resolve(), chunks)
    if earlier is not None:
        out.chmod(earlier.st_mode)


def _is_same_file(source: IO[bytes] | Path, out: Path) -> bool:
    """By device and inode, which see through links and through the shell's `<`."""
    try:
        return os.path.samestat(source.stat() if isinstance(source, Path) else os.fstat(source.fileno()), out.stat())
    except OSError:  # A stream in memory has no descriptor.
        return False
