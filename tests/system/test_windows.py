"""Whole commands where there is no POSIX and the locale has no ε. These tests also run on Windows itself."""

import contextlib
import csv
import io
import json
import os
import shlex
import sqlite3
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

import hushfit
from hushfit import option_names
from hushfit.errors import InputError
from hushfit.runs import archive
from hushfit.runs.folder import Destination
from hushfit.system import files, locks

from support import without_posix
from support.clinic import clinic
from support.command_line import Done

COMMANDS = {
    "create": "budget create clinic --epsilon 6 --unit id",
    "train": "train rows.csv --target readmitted --unit id --drop email --budget clinic --out 'my runs/a'",
    "into-empty": "train rows.parquet --target readmitted --unit id --drop email --no-audit --out empty",
    "predict": "predict 'my runs/a' rows.csv",
    "stats": "stats rows.parquet count --by ward --unit id --epsilon 1",
    "evaluate": "evaluate 'my runs/a' rows.csv --out quality.html",
    "report": "report 'my runs/a' --lang zh",
    "verify": "verify 'my runs/a'",
    "mask": "mask rows.csv --unit id --no-names --out masked.csv",
    "redact": "redact - --no-names",
    "database": "stats 'sqlite:///FOLDER/rows.db' count --query 'SELECT * FROM stays' --unit id --epsilon 0.1",
    "glob-in-parts": f"stats '{Path('FOLDER', 'parts', '*', '*.parquet')}' count --unit id --epsilon 0.1",
    "mask-in-parts": "mask parts --unit id --no-names --out masked.parquet",
    "erase": "erase rows.csv --column id --id P000007 --out rest.csv",
    "erase-in-parts": "erase parts --column id --id P000008 --out rest",
    "budget": "budget show clinic --json",
    "seal": "seal empty --remove --to RECIPIENT",
    "unseal": "unseal empty.age --out opened",
    "federate": "federate init site --site north",
    "enclave": "enclave serve policy.json --listen 1",
}
NEED_POSIX = ("federate", "enclave")


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    from hushfit.system.age_keys import own_identity

    folder = tmp_path_factory.mktemp("windows")
    people = pl.int_range(pl.len()).cast(pl.String).str.zfill(6)
    table = clinic(3000)[0].with_columns(
        pl.col("ward").replace("Heart", "心脏"), id="P" + people, email="p" + people + "@example.org"
    )
    table.write_csv(folder / "rows.csv")
    table.write_parquet(folder / "rows.parquet")
    table.write_parquet(folder / "parts", partition_by="readmitted")
    with contextlib.closing(sqlite3.connect(folder / "rows.db")) as database, database:
        database.execute(f"CREATE TABLE stays ({', '.join(table.columns)})")
        database.executemany(f"INSERT INTO stays VALUES ({', '.join('?' * table.width)})", table.rows())
    (folder / "empty").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HUSHFIT_HOME", str(folder / "home #1"))
        # Without fcntl the locks differ, so another test's job would sweep a shared scratch folder as abandoned.
        patch.setenv("HUSHFIT_SCRATCH", str(folder / "scratch"))
        recipient = str(own_identity().to_public())
        commands = {
            name: shlex.split(line.replace("RECIPIENT", recipient).replace("FOLDER", str(folder)))
            for name, line in COMMANDS.items()
        }
        (folder / "commands.json").write_text(json.dumps(commands))
        locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": ""}
        process = subprocess.run(
            [sys.executable, "-P", without_posix.__file__, "commands.json"],
            cwd=folder,
            env=os.environ | locale,
            input="ε: ann@example.org\r\n".encode(),
            capture_output=True,
            check=False,
        )
    assert process.returncode == 0, process.stderr

    def done(name):
        status, out, err = ((folder / f"{name}.{each}").read_bytes().decode() for each in Done._fields)
        return Done(int(status), out, err)

    return SimpleNamespace(folder=folder, table=table, **{name: done(name) for name in COMMANDS})


@pytest.mark.parametrize("name", [name for name in COMMANDS if name not in NEED_POSIX])
def test_a_command_needs_no_posix(ran, name):
    assert getattr(ran, name).status == 0, getattr(ran, name).err


@pytest.mark.parametrize("name", NEED_POSIX)
def test_what_needs_posix_says_so(ran, name):
    assert getattr(ran, name).status == 2 and "needs Linux or macOS" in getattr(ran, name).err
    assert not (ran.folder / "site").exists()


