"""What `erase` leaves of a source: a new file or folder, or else word of what the operator must delete."""

import shutil
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from hushfit.errors import InputError
from hushfit.io.cells import category_keys
from hushfit.io.rewriting import Remainder, can_rewrite
from hushfit.io.sources.batches import TableStream
from hushfit.io.sources.formats import Format
from hushfit.io.sources.listing import check_outside
from hushfit.io.sql_address import is_database
from hushfit.io.table import ReadOptions
from hushfit.io.text import fold_name
from hushfit.option_names import either
from hushfit.parts import Part, Parts
from hushfit.system.files import check_new_file, rename, sync
from hushfit.system.plurals import plural

_STAGING = ".hushfit-partial-"  # Hidden, so that no glob takes it for a part.
_ELSEWHERE = "Choose another place, or free space."


def check_out(data: Any, is_frame: bool, target: Path | None) -> None:
    """Refuses an `--out` that is wrong whatever the source holds."""
    if target is None:
        return
    if is_frame:
        raise InputError("A frame takes no --out: see the result's table.")
    if is_database(data):
        raise InputError(
            "Hushfit neither changes a database nor copies it. Leave out --out to record the request, and then delete "
            "their rows there."
        )
    check_new_file(target)
    check_outside(target, data)


def check_source(stream: TableStream, target: Path | None) -> None:
    """Refuses files that can be rewritten and have no `target`, and those that can't and have one."""
    kind = _not_rewritten(stream)
    if kind and target:
        raise InputError(
            f"Hushfit can't write {kind} with all its labels and codes. Leave out --out to record the request, and "
            "then delete their rows with the program that made it."
        )
    if stream.files and not (kind or target):
        raise InputError("A file or a folder needs --out, for the table without them.")


def left_to_do(stream: TableStream, options: ReadOptions, id_column: str, rows: int) -> str:
    """What the operator must delete from a source that isn't rewritten. It quotes no ID, since messages get logged."""
    if kind := _not_rewritten(stream):
        place = f"with the program that made it, since Hushfit can't write {kind}"
    else:
        place = f"from {options.table!r}" if options.table else "from the tables that the query reads"
    return (
        f"The source is unchanged, and still holds them. Delete the {rows:,} {plural('row', rows)} with their "
        f"{id_column!r} {place}. Do the same in other tables that hold them, and in copies and backups. An ID may be "
        f"spelt there in several ways, which {either('--json', '`ids_to_delete`')} lists."
    )


def write_remainder(
    stream: TableStream, options: ReadOptions, staying: Parts, theirs: Part, id_column: str, target: Path
) -> list[str]:
    """Writes the stream's files without `theirs`, whole or not at all, and returns notes for the operator."""
    columns = {fold_name(name): name for name in staying.header.cells.columns}

    @cache
    def forgotten(name: str) -> set[str]:
        """The keys of their IDs and of their cells in this column, unless someone who stays has the same there."""
        column = columns.get(fold_name(name), id_column)
        keys = category_keys(pl.concat([theirs[column], theirs[id_column]])).drop_nulls().unique()
        shared = staying.map(lambda part: keys.filter(keys.is_in(category_keys(part[column]).implode())).to_list())
        return set(keys).difference(*shared)

    remainder = Remainder(stream, theirs.positions, forgotten, options.sheet)
    if not stream.files[0].name:
        remainder.write(target)
        return remainder.notes
    _write_folder(remainder, stream, target)
    return [
        *remainder.notes,
        "The new folder has only the parts with rows left. Other files, hidden ones too, weren't copied.",
    ]


def remove(target: Path) -> None:
    if target.is_dir():
        shutil.rmtree(target)
    else:
        target.unlink()


def _write_folder(remainder: Remainder, stream: TableStream, target: Path) -> None:
    from hushfit.parts.scratch import passing_folder

    with passing_folder(target.absolute().parent, _STAGING, _ELSEWHERE) as beside:
        try:
            (staged := beside / "table").mkdir(0o700)
            remainder.write(staged)
            stream.check_unchanged()
            check_new_file(target)
            rename(staged, target)
            sync(target.parent)
        except OSError as error:
            raise InputError(f"Can't write {target}: {error.strerror}. {_ELSEWHERE}") from None


def _not_rewritten(stream: TableStream) -> Format | None:
    return next((each.format for each in stream.files if not can_rewrite(each.format)), None)
