"""The file that holds a user's own patterns and allow-list."""

from pathlib import Path

from hushfit.errors import InputError
from hushfit.io.toml_file import read_toml
from hushfit.system.versioned import refuse_newer

_FORMAT = 1


def read_rules(path: str | Path) -> tuple[dict[str, str], list[str]]:
    """The patterns and the allow-list of a TOML file."""
    rules, _ = read_toml(Path(path), "rules file", "Put regular expressions in straight 'single quotes'.")
    refuse_newer(path, rules.get("format"), _FORMAT)
    if rules.pop("format", _FORMAT) != _FORMAT:
        raise InputError(f"{path} isn't in rules format {_FORMAT}. Correct `format`.")
    patterns = rules.pop("patterns", {})
    allow = rules.pop("allow", [])
    shaped = not rules and isinstance(patterns, dict) and isinstance(allow, list)
    if not shaped or not all(isinstance(text, str) for text in [*patterns.values(), *allow]):
        raise InputError(f"{path} may hold only `format`, a list of texts `allow`, and then a [patterns] table.")
    return patterns, allow
