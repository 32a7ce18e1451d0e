"""A message names options as its reader writes them."""

import ast
import pickle
import re
from pathlib import Path

import polars as pl
import pytest

import hushfit
from hushfit.errors import InputError
from hushfit.option_names import PYTHON_NAMES, as_fields, in_python
from hushfit.system.terminal import say

# The flags of what has no Python call: serving, setting up a federation, the ledger's upkeep, and files of a command.
COMMAND_LINE_ONLY = """
    behind-tls-proxy chat-key-env chat-upstream data detail encrypted host index log-days max-body-bytes port rate-limit
    stats-epsilon threshold tls-cert tls-key accept card hub site name runs window ca-cert column ids jsonl
    key-env owner recipient secret python json days chat-labels chat-pass restore-from poll-seconds runtime
"""


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Raise --epsilon.", "Raise `epsilon=`."),
        ("Add --ignore-consent, or --no-audit.", "Add `ignore_consent=True`, or `audit=False`."),
        ("It needs --budget NAME and --unit COL.", "It needs `budget=` and `unit=`."),
        ("Add --unit 'Patient ID', or --unit row.", "Add `unit='Patient ID'`, or `unit='row'`."),
        ("Use --delta 1e-06, or --epsilon 2.5.", "Use `delta=1e-06`, or `epsilon=2.5`."),
        ("It can't use 'a''s rows (try --sheet), it's said.", "It can't use 'a''s rows (try `sheet=`), it's said."),
    ],
)
def test_flags_become_keywords(written, read):
    assert in_python(written) == read
    assert in_python(read) == read


@pytest.mark.parametrize(
    "text",
    [
        "Run `hushfit budget create x --epsilon 1` first.",
        "No column is called '--unit', or 'it is --out here'.",
        """No column is called "it's --unit", or 'a\\' --out b'.""",
        "Predicting “a --unit b”.",
        "Can't read data/--out, --out/x or --out.csv.",
        "The columns are a--unit and --unknown.",
    ],
)
def test_commands_and_users_text_stay(text):
    assert in_python(text) == as_fields(text) == text


def test_a_path_that_holds_a_flag_stays(tmp_path):
    path = tmp_path / "no --budget here.csv"
    with pytest.raises(InputError, match=re.escape(str(path))):
        hushfit.stats.count(path, epsilon=1)


def test_python_and_the_command_line_each_hear_their_own_names(cli, tmp_path):
    pl.DataFrame({"a": [1, 2]}).write_csv(table := tmp_path / "a.csv")
    status, _, said = cli("stats", table, "count", "--epsilon", 1, "--header-line", 0)
    assert (status, said) == (2, "Error: --header-line counts lines from 1, so it can't be 0.\n")
    with pytest.raises(InputError, match=r"^`header_line=` counts lines"):
        hushfit.stats.count(table, epsilon=1, header_line=0)


def test_standard_error_has_keywords_too(capsys):
    say("This one has no --where.")
    assert capsys.readouterr().err == "This one has no `where=`.\n"


def test_a_flag_with_two_names_gets_the_called_functions():
    with pytest.raises(InputError, match="`kinds=` is text"):
        hushfit.psi("a.csv", "id", kinds=["fax"], peer_key="key.pem")
    table = pl.DataFrame({"id": ["a", "b"], "y": [0, 1]})
    with pytest.raises(InputError, match="`kind=` is text"):
        hushfit.vertical.explore(table, table.select("id", x="y"), id="id", target="y", kind="fax")


def test_other_machines_get_the_message_as_written():
    error = pickle.loads(pickle.dumps(InputError("Give --max-rows, not '--by'.")))
    assert str(error) == "Give `max_rows=`, not '--by'."
    assert error.as_written == "Give --max-rows, not '--by'."
    assert as_fields(error.as_written) == "Give max_rows, not '--by'."


def test_every_flag_in_a_message_has_a_python_name_or_no_python_caller():
    source = Path(hushfit.__file__).parent
    named = set()
    for path in source.rglob("*.py"):
        if not {"cli", "advice", "option_names.py"} & set(path.relative_to(source).parts):
            tree = ast.parse(path.read_text())
            docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
            for node in ast.walk(tree):
                if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                    # A flag before a lone backtick ends a command that an earlier piece of an f-string began.
                    outside = re.sub(r"`[^`]*`|.*`", "", node.value)
                    named.update(re.findall(r"(?<![\w-])--[a-z][a-z-]*", outside))
    assert len(named) > 80
    assert named - PYTHON_NAMES.keys() <= {f"--{name}" for name in COMMAND_LINE_ONLY.split()}
