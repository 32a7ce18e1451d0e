"""`--config FILE`: a command's options as TOML. What the file may hold follows from the command's own parameters."""

import difflib
import glob
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import UnionType
from typing import Any, Self, Union, get_args, get_origin

from typer.core import TyperArgument

from hushfit.cli.console import say
from hushfit.errors import InputError
from hushfit.io.sql_address import is_database
from hushfit.system.paths import expanded

# What names a file, a folder or a table, although the command takes it as text.
_PLACES = {"DATA", "TABLE", "FILE", "RUN", "DIR", "A", "B"}
# Text on the command line, but TOML has types of its own for them.
_LOOSE = {"positive": (int, float, bool), "listen": (int,), "bins": (int, list)}
# Each is somebody's decision at one moment, which a file would repeat unseen.
_TYPED_ONLY = {"config", "yes", "wipe", "sketches", "declare_clean", "abandon"}
# Each leaves data out, so the command line adds to the file's and can't undo them.
_ADDED_UP = {"drop", "consent", "where"}
# Their values can name a person.
_UNSPOKEN = {"query", "where", "holdout", "id", "value"}
_KINDS: dict[type, tuple[tuple[type, ...], str]] = {
    bool: ((bool,), "true or false"),
    int: ((int,), "a whole number"),
    float: ((int, float), "a number"),
}


@dataclass(frozen=True)
class Setting:
    """One of a command's parameters. An argument has no `flag`, and a list of any length has no `count`."""

    name: str
    key: str
    flag: str | None
    kind: type
    count: int | None
    is_place: bool

    @classmethod
    def of(cls, parameter: Any, annotation: Any) -> Self:
        if get_origin(annotation) in (Union, UnionType):
            annotation = get_args(annotation)[0]
        kinds = get_args(annotation) if get_origin(annotation) in (list, tuple) else (annotation,)
        metavar = (parameter.metavar or "").strip("[].")
        flag = None if isinstance(parameter, TyperArgument) else parameter.opts[0]
        key = (flag or metavar).removeprefix("--").replace("-", "_").lower()
        count = None if get_origin(annotation) is list else len(kinds)
        is_place = kinds[0] is Path or metavar in _PLACES
        return cls(parameter.name, key if key.isidentifier() else parameter.name, flag, kinds[0], count, is_place)


def apply_config(context: Any, settings: Sequence[Setting], typed: Mapping[str, Any]) -> list[str]:
    """Makes the config's values the command's defaults, and returns the words to add to those that were `typed`.

    The operator is told all that the file has set.
    """
    path = Path(typed["config"])
    given = {name for name, value in typed.items() if isinstance(value, str | int | list | tuple) and value != ()}
    if given & {"table", "query"}:
        given |= {"table", "query"}
    context.default_map = {}
    added = []
    used = []
    replaced = []
    for setting, value in values_in(path, context.command.name, settings).items():
        key = setting.key
        if setting.name not in given:
            context.default_map[setting.name] = _as_typed(value) if key in _LOOSE else value
        elif key in _ADDED_UP and setting.count is None:
            added += [f"{setting.flag}={each}" for each in value]
        else:
            replaced.append(key)
            continue
        used.append(key if key in _UNSPOKEN or setting.is_place or "://" in str(value) else f"{key} = {_toml(value)}")
    say(f"From {path}: {', '.join(used) or 'nothing'}.")
    if replaced:
        say(f"The command line replaces its {', '.join(replaced)}.")
    return added


def values_in(path: Path, command: str, settings: Sequence[Setting]) -> dict[Setting, Any]:
    """The value that a config gives each setting, checked, and with paths that no longer depend on the file's."""
    from hushfit.io.toml_file import read_toml

    document, _ = read_toml(path, "config", 'Write one option a line, as in target = "income".')
    known = {each.name: each for each in settings if each.flag is None} | {each.key: each for each in settings}
    values: dict[Setting, Any] = {}
    for written, value in document.items():
        key = written.replace("-", "_")
        where = f"In the config {path}, {written!r}"
        if key not in known:
            raise InputError(f"{where} is no option of `{command}`. {_remedy(key, value, known)}")
        if key in _TYPED_ONLY:
            raise InputError(f"{where} can't be set: it must be typed each time. Give it on the command line.")
        if (setting := known[key]) in values:
            raise InputError(f"{where} is given twice, in two spellings. Keep the one that you mean.")
        values[setting] = _checked(value, setting, where, expanded(path).parent)
    return values


def _remedy(key: str, value: Any, known: Mapping[str, Setting]) -> str:
    if isinstance(value, dict):
        return "A config has no sections: put its options at the top."
    close = [f"no_{key}"] if f"no_{key}" in known else difflib.get_close_matches(key.lower(), known, n=1)
    return f"Did you mean {close[0]!r}?" if close else "Its --help lists those that it has."


def _checked(value: Any, setting: Setting, where: str, folder: Path) -> Any:
    if type(value) in _LOOSE.get(setting.key, ()):
        return value
    types, wanted = _KINDS.get(setting.kind, ((str,), "text in quotes"))
    values = value if setting.count != 1 and isinstance(value, list) else [value]
    if setting.count != 1:
        wanted = f"a list of {setting.count}, each {wanted}" if setting.count else f"{wanted}, or a list of such"
    if any(type(each) not in types for each in values) or setting.count not in (None, len(values)):
        raise InputError(f"{where} must be {wanted}.")
    if "" in values:  # A template with a gap must not pass for a choice.
        raise InputError(f"{where} is empty. Give it a value, or remove the line.")
    if setting.is_place:
        values = [_beside(folder, each) for each in values]
    return values[0] if setting.count == 1 else values


def _beside(folder: Path, place: str) -> str:
    """A path, a glob or an SQLite file's URL, as seen from the config's folder."""
    if sqlite := re.fullmatch(r"(sqlite[+\w]*:///(?:file:)?)([^?]+)(.*)", place):
        return f"{sqlite[1]}{folder / expanded(sqlite[2])}{sqlite[3]}"
    if is_database(place) or place == "-" or place.startswith("~"):
        return place
    is_glob = glob.has_magic(place) and not os.path.lexists(folder / place)
    return str(Path(glob.escape(str(folder)) if is_glob else folder) / place)


def _as_typed(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else value if isinstance(value, str) else _toml(value)


def _toml(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else repr(value)
