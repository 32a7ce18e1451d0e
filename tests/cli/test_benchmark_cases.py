"""benchmarks/commands.py times every command."""

import importlib
from pathlib import Path

from docs.command_lines import all_commands


def test_every_command_has_a_case(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    cases = importlib.import_module("command_cases").CASES.values()
    runnable = {" ".join(path) for path, command in all_commands() if getattr(command, "invoke_without_command", True)}
    assert {command for case in cases for command in case.commands} == runnable
