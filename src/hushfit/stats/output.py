"""An answer as a frame, and as files that are checked before the charge and never lost after it."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl

from hushfit.errors import InputError
from hushfit.io.text import names_of
from hushfit.options import Place
from hushfit.stats.figures import Answer
from hushfit.system.files import create_file, rescue
from hushfit.system.interrupts import uninterrupted
from hushfit.system.paths import expanded
from hushfit.system.terminal import say


@dataclass(frozen=True)
class Outputs:
    """Where an answer's table and its picture go."""

    table: Path | None
    picture: Path | None

    @classmethod
    def checked(cls, table: Place | None, picture: Place | None) -> Self:
        """Refuses a name of the wrong form, a file that exists and a place that can't be written to."""
        outputs = cls(None if table is None else Path(table), None if picture is None else picture_path(picture))
        if outputs.table:
            _form_of(outputs.table)
        for path in filter(None, (outputs.table, outputs.picture)):
            create_file(path, b"\n")
            expanded(path).unlink()
        return outputs

    def write(self, answer: Answer, remarks: Sequence[str]) -> None:
        files = {self.table: table_of(answer, _form_of(self.table))} if self.table else {}
        if self.picture:
            files[self.picture] = picture_of(answer, remarks)
        write_paid(answer, files)


def frame_of(answer: Answer) -> pl.DataFrame:
    figures = answer.figures
    columns = [pl.Series("statistic", [figure.statistic for figure in figures], pl.String)]
    if any(figure.key is not None for figure in figures):
        columns.append(pl.Series("key", [None if each.key is None else str(each.key) for each in figures], pl.String))
    are_dates = {isinstance(figure.value, str) for figure in figures if figure.value is not None}
    for name in ("value", "low", "high"):
        values = [getattr(figure, name) for figure in figures]
        if True not in are_dates:
            columns.append(pl.Series(name, values, pl.Float64))
        elif False not in are_dates:
            columns.append(pl.Series(name, [day and datetime.date.fromisoformat(day) for day in values], pl.Date))
        else:
            columns.append(pl.Series(name, [*map(_written, values)], pl.String))
    taken = {column.name for column in columns}
    sides = []
    for place, name in enumerate(names_of(answer.by)):
        while name in taken:
            name = f"by {name}"
        taken.add(name)
        sides.append(pl.Series(name, [figure.labels[place] for figure in figures], pl.String))
    return pl.DataFrame([*sides, *columns])


def table_of(answer: Answer, form: str) -> bytes:
    """The content of a table file, whose `form` is a suffix such as `.csv`."""
    from hushfit.io.writing import table_bytes

    frame = frame_of(answer)
    if form != ".parquet":
        frame = pl.DataFrame([pl.Series(each.name, [*map(_written, each)], pl.String) for each in frame])
    return table_bytes(frame, form)


def picture_of(answer: Answer, remarks: Sequence[str]) -> bytes:
    from hushfit.stats.chart import chart

    return chart(answer, remarks).encode()


def picture_path(place: Place) -> Path:
    if Path(place).suffix.lower() != ".svg":
        raise InputError(f"A plot is drawn as SVG, which {place} doesn't promise. End its name in .svg.")
    return Path(place)


@uninterrupted()
def write_paid(answer: Answer, files: Mapping[Path, bytes]) -> None:
    """Writes new files. What can't be written goes to a rescued folder, or else to standard error."""
    failures = {}
    for path, content in files.items():
        try:
            create_file(path, content)
        except InputError as error:
            failures[path] = error
    if not failures:
        return

    def write_again(folder: Path) -> None:
        for path in failures:
            create_file(folder / f"answer{''.join(path.suffixes[-2:])}", files[path])

    if (folder := rescue(write_again)) is None:
        say(table_of(answer, ".csv").decode("utf-8-sig"))
    cause = next(iter(failures.values())).as_written
    raise InputError(f"{cause} The answer is paid for, and is {f'kept in {folder}' if folder else 'above'}.")


def _form_of(path: Path) -> str:
    from hushfit.io.writing import form_of

    return form_of(path)


def _written(value: object) -> str | None:
    if value is None:
        return None
    return f"{value:.15g}" if isinstance(value, float) else str(value)
