import contextlib
import os
import sqlite3
import stat

import polars as pl
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from hushfit.errors import InputError
from hushfit.ledger import Ledger, database, schema
from hushfit.ledger.schema import metadata
from hushfit.system.home import witness_file
from hushfit.system.keys import secret

from support.ledger_helpers import people, request, spend
from support.no_flushing import durable_opening


def sql(home, statement):
    with contextlib.closing(sqlite3.connect(home / "ledger.db", isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def test_migrations_build_the_declared_tables():
    with sa.create_engine("sqlite://", poolclass=sa.NullPool).connect() as connection:
        database.upgrade(connection)
        context = MigrationContext.configure(connection, opts={"version_table": schema.REVISION_TABLE})
        assert compare_metadata(context, metadata) == []
    config = Config()
    config.set_main_option("script_location", "hushfit.ledger:migrations")
    assert ScriptDirectory.from_config(config).get_heads() == [schema.REVISION]


def test_alembic_takes_a_new_ledger_for_one_that_it_built(ledger, home):
    with sa.create_engine(f"sqlite:///{home}/ledger.db", poolclass=sa.NullPool).connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": schema.REVISION_TABLE})
        assert (context.get_current_revision(), compare_metadata(context, metadata)) == (schema.REVISION, [])


def test_a_commit_is_flushed_to_the_disk(ledger, monkeypatch):
    monkeypatch.setattr(database.Database, "_opening_statements", durable_opening)
    with ledger.transaction(write=True) as connection:
        assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == 3  # EXTRA


def test_a_relative_address_follows_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HUSHFIT_LEDGER", "sqlite:///team.db")
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        with Ledger.open() as ledger:
            ledger.create("wards", 3)


@pytest.mark.parametrize("made_by_hand", [False, True])
def test_state_is_private_whatever_the_umask(home, made_by_hand):
    previous = os.umask(0)
    try:
        if made_by_hand:
            home.mkdir()
        with Ledger.open() as ledger:
            spend(ledger, people(100, 0))
        secret("holdout/run-1")
    finally:
        os.umask(previous)
    modes = {str(path.relative_to(home)): stat.S_IMODE(path.stat().st_mode) for path in [home, *home.rglob("*")]}
    assert modes == {
        **dict.fromkeys([".", "keys", "keys/holdout", "ledgers"], 0o700),
        **dict.fromkeys(["ledger.db", "keys/sketch.key", "keys/holdout/run-1.key"], 0o600),
        **dict.fromkeys(["ledgers/witnessing", f"ledgers/{witness_file('ledger.db').name}"], 0o600),
    }


def test_no_cell_header_or_key_reaches_the_ledger(ledger, home):
    frame = people(500, 0).with_columns(planted_header=pl.format("planted {} cell", "row_id"), outlier=987654321)
    ledger.record_look(request(frame))
    spend(ledger, frame, details={"note": "a public fact"})
    content = (home / "ledger.db").read_bytes()
    assert b"a public fact" in content
    for planted in (b"planted", b"987654321", b"north", b"balance", secret("sketch"), secret("sketch").hex().encode()):
        assert planted not in content


def test_a_sketch_is_stored_once(ledger, home):
    frame = people(500, 0)
    ledger.record_look(request(frame))
    stored = sql(home, "SELECT digest FROM sketches")
    spend(ledger, frame.reverse(), budget="customers")
    spend(ledger, frame.sort("age"))
    assert stored
    assert sql(home, "SELECT digest FROM sketches") == stored


def test_a_damaged_sketch_is_not_mistaken_for_other_people(ledger, home):
    spend(ledger, people(500, 0))
    sql(home, "UPDATE sketches SET content = substr(content, 1, length(content) - 8)")
    with pytest.raises(InputError, match="damaged"):
        spend(ledger, people(500, 0))


def test_a_newer_ledger_is_refused(ledger, home):
    sql(home, f"UPDATE {schema.REVISION_TABLE} SET version_num = '9999'")
    with pytest.raises(InputError, match="newer Hushfit"):
        Ledger.open()


@pytest.mark.parametrize("damage", [lambda content: b"not a database" * 100, lambda content: content[:5000]])
def test_a_damaged_ledger_is_refused_and_left_alone(ledger, home, damage):
    path = home / "ledger.db"
    damaged = damage(path.read_bytes())
    path.write_bytes(damaged)
    with pytest.raises(InputError, match="restore a backup"):
        Ledger.open()
    assert path.read_bytes() == damaged


def test_a_ledger_that_stays_locked_is_reported(ledger, home, monkeypatch):
    monkeypatch.setattr(database, "LOCK_WAIT_SECONDS", 0)
    with contextlib.closing(sqlite3.connect(home / "ledger.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(InputError, match="locked"):
            spend(ledger, budget="census")
    assert ledger.budgets() == []


def test_the_url_replaces_the_default_file(home, tmp_path, monkeypatch):
    monkeypatch.setenv("HUSHFIT_LEDGER", f"sqlite:///{tmp_path}/team.db")
    with Ledger.open() as ledger:
        ledger.create("census", 3)
    assert stat.S_IMODE((tmp_path / "team.db").stat().st_mode) == 0o600
    assert not (home / "ledger.db").exists()


@pytest.mark.parametrize(
    "url",
    [
        "ann:hunter2 is no URL",
        "sqlite://",
        "sqlite:///:memory:",
        "sqlite:///file:ledger?mode=memory&uri=true",
        "sqlite:///{empty}/missing/ledger.db",
        "sqlite:///{empty}",
        "oracle://ann:hunter2@/ledger",
        "postgresql+nonesuch://ann:hunter2@/ledger?host={empty}",
        "postgresql://ann:hunter2@/ledger?host={empty}",
        "postgresql://ann:x@hunter2@/ledger?host={empty}",
    ],
)
def test_a_bad_url_is_explained_without_its_password(url, tmp_path, monkeypatch):
    monkeypatch.setenv("HUSHFIT_LEDGER", url.format(empty=tmp_path))
    with pytest.raises(InputError, match=r"ledger|LEDGER") as error:
        Ledger.open()
    assert "hunter2" not in str(error.value)
    assert error.value.__suppress_context__ or error.value.__context__ is None
