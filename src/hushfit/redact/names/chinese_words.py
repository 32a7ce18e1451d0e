"""The lists of chinese.toml."""

import tomllib
from importlib.resources import files

LISTS = {
    name: text.split()
    for name, text in tomllib.loads(files(__package__).joinpath("chinese.toml").read_text(encoding="utf-8")).items()
}
NEVER_NAMES = frozenset(LISTS["never_names"])


def letters(*names: str) -> str:
    """The characters of these lists, run together."""
    return "".join(part for name in names for part in LISTS[name])
