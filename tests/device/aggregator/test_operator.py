"""An operator's commands: keys, terms, the charge and the store."""

import contextlib
import dataclasses
import json
import socket
import sqlite3

import pytest

import hushfit
from hushfit.device.aggregator.keys import Identity, read_card
from hushfit.device.aggregator.store import Store
from hushfit.device.messages import Token
from hushfit.device.task import Task
from hushfit.errors import InputError, PolicyError
from hushfit.ledger import Ledger

from support.aggregators import operator_home, pinned_task
from support.paid_jobs import ID, patients
from support.table_sites import at_home, charges


@pytest.fixture
def task_file(tmp_path):
    path = tmp_path / "task.json"
    path.write_bytes(pinned_task(tmp_path).to_json())
    return path


def test_a_card_holds_the_homes_public_keys(cli, tmp_path, home):
    words = ("device", "keys", "--name", "统计局", "--url", "https://stats.example.org/")
    printed = cli(*words, check=True).out
    cli(*words, "--out", tmp_path / "card.json", check=True)
    assert json.loads(printed) == {"format": "hushfit-aggregator-1", **vars(read_card(tmp_path / "card.json"))}
    assert not any(path.read_text().split()[1] in printed for path in home.glob("keys/*.key"))
    assert "https" in cli("device", "keys", "--name", "A", "--url", "http://stats.example.org").err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_card_saved_by_a_windows_shell_reads_the_same(cli, tmp_path, encoding):
    printed = cli("device", "keys", "--name", "Zoë", "--url", "https://stats.example.org").out
    (tmp_path / "card.json").write_text(printed, encoding, newline="\r\n")
    assert read_card(tmp_path / "card.json").name == "Zoë"


@pytest.mark.parametrize(
    ("content", "said"),
    [("", "isn't an aggregator's card"), ("[1]", "damaged"), ('{"format": "hushfit-aggregator-2"}', "newer Hushfit")],
)
def test_another_file_is_no_card(tmp_path, content, said):
    (tmp_path / "card.json").write_text(content)
    with pytest.raises(InputError, match=said):
        read_card(tmp_path / "card.json")


def test_tokens_are_distinct_and_only_the_maker_can_make_them(cli, task_file, tmp_path):
    cli("device", "tokens", task_file, "--count", 50, "--out", tmp_path / "tokens.txt", check=True)
    lines = (tmp_path / "tokens.txt").read_text().split() + cli("device", "tokens", task_file).out.split()
    assert len({Token.parse(line).device for line in lines}) == 51
    app, _, token = cli("device", "tokens", task_file, "--link", "https://app.example.org/").out.partition("#token=")
    assert app == "https://app.example.org/" and Token.parse(token)
    for options in (("--count", 0), ("--link", "app.example.org")):
        assert cli("device", "tokens", task_file, *options).status == 2
    with operator_home(tmp_path, 0):
        assert "Only the task's maker" in cli("device", "tokens", task_file).err


def test_the_verify_key_is_the_aggregators_own_and_differs_by_task(tmp_path):
    task, keys = pinned_task(tmp_path), []
    for role, each in ((0, task), (1, task), (1, dataclasses.replace(task, id="1"))):
        with operator_home(tmp_path, role):
            keys.append(Identity.of(each).verify_key)
    assert keys[0] == keys[1] != keys[2]
    with pytest.raises(InputError, match="doesn't name you"):
        Identity.of(task)


def test_a_dry_run_shows_the_terms(cli, task_file, tmp_path):
    with operator_home(tmp_path, 1):
        said = cli("device", "aggregate", task_file, "--budget", "users", "--dry-run", check=True).err
        assert charges() == []
    assert all(each in said for each in ("Example Health", "ε = 1 ", "the helper", "'users'"))
    # What the operators must confirm with each other, and with a run's reader, as other commands print it.
    leader, helper = Task.read(task_file).aggregators
    assert all(each in said for each in (leader.fingerprint, helper.fingerprint, helper.signing_key[:16]))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (("--host", "0.0.0.0"), "--tls-cert"),
        (("--tls-cert", "absent.pem", "--tls-key", "absent.pem"), "PEM"),
        (("--ca-cert", "absent.pem"), "--ca-cert"),
        (("--port", "TAKEN"), "Can't listen"),
    ],
)
def test_bad_options_cost_nothing(cli, task_file, tmp_path, options, said):
    with operator_home(tmp_path, 0), socket.create_server(("127.0.0.1", 0)) as taken:
        options = [taken.getsockname()[1] if each == "TAKEN" else each for each in options]
        done = cli("device", "aggregate", task_file, "--budget", "users", *options)
        assert (done.status, charges()) == (2, [])
    assert said in done.err


def test_a_full_budget_refuses_the_task(cli, task_file, tmp_path):
    with operator_home(tmp_path, 0):
        cli("budget", "create", "users", "--epsilon", 0.9, check=True)
        done = cli("device", "aggregate", task_file, "--budget", "users")
        assert (done.status, charges()) == (3, [])
    assert "doesn't fit" in done.err


def test_the_task_is_charged_once_and_only_in_its_own_ledger(pair, tmp_path):
    pair.start(0)
    pair.start(0)
    with Ledger.open() as ledger:
        status = ledger.status("operator-0")
    assert (status.spent_epsilon, status.unit) == (pytest.approx(1, abs=1e-3), "device")
    with at_home(tmp_path / "another"), pytest.raises(PolicyError, match="didn't charge"):
        pair.start(0)


def test_a_store_in_use_or_damaged_or_newer_is_refused(pair, tmp_path):
    with pytest.raises(InputError, match="already aggregating"):
        Store(pair.path(0))
    pair.stop(0)
    with contextlib.closing(sqlite3.connect(pair.path(0))) as connection:
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="newer Hushfit"):
        Store(pair.path(0))
    (tmp_path / "other.db").write_bytes(b"no database" * 100)
    with pytest.raises(InputError, match="damaged"):
        Store(tmp_path / "other.db")


def test_an_operators_own_tables_and_erasures_have_no_bearing_on_a_task(cli, task_file, tmp_path):
    table = patients()
    with operator_home(tmp_path, 0):
        hushfit.stats.count(table, epsilon=1, budget="ward", unit=ID)
        hushfit.erase(table, ID, list(table[ID][:3]), budget="ward")
        assert "'users'" in cli("device", "aggregate", task_file, "--budget", "users", "--dry-run", check=True).err
        assert cli("device", "aggregate", task_file, "--budget", "ward", "--dry-run").status == 3