def test_results_are_as_elsewhere(ran):
    assert "ε" in ran.train.out + ran.train.err and "心脏" in ran.stats.out
    assert "\r" not in ran.predict.out + ran.stats.out + ran.budget.out
    assert ran.redact.out.startswith("ε: [EMAIL") and ran.redact.out.endswith("]\r\n")
    assert json.loads(ran.budget.out)["spent_epsilon"] > 2
    assert pl.read_csv(ran.folder / "rest.csv").equals(ran.table.filter(pl.col("id") != "P000007"))
    assert set(ran.table["id"]) - set(pl.read_parquet(ran.folder / "rest")["id"]) <= {"P000007", "P000008"}
    assert "P000008" not in pl.read_parquet(ran.folder / "rest")["id"]
    assert b"p000007@" not in (ran.folder / "masked.csv").read_bytes()


def test_a_run_from_there_opens_anywhere(ran):
    run = ran.folder / "my runs" / "a"
    printed = [float(row["p_Yes"]) for row in csv.DictReader(io.StringIO(ran.predict.out))]
    assert printed == pytest.approx(list(hushfit.load(run).predict(ran.table)["p_Yes"]), abs=1e-3)
    assert b"\r" not in (run / "release" / "README.md").read_bytes()
    assert [path.name for path in run.parent.iterdir()] == ["a"] and not list(run.rglob(".*"))
    assert not (ran.folder / "empty").exists() and hushfit.load(ran.folder / "opened")


@pytest.fixture(params=[True, False] if os.name == "posix" else [False], ids=["filelock", "flock"].__getitem__)
def either_lock(request, monkeypatch):
    monkeypatch.setattr(locks, "IS_POSIX", request.param)


def test_a_claimed_place_is_refused_until_it_is_given_up(tmp_path, either_lock):
    with Destination(tmp_path / "run"), pytest.raises(InputError, match="Another run is being written"):
        Destination(tmp_path / "run").__enter__()
    with Destination(tmp_path / "run") as destination:
        assert destination.publish({"model": b"weights"}, {}) == tmp_path / "run"


def test_a_locked_folder_is_left_as_it_is(tmp_path, either_lock):
    with locks.locked(tmp_path), pytest.raises(BlockingIOError):
        assert not list(tmp_path.iterdir())
        locks.locked(tmp_path, wait=False).__enter__()


def test_the_lock_is_the_one_that_released_versions_take(tmp_path):
    fcntl = pytest.importorskip("fcntl")
    with Destination(tmp_path / "run"), pytest.raises(BlockingIOError):
        fcntl.flock(theirs := os.open(tmp_path / ".run.partial", os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    os.close(theirs)


@pytest.mark.skipif(os.name != "posix", reason="a link needs a privilege there")
def test_a_link_in_the_place_of_the_hidden_folder_is_not_followed(tmp_path):
    (kept := tmp_path / "other" / "file").parent.mkdir()
    kept.touch()
    (tmp_path / ".run.partial").symlink_to(kept.parent)
    with pytest.raises(InputError, match="is a link"):
        Destination(tmp_path / "run").__enter__()
    assert kept.exists()


def test_a_file_that_a_reader_holds_is_replaced_once_it_is_free(tmp_path, monkeypatch):
    replace = Path.replace
    refusals = [PermissionError(13, "Access is denied")] * 2

    def replace_when_free(path, target):
        if refusals:
            raise refusals.pop()
        return replace(path, target)

    monkeypatch.setattr(files, "IS_POSIX", False)
    monkeypatch.setattr(Path, "replace", replace_when_free)
    files.replace_file(tmp_path / "file", b"new\n")
    assert (tmp_path / "file").read_bytes() == b"new\n"


@pytest.mark.parametrize("name", [r"internal/..\..\x", "C:/x", "C:x", "a/b:c", "release/.. /x", "a./b", "a/NUL.txt"])
def test_a_sealed_name_that_windows_would_misread_is_refused_there(monkeypatch, name):
    monkeypatch.setattr(archive, "IS_POSIX", False)
    assert not archive.is_safe_name(name) and archive.is_safe_name("internal/conclusion.2.txt")
    monkeypatch.setattr(archive, "IS_POSIX", True)
    assert archive.is_safe_name(name)


@pytest.mark.parametrize(
    ("text", "word"),
    [(r"C:\runs\a", r"C:\runs\a"), ("my run", '"my run"'), ("onnx>=1,<2", '"onnx>=1,<2"'), ("$it's", "'$it''s'")],
)
def test_suggested_commands_are_quoted_for_windows(monkeypatch, text, word):
    monkeypatch.setattr(option_names, "os", SimpleNamespace(name="nt"))
    assert option_names.shell_word(text) == word
