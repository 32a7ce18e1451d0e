"""Host and client as separate processes, each with its own folder and home."""

import io
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hushfit
from hushfit.encrypted.tables import files
from hushfit.encrypted.tables.client import SentRequest
from hushfit.encrypted.tables.messages import TableReply, TableRequest, parsed
from hushfit.errors import InputError, ProtocolError
from hushfit.io.table import ReadOptions

from support.clinic import clinic
from support.servers import STORED_RUN
from support.table_models import TASKS, levelled, random_model, released

STORED = Path(__file__).parents[1] / "stored/encrypted-1"
WITHOUT_TORCH = (
    "import atexit, os, sys; atexit.register(lambda: 'torch' in sys.modules and os._exit(9));"
    "from hushfit.cli.main import main; main()"
)


def command(folder, line, status=0):
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH, "encrypted", *line.split()],
        cwd=folder,
        env=os.environ | {"HUSHFIT_HOME": str(folder / "home")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stderr
    return done


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    host, client = tmp_path_factory.mktemp("host"), tmp_path_factory.mktemp("client")
    shutil.copytree(STORED_RUN / "release", host / "release")
    clinic(150, seed=3)[0].write_csv(client / "people.csv")
    command(host, "publish release --out offer")
    shutil.copy(host / "offer", client)
    command(client, "keys offer --secret secret --public keys")
    command(client, "encrypt secret people.csv --out request")
    shutil.copy(client / "keys", host)
    shutil.copy(client / "request", host)
    command(host, "evaluate release keys request --out reply")
    shutil.copy(host / "reply", client)
    return host, client


def test_the_csv_is_that_of_predict(sides):
    client = sides[1]
    found = pl.read_csv(io.StringIO(command(client, "decrypt secret request reply").stdout))
    assert_frame_equal(found, hushfit.load(STORED_RUN).predict(client / "people.csv"), abs_tol=1e-5)
    assert stat.S_IMODE((client / "secret").stat().st_mode) == 0o600


@pytest.mark.parametrize("kind", ["count", "survival"])
def test_exposures_and_a_horizon_pass_through_the_files(cli, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    released(random_model([levelled("age", bins=[20, 90])], TASKS[kind], 0), tmp_path / "release")
    clinic(5)[0].with_columns(years="dose").write_csv("people.csv")
    horizon = ["--horizon", "30"] if kind == "survival" else []
    for line in (
        "publish release --out offer",
        "keys offer --secret secret --public keys",
        "encrypt secret people.csv --out request",
        "evaluate release keys request --out reply",
    ):
        assert cli("encrypted", *line.split()).status == 0
    found = cli("encrypted", "decrypt", "secret", "request", "reply", *horizon)
    expected = cli("predict", "release", "people.csv", *horizon)
    assert_frame_equal(*(pl.read_csv(io.StringIO(each.out)) for each in (found, expected)), rel_tol=1e-5)


def test_a_reply_to_another_request_prints_nothing(sides, tmp_path):
    client = sides[1]
    files.encrypt(client / "secret", client / "people.csv", tmp_path / "again", ReadOptions())
    refused = command(client, f"decrypt secret {tmp_path / 'again'} reply", status=4)
    assert "another request" in refused.stderr
    assert not refused.stdout


def test_nothing_is_overwritten(sides, tmp_path):
    host, client = sides
    (taken := tmp_path / "taken").write_text("mine")
    for step in (
        lambda: files.publish(host / "release", taken),
        lambda: files.make_keys(client / "offer", taken, tmp_path / "new"),
        lambda: files.make_keys(client / "offer", tmp_path / "new", taken),
        lambda: files.encrypt(client / "secret", client / "people.csv", taken, ReadOptions()),
        lambda: files.evaluate(host / "release", host / "keys", host / "request", taken),
    ):
        with pytest.raises(InputError, match="never overwrites"):
            step()
    with pytest.raises(InputError, match="one file"):
        files.make_keys(client / "offer", tmp_path / "new", tmp_path / "new")
    assert list(tmp_path.iterdir()) == [taken]
    assert taken.read_text() == "mine"


def test_a_broken_request_leaves_no_reply(sides, tmp_path):
    host = sides[0]
    for content in (b"", (host / "request").read_bytes()[:-9], (host / "offer").read_bytes()):
        (tmp_path / "request").write_bytes(content)
        with pytest.raises(InputError, match="given as a request"):
            files.evaluate(host / "release", host / "keys", tmp_path / "request", tmp_path / "reply")
        assert [path.name for path in tmp_path.iterdir()] == ["request"]


def test_a_request_that_lost_its_last_chunk_is_noticed(sides, tmp_path):
    host, client = sides
    with (client / "request").open("rb") as whole, (tmp_path / "request").open("wb") as part:
        files.write_records(part, list(files.records_in(whole, TableRequest))[:-1])
    files.evaluate(host / "release", host / "keys", tmp_path / "request", tmp_path / "reply")
    for request in (client / "request", tmp_path / "request"):
        with pytest.raises(ProtocolError, match="incomplete"):
            files.decrypt(client / "secret", request, tmp_path / "reply")


def test_a_stored_secret_still_opens_its_reply():
    client = hushfit.EncryptedClient.from_secret((STORED / "secret").read_bytes())
    reply = (STORED / "reply").read_bytes()
    found = client.predictions([SentRequest(parsed(reply, TableReply).request, place=0, of=1, rows=3)], [reply])
    assert_frame_equal(found, hushfit.load(STORED_RUN).predict(clinic(3, seed=3)[0]), abs_tol=1e-5)


def test_a_stored_request_with_exposures_still_scales_its_reply():
    found = files.decrypt(*(STORED.with_name("encrypted-2") / name for name in ("secret", "request", "reply")))
    expected = [0.809562, 0.202391, 0.404781, 2.100489, 0.525122, 1.050245]  # What the run predicted in the clear.
    assert found["prediction"].to_list() == pytest.approx(expected, abs=1e-5)
