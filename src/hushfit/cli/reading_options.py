"""The options of every command that reads a table. Each replaces a guess."""

from typing import Annotated

import typer

EncodingOption = Annotated[
    str | None, typer.Option("--encoding", metavar="NAME", help="The file's encoding, such as utf-8, gbk or cp1252.")
]
SeparatorOption = Annotated[
    str | None, typer.Option("--separator", metavar="MARK", help="What separates cells: one character, or 'tab'.")
]
HeaderLineOption = Annotated[
    int | None,
    typer.Option("--header-line", metavar="N", help="The line that names the columns, from 1. Names are published."),
]
SheetOption = Annotated[str | None, typer.Option("--sheet", metavar="NAME", help="The sheet of an xlsx workbook.")]
