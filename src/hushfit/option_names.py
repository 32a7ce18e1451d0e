"""Options' names in messages: flags on the command line, and keywords in Python.

Messages are written with flags, as in "raise --epsilon". Errors and `say` pass them through `for_caller`, so a Python
caller reads "raise `epsilon=`". Users' own text belongs in quotes and whole commands in backticks, which keeps both as
they are. A message for another machine is sent as it was written, since its reader may use the other interface.
"""

import contextlib
import os
import re
import shlex
from collections.abc import Collection, Iterable, Iterator
from contextvars import ContextVar

_TAKE_A_VALUE = """
    also holder per per_bounds plot
    aggregation allow allow_status approval_above bins bounds budget by canaries categorical cohort colluders connect
    consent cost date_order deadline dealer dealer_key decimal delta drop encoding header_line high holdout identity k
    keep key key_holder lang learner listen low max_partner_ids max_rows mechanism min_sites model most_rows movement
    noise out patience peer_key positive prefix public q rate references region retain_until run schema seed sensitive
    sensitivity separator sheet steps target task to top unit warm_start where
    decreasing event exposure horizon increasing weight query table scheduler
    job mapping proxy purpose runs same_class sites
    above activation most_scores
    maker rounds devices dropout round_seconds round_uploads
"""
_SWITCHES = """
    abandon allow_simulated distinct drift_only ignore_consent ignore_punctuation ignore_zeros keep_shared match_case
    exact no_approval no_where partial release_only remove sign size_only
"""


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


# What each flag is in Python. Of two names, the one that the called function has is used, or else the first. A flag
# that isn't here belongs to the command line alone, and stays.
PYTHON_NAMES: dict[str, tuple[str, ...]] = {
    **{_flag(name): (f"{name}=",) for name in _TAKE_A_VALUE.split()},
    **{_flag(name): (f"{name}=True",) for name in _SWITCHES.split()},
    "--aggregator": ("aggregators=",),
    "--attacker": ("attackers=",),
    "--epsilon": ("epsilon=", "epsilons="),
    "--explore": ("hushfit.explore()",),
    "--id": ("id=", "ids="),
    "--kind": ("kind=", "kinds="),
    "--law": ("laws=",),
    "--no-audit": ("audit=False",),
    "--no-meaning": ("meaning=False",),
    "--no-names": ("names=False",),
    "--party-key": ("party_keys=",),
    "--register": ("registers=",),
    "--rows": ("n=",),
    "--sum": ("column=",),
    "--with": ("planned=",),
}

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_WORD_ENDS = r"(?![\w/\\=-]|\.\w)"
_MENTION = re.compile(
    rf"""
    (?<![\w'"`)])(?:{_QUOTED}) | “[^”]*” | `[^`]*`
    | (?<![^\s(])(?P<flag>--[a-z][a-z-]*){_WORD_ENDS}
      (?:[ ](?:
          (?P<literal>{_QUOTED} | \d+(?:\.\d+)?(?:e[+-]\d+)?{_WORD_ENDS})
        | (?P<word>row|dmy|mdy|regression|classification|count|amount
            |relu|homomorphic|sparse|unmasked|me|partner|utf-16-le|\w+=\d+){_WORD_ENDS}
        | (?:COL|CLASS|FILE|N|NAME|SQL|SITE|VALUE|LOW[ ]HIGH|HOST:PORT|\[HOST:\]PORT){_WORD_ENDS}
      ))?
    """,
    re.VERBOSE,
)

_commands: list[None] = []  # No context variable, since a command's threads speak too.
_keywords: ContextVar[Collection[str]] = ContextVar("keywords", default=())
_own_texts: ContextVar[Collection[str]] = ContextVar("own_texts", default=())


@contextlib.contextmanager
def running_a_command() -> Iterator[None]:
    """Within this, the process's messages keep their flags."""
    _commands.append(None)
    try:
        yield
    finally:
        _commands.pop()


@contextlib.contextmanager
def calling_with(keywords: Collection[str], values: Iterable[object]) -> Iterator[None]:
    """Within this, a flag with two names in Python gets the one among `keywords`.

    The call's `values` stay as they are even outside quotes, as a path does that holds something like a flag.
    """
    texts = [str(value) for value in values if isinstance(value, str | os.PathLike) and "--" in str(value)]
    outer_keywords = _keywords.set(keywords)
    outer_texts = _own_texts.set([*_own_texts.get(), *texts])
    try:
        yield
    finally:
        _keywords.reset(outer_keywords)
        _own_texts.reset(outer_texts)


def is_running_a_command() -> bool:
    return bool(_commands)


def for_caller(message: str) -> str:
    return message if _commands else in_python(message)


def either(command_line: str, python: str) -> str:
    """For the few remedies that differ by more than an option's name."""
    return command_line if _commands else python


def quoted(value: str) -> str:
    """A user's text as the value of an option, ready to be typed."""
    return either(shell_word(value), repr(value))


def shell_word(text: str) -> str:
    """Text as one word of a command. On Windows it suits PowerShell, and cmd too unless it needs single quotes."""
    if os.name != "nt":
        return shlex.quote(text)
    if re.fullmatch(r"[\w+=:./\\-]+", text):
        return text
    if text and not re.search(r'[$`"“”„%]|\\$', text):
        return f'"{text}"'
    return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", text) + "'"


def in_python(message: str) -> str:
    return _MENTION.sub(_keyword, message)


def as_fields(message: str) -> str:
    """For a caller over HTTP, whose request has `max_rows` where a command has `--max-rows`."""
    return _MENTION.sub(_field, message)


def _keyword(mention: re.Match[str]) -> str:
    if (names := PYTHON_NAMES.get(mention["flag"])) is None or _is_in_own_text(mention):
        return mention[0]
    name = next((each for each in names if each.removesuffix("=") in _keywords.get()), names[0])
    if not name.endswith("="):
        return f"`{name}`{mention[0].removeprefix(mention['flag'])}"
    value = repr(mention["word"]) if mention["word"] else mention["literal"] or ""
    return f"`{name}{value}`"


def _is_in_own_text(mention: re.Match[str]) -> bool:
    places = (place for text in _own_texts.get() for place in re.finditer(re.escape(text), mention.string))
    return any(place.start() <= mention.start() < place.end() for place in places)


def _field(mention: re.Match[str]) -> str:
    if (flag := mention["flag"]) not in PYTHON_NAMES:
        return mention[0]
    return flag.removeprefix("--").replace("-", "_") + mention[0].removeprefix(flag)
