"""Two parties and a dealer, each a process with its own home."""

import contextlib
import errno
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import hushfit
from hushfit.multiparty.partner import dealer_channel
from hushfit.multiparty.sharing import Party
from hushfit.net.channel import pair
from hushfit.runs.folder import Destination
from hushfit.vertical import protocol
from hushfit.vertical.release import ModelShare

from support.operators import as_operator, exchange_keys, jointly, run_as, start_as
from support.ports import free_ports
from support.split_tables import budgets, halves, table

TRAIN_A, TRAIN_B = "train a.csv --id id --target left --epsilon 3 --out ra", "train b.csv --id id --epsilon 3 --out rb"
KILLED_IN_THE_METRICS = """
import os, signal
from hushfit.cli.main import main
from hushfit.vertical.regression.metrics import HeldOut
HeldOut.noisy = lambda *given: os.kill(os.getpid(), signal.SIGKILL)
main()
"""


@pytest.fixture
def folder(tmp_path):
    for prefix, whole in (("", table(1800)), ("new-", table(500, seed=1))):
        for name, half in zip("ab", halves(whole), strict=True):
            half.write_csv(tmp_path / f"{prefix}{name}.csv")
    exchange_keys(tmp_path, "abd")
    return tmp_path


def succeed(*given, **options):
    for done in jointly(*given, **options):
        assert done.status == 0, done.err


def books(folder, name):
    with as_operator(folder, name):
        return budgets()


def test_three_processes_train_and_score(folder):
    succeed(folder, TRAIN_A, TRAIN_B)
    assert len({(folder / run / "release/model.safetensors").read_bytes() for run in ("ra", "rb")}) == 1
    for name in "ab":
        assert books(folder, name) == [(1, 0, 3)]
        with as_operator(folder, name):
            assert len({each.public_key for each in hushfit.verify_run(folder / f"r{name}").participants}) == 2
        assert not json.loads((folder / f"r{name}/release/label.json").read_text())["vertical"]["simulated"]

    # A column named like one of the sender's is not the receiver's to claim.
    pl.read_csv(folder / "new-b.csv").with_columns(age=1).write_csv(folder / "new-b.csv")
    scoring = "score ra new-a.csv --id id --exact", "score rb new-b.csv --id id --exact --out scores.csv"
    succeed(folder, *scoring, dealt=False)
    assert (0, 1, 0) in books(folder, "b")
    scores, shared = pl.read_csv(folder / "scores.csv"), table(500, seed=1)[100:-100].reverse()
    assert scores["id"].equals(shared["id"])
    assert np.allclose(scores["p_yes"], hushfit.load(folder / "ra").predict(shared)["p_yes"], atol=1e-5)


def test_a_model_that_stays_shared_scores_new_people_and_damage_to_it_shows(folder):
    succeed(folder, f"{TRAIN_A} --keep-shared", f"{TRAIN_B} --keep-shared")
    for run in ("ra", "rb"):
        assert [(file.name, file.stat().st_mode & 0o77) for file in (folder / run).iterdir()] == [("share.cbor", 0)]
    assert "only `hushfit vertical score`" in run_as(folder, "a", "verify ra").err
    succeed(folder, "score ra new-a.csv --id id --out scores.csv", "score rb new-b.csv --id id")
    scores = pl.read_csv(folder / "scores.csv").join(table(500, seed=1), on="id")
    assert scores.height == 300
    assert roc_auc_score(scores["left"] == "yes", scores["p_yes"]) > 0.88

    share = folder / "ra/share.cbor"
    weights = ModelShare.read(share).weights
    share.write_bytes(share.read_bytes().replace(weights.tobytes(), (weights ^ np.uint64(1 << 22)).tobytes()))
    with pytest.raises(hushfit.InputError, match="damaged"):
        ModelShare.read(share)


def test_both_sides_hear_that_a_broken_run_was_charged_and_resume_it(folder, monkeypatch):
    def interrupted(*given):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(protocol, "descend", interrupted)
        own, partners, _ = jointly(folder, TRAIN_A, TRAIN_B)
    for name, done in (("a", own), ("b", partners)):
        assert done.status and "ε = 3 stays spent" in done.err
        assert books(folder, name) == [(1, 0, 3)] and not (folder / f"r{name}").exists()
    succeed(folder, TRAIN_A, TRAIN_B)
    assert books(folder, "a") == books(folder, "b") == [(1, 0, 3)]


def test_a_killed_side_repeats_its_command_while_the_partner_and_the_dealer_wait(folder):
    port, dealer = free_ports(2)
    common = f"--patience 90 --dealer 127.0.0.1:{dealer} --dealer-key d.pem"
    dealing = f"vertical dealer --listen {dealer} --party-key a.pem --party-key b.pem --patience 90"
    others = [
        start_as(folder, "b", f"vertical {TRAIN_B} {common} --listen {port} --peer-key a.pem"),
        start_as(folder, "d", dealing, process=1),
    ]
    command = f"vertical {TRAIN_A} {common} --connect 127.0.0.1:{port} --peer-key b.pem"
    with as_operator(folder, "a"):
        killed = subprocess.run([sys.executable, "-c", KILLED_IN_THE_METRICS, *command.split()], cwd=folder)
    assert killed.returncode == -signal.SIGKILL
    again = run_as(folder, "a", command)
    for done in (again, *(other.result(180) for other in others)):
        assert done.status == 0, done.err
    assert "on its first charge" in again.err
    assert books(folder, "a") == books(folder, "b") == [(1, 0, 3)]
    assert len({(folder / run / "release/model.safetensors").read_bytes() for run in ("ra", "rb")}) == 1
    assert not list(folder.glob("home-*/journals/*"))


def test_a_dealer_takes_a_party_that_comes_again_before_the_other(folder):
    (port,) = free_ports(1)
    dealing = start_as(folder, "d", f"vertical dealer --listen {port} --party-key a.pem --party-key b.pem", process=1)

    def play(number, dealer, peer):
        with Party(number, peer, dealer) as party:
            return party.open(party.multiply(*[party.constant(np.array([3.0]))] * 2))

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(2) as threads:
        dealers = []
        for name in "aab":
            with as_operator(folder, name):
                dealers.append(stack.enter_context(dealer_channel(f"127.0.0.1:{port}", folder / "d.pem", 90)))
        peers = map(stack.enter_context, pair(90))
        assert np.allclose(list(threads.map(play, (0, 1), dealers[1:], peers)), 9, atol=1e-3)
    assert dealing.result(90).status == 0


def test_a_share_is_no_success_if_the_other_was_not_saved(folder, monkeypatch):
    def full(*given, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Destination, "publish_files", full)
    partners = jointly(folder, f"{TRAIN_A} --keep-shared", f"{TRAIN_B} --keep-shared")[1]
    assert partners.status == 1 and "didn't confirm" in partners.err


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("dealer --listen 1 --party-key b.pem --party-key d.pem --patience inf", "--patience"),
        (f"{TRAIN_A} --peer-key b.pem --dealer 127.0.0.1:1", "go together"),
        (f"{TRAIN_A} --peer-key b.pem --dealer nowhere --dealer-key d.pem", "not an address"),
        (f"{TRAIN_A} --peer-key b.pem --dealer 127.0.0.1:1 --dealer-key a.pem", "own key"),
        ("score ra a.csv --id id --peer-key b.pem --out a.pem/scores.csv", "Can't write"),
    ],
)
def test_bad_options_are_refused_before_anyone_is_met(folder, command, words):
    done = run_as(folder, "a", f"vertical {command}")
    assert done.status == 2 and words in done.err
