import json
import subprocess
import sys

import pytest
from ledger.ledger_helpers import request, spend
from typer.testing import CliRunner

from hushfit.cli.budget import app
from hushfit.errors import InputError


def budget(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_json_follows_the_spend(ledger):
    assert json.loads(budget("list", "--json")) == []
    created = json.loads(budget("create", "census", "--epsilon", "2", "--unit", "row", "--json"))
    fields = {"name": "census", "cap_epsilon": 2, "delta": 1e-6, "spent_epsilon": 0, "remaining_epsilon": 2}
    assert fields.items() <= created.items()

    spend(ledger, budget="census", details={"target": "income"})
    ledger.record_look(request(budget="census"))
    shown = json.loads(budget("show", "census", "--json"))
    assert (shown["spent_epsilon"], shown["runs"], shown["looks"]) == (1, 1, 1)
    assert json.loads(budget("list", "--json")) == [shown]
    log = json.loads(budget("log", "census", "--json"))
    assert [(entry["kind"], entry["details"]) for entry in log] == [("charge", {"target": "income"}), ("look", {})]
    assert spend(ledger, epsilon=shown["remaining_epsilon"], budget="census").spent_epsilon == 2


def test_users_text_stays_text(ledger):
    name = "[bold]病人'; DROP TABLE budgets"
    budget("create", name, "--epsilon", "3")
    spend(ledger, budget=name, details={"target": "\x1b[2J\nforged line"})
    assert name in budget("list")
    assert name in budget("show", name)
    _, line = budget("log", name).splitlines()
    assert line.endswith(r"target=\x1b[2J\nforged line")


@pytest.mark.parametrize("command", ["show", "log"])
def test_an_unknown_name_is_bad_input(command):
    with pytest.raises(InputError, match="No budget is named 'nobody'"):
        budget(command, "nobody")


def test_the_commands_load_nothing_heavy(ledger):
    code = (
        "import sys; from hushfit.cli.budget import app; app(['create', 'a', '--epsilon', '1'], standalone_mode=False);"
        "sys.exit(' '.join({'torch', 'dp_accounting', 'polars', 'alembic'} & set(sys.modules)) or 0)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert ledger.status("a").cap_epsilon == 1
