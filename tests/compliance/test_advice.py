import io
import itertools
import json
import re
import sys
from pathlib import Path

import pytest
import typer.main

import hushfit
from hushfit.cli.main import app
from hushfit.compliance.advice.choice import (
    ATTACKERS,
    COSTS,
    MOVEMENTS,
    TECHNIQUES,
    Situation,
    smallest_fit,
    stopped_by,
)
from hushfit.compliance.advice.document import words

from support.command_line import exit_status


@pytest.mark.parametrize(
    ("attackers", "movement", "cost", "techniques"),
    [
        (["recipient"], "pooled", "high", ["central_dp"]),
        (["recipient", "coordinator"], "sites", "medium", ["central_dp", "secure_aggregation"]),
        (["recipient", "coordinator"], "devices", "high", ["local_dp"]),
        (["recipient", "coordinator"], "devices", "medium", ["device_aggregation"]),
        (["recipient"], "devices", "low", ["device_aggregation"]),
        (["host", "administrator"], "pooled", "high", ["enclave"]),
        (["recipient", "host"], "sites", "medium", ["central_dp", "secure_aggregation"]),
        (["recipient", "host", "thief"], "pooled", "low", ["central_dp", "sealing"]),
    ],
)
def test_the_choice(attackers, movement, cost, techniques):
    assert hushfit.advise(attackers, movement, cost, "health")["techniques"] == techniques


def test_no_advice_holds_a_technique_that_it_could_do_without():
    for attackers, movement, cost in itertools.product(itertools.combinations(ATTACKERS, 3), MOVEMENTS, COSTS):
        chosen = set(smallest_fit(Situation(attackers, movement, cost, "health")))
        for name in chosen:
            adds = (stopped_by(chosen) - stopped_by(chosen - {name})) & set(attackers)
            assert adds or movement in TECHNIQUES[name].carries


def test_stacking_and_gaps_are_named():
    advice = hushfit.advise(["coordinator"], "enclave", "high", "health", planned=["secure_aggregation", "sealing"])
    warnings, unprotected = (" ".join(advice["text"]["en"][part]) for part in ("warnings", "unprotected"))
    assert "secure aggregation adds cost" in warnings and "Sealing stops none" in warnings
    assert "Nothing here stops" not in unprotected
    too_dear = hushfit.advise(["host"], "pooled", "low", "health")["text"]["en"]["unprotected"]
    assert "Nothing here stops this attacker" in " ".join(too_dear)
    assert "Without differential privacy" in unprotected and advice["epsilon_range"][1] == 1


def test_both_languages_say_the_same_things():
    def form(node):
        return (
            {key: form(value) for key, value in node.items()}
            if isinstance(node, dict)
            else sorted(re.findall(r"\{.*?\}|\d\.\d+", node))
        )

    assert form(words("en")) == form(words("zh")) and words("en")["technique"].keys() == TECHNIQUES.keys()


def test_quoted_costs_are_the_benchmarks_and_quoted_commands_exist():
    measured = (Path(__file__).parents[2] / "docs/reference/benchmarks.md").read_text()
    figures = [figure for each in words("en")["technique"].values() for figure in re.findall(r"\d\.\d+", each["cost"])]
    assert figures and all(figure in measured for figure in figures)
    for line in (
        line.split() for technique in TECHNIQUES.values() for line in technique.commands if line.startswith("hushfit")
    ):
        command = typer.main.get_command(app)
        for word in itertools.takewhile(lambda word: word.islower() and word.isalpha(), line[1:]):
            command = command.commands[word]
        assert {word for word in line if word.startswith("--")} <= {
            flag for each in command.params for flag in each.opts
        }


@pytest.mark.parametrize(("typed", "status"), [("1, thief\n9\npooled\n1\n1\n", 0), ("1\n", 2)])
def test_it_asks_for_what_is_left_out(monkeypatch, capsys, typed, status):
    monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
    assert exit_status("advise", "--json") == status
    out, err = capsys.readouterr()
    assert "Give --movement" in err if status else json.loads(out)["techniques"] == ["central_dp", "sealing"]
