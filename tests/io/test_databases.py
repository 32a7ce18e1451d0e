"""Reading tables from SQLite and from a real PostgreSQL."""

import datetime
import decimal
import json
import logging
import traceback
import uuid
from pathlib import Path

import polars as pl
import pytest
import sqlalchemy as sa
from polars.testing import assert_frame_equal

import hushfit
from hushfit.compliance.assessment.language import Words
from hushfit.errors import InputError
from hushfit.io import limits
from hushfit.io.sql.catalog import Catalog
from hushfit.io.sql_source import SqlSource, Verdict
from hushfit.io.stream import stream_table
from hushfit.io.table import ReadOptions, read_table

from support.clinic import clinic, release_bytes
from support.databases import database_of, postgresql_database, sqlite_database
from support.in_parts import small_parts

PASSWORD = "hunter2"


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    return database_of(request.param, request, tmp_path)


def cells(database, **options):
    return read_table(database.url, ReadOptions(**options)).cells


def with_stays(database):
    table = clinic()[0].with_row_index("patient_id").with_columns(pl.col("patient_id") // 2)
    database.run("CREATE TABLE stays (patient_id INT, age INT, dose FLOAT, ward TEXT, weight FLOAT, readmitted TEXT)")
    database.add("stays", table.rows())
    return table


def test_postgresqls_cells_have_the_text_of_parquets(server, tmp_path):
    database = postgresql_database(server)
    moment = datetime.datetime(2024, 1, 31, 23, 5, 6, 250_000)
    columns = {
        "bigint": pl.Series([2**63 - 1, -7, None]),
        "float8": pl.Series([0.1 + 0.2, 1.234, float("nan")]),
        "real": pl.Series([0.1, 3.0, None], dtype=pl.Float32),
        "numeric(9, 3)": pl.Series([decimal.Decimal("1.250"), decimal.Decimal("40.000"), None]),
        "bool": pl.Series([True, False, None]),
        "text": pl.Series([" 007 ", "", "姓名 100%"]),
        "date": pl.Series([moment.date(), datetime.date(33, 1, 2), None]),
        "time": pl.Series([moment.time(), datetime.time(1, 2), None]),
        "timestamp": pl.Series([moment, moment.replace(microsecond=0), None]),
        "timestamptz": pl.Series([moment, moment.replace(month=7, microsecond=0), None]).dt.replace_time_zone("UTC"),
        "interval": pl.Series([datetime.timedelta(days=2, seconds=1.5), datetime.timedelta(hours=-1), None]),
        "bytea": pl.Series([b"abc", b"\xff\x01", None]),
        "uuid": pl.Series([str(uuid.UUID(int=10)), None, None]),
        "json": pl.Series(['{"a": [1, null]}', '"x"', None]),
    }
    frame = pl.DataFrame(columns)
    database.run(f"CREATE TABLE t ({', '.join(f'{json.dumps(kind)} {kind}' for kind in columns)})")
    database.add("t", frame.rows())
    name = sa.make_url(database.url).database
    for setting in ("TimeZone = 'Asia/Kolkata'", "DateStyle = German", "IntervalStyle = iso_8601"):
        server.run(f"ALTER DATABASE {name} SET {setting}")
    frame.write_parquet(tmp_path / "t.parquet")
    assert_frame_equal(cells(database, table="t"), read_table(tmp_path / "t.parquet").cells)

    odd = "SELECT 'infinity'::date AS a, '0044-03-15 BC'::timestamp AS b, 'NaN'::numeric AS c, ARRAY[1, 2] AS d"
    assert cells(database, query=odd).row(0) == (None, None, None, "{1,2}")


def test_a_cell_of_sqlite_has_the_same_text_whatever_its_neighbours(tmp_path):
    database = sqlite_database(tmp_path / "a.db")
    values = [2**53 + 1, 1.234, 3.0, 1e-7, 1e22, " x ", b"\xff", None]
    database.run("CREATE TABLE t (place, value)")
    database.add("t", list(enumerate(values)))
    alone = [read_table(pl.DataFrame({"value": [value]})).cells.item() for value in values]
    assert cells(database, table="t")["value"].to_list() == alone
    with pytest.raises(InputError, match=r"^The SQLite file holds text that isn't UTF-8"):
        cells(database, query="SELECT CAST(x'61ff' AS TEXT) AS broken")


def test_other_drivers_objects_have_the_text_of_a_frames():
    from hushfit.io.sql.cells import _text

    moment = datetime.datetime(2024, 1, 31, 12, tzinfo=datetime.timezone(datetime.timedelta(hours=2)))
    values = [moment, moment.replace(tzinfo=None), moment.date(), decimal.Decimal("1.250"), True, 2**64 - 1]
    alone = [read_table(pl.DataFrame({"value": [value]})).cells.item() for value in values]
    assert _text([*values, memoryview(b"ab"), uuid.UUID(int=1)], "c").to_list() == [*alone, "ab", str(uuid.UUID(int=1))]


def test_a_table_is_found_by_its_name_or_its_schemas(database):
    database.run('CREATE TABLE "Odd. 100% ""name""" (a INT)', 'CREATE TABLE "order" (a INT)')
    database.run('INSERT INTO "Odd. 100% ""name""" VALUES (1)', 'INSERT INTO "order" VALUES (2)')
    schema = "main" if "sqlite" in database.url else "public"
    assert cells(database, table='Odd. 100% "name"').item() == "1"
    assert cells(database, table=f'{schema}."Odd. 100% ""name"""').item() == "1"
    assert cells(database, table=f"{schema}.ORDER").item() == "2"
    for options, words in [
        ({"table": "orders"}, "Did you mean 'order'"),
        ({}, "needs `table=` or `query=`. It has .*'order'"),
        ({"table": "order", "query": "SELECT 1"}, "not both"),
        ({"table": "order", "sheet": "a"}, "doesn't apply to a database"),
        ({"query": 'SELECT a FROM "order" WHERE a < 0'}, "gave no rows"),
        ({"query": 'SELECT agee FROM "order"'}, "The database says: .*agee"),
        ({"query": "SELECT a FROM orders"}, "The database says: .*orders"),
    ]:
        with pytest.raises(InputError, match=words):
            cells(database, **options)


@pytest.mark.parametrize("held", [0, limits.HELD_CELLS])
def test_every_pass_sees_one_snapshot_while_another_program_writes(database, held, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_CELLS", 100)
    monkeypatch.setattr(limits, "HELD_CELLS", held)
    database.run("CREATE TABLE t (n INT)", *(["PRAGMA journal_mode = WAL"] if "sqlite" in database.url else []))
    database.add("t", [(n,) for n in range(1000)])
    with stream_table(database.url, ReadOptions(table="t")) as stream:
        for _ in range(2):
            seen = []
            for batch in stream.batches():
                assert batch.cells.height == 100
                seen += batch.cells["n"].to_list()
                database.run("UPDATE t SET n = n + 5000", "INSERT INTO t VALUES (-1)")
            assert seen == [str(n) for n in range(1000)]
    assert cells(database, table="t").height == 1020


@pytest.mark.parametrize(
    "reloading",
    [
        ["TRUNCATE refusals", "INSERT INTO refusals VALUES (1)"],
        ["ALTER TABLE refusals ALTER id TYPE BIGINT"],
        [
            "INSERT INTO staged VALUES (1)",
            "ALTER TABLE refusals RENAME TO old",
            "ALTER TABLE staged RENAME TO refusals",
        ],
        ["DROP TABLE refusals", "CREATE TABLE refusals AS SELECT 1 AS id"],
    ],
)
def test_a_table_that_is_reloaded_after_the_snapshot_is_not_taken_for_empty(server, reloading, monkeypatch):
    database = postgresql_database(server)
    database.run(
        'CREATE TABLE "People" AS SELECT generate_series(1, 2) AS id',
        "CREATE TABLE refusals AS SELECT 1 AS id",
        "CREATE TABLE staged (id INT)",
    )
    query = 'SELECT id FROM "People" p WHERE NOT EXISTS (SELECT 1 FROM refusals r WHERE r.id = p.id)'

    def reload_first(connection):
        connection.exec_driver_sql("SELECT 1")
        database.run("BEGIN", *reloading, "COMMIT")
        return Catalog(connection)

    with monkeypatch.context() as patch, pytest.raises(InputError, match="reloaded or rewritten"):
        patch.setattr("hushfit.io.sql.stream.Catalog", reload_first)
        cells(database, query=query)
    assert cells(database, query=query)["id"].to_list() == ["2"]


def test_postgresql_is_read_through_a_cursor_in_a_transaction_that_cant_write(server):
    database = postgresql_database(server)
    database.run("CREATE SEQUENCE s")
    assert cells(database, query="SELECT name FROM pg_cursors WHERE name LIKE 'hushfit%'").height == 1
    with pytest.raises(InputError, match="ReadOnlySqlTransaction"):
        cells(database, query="SELECT setval('s', 5) AS n")


def test_a_large_result_that_changes_between_passes_is_refused(database, monkeypatch):
    monkeypatch.setattr(limits, "HELD_CELLS", 0)
    database.run("CREATE TABLE t (n INT)", "INSERT INTO t VALUES (1)")
    with stream_table(database.url, ReadOptions(query="SELECT random() AS n FROM t")) as stream:
        list(stream.batches())
        with pytest.raises(InputError, match="other rows when they were read again"):
            list(stream.batches())


def test_a_mistyped_sqlite_path_creates_no_file(tmp_path):
    for url in (f"sqlite:///{tmp_path}/a.db", f"sqlite:///file:{tmp_path}/a.db?mode=rwc&uri=true", "sqlite://a.db"):
        with pytest.raises(InputError, match=r"no SQLite file|names a file"):
            read_table(url, ReadOptions(table="t"))
    assert not list(tmp_path.iterdir())
    (tmp_path / "a.db").write_text("age\n" * 100)
    with pytest.raises(InputError, match="no SQLite database"):
        read_table(f"sqlite:///{tmp_path}/a.db", ReadOptions(table="t"))


def test_no_error_quotes_a_cell_or_a_literal(database):
    database.run("CREATE TABLE t (name TEXT)", "INSERT INTO t VALUES ('Ann_Lee')")
    failing = ["json_extract('{}', name)"] if "sqlite" in database.url else ["name::int", "name::regclass", '"Ann_Lee"']
    for value in failing:
        with pytest.raises(InputError, match="withheld") as refusal:
            cells(database, query=f"SELECT {value} AS x FROM t WHERE name = 'Ann_Lee'")
        assert "ann_lee" not in str(refusal.value).lower()
        assert refusal.value.__suppress_context__


def test_no_failure_shows_a_password(server, cli, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    here = f"host={server.folder}"
    addresses = [
        f"postgresql://admin:{PASSWORD}@/absent?{here}",
        f"postgresql://nobody@/postgres?{here}&password={PASSWORD}",
        f"postgresql://admin:{PASSWORD}@/postgres?host={tmp_path}",
        f"postgresql://admin@/postgres?{here}&{PASSWORD}=1",
        f"postgresql://admin@/postgres?{here}&sslmode={PASSWORD}",
        f"postgresql://admin:a@{PASSWORD}@/postgres?{here}",
        f"postgresql://admin:{PASSWORD}/postgres?{here}",
        f"postgresql:/admin:{PASSWORD}@/postgres?{here}",
        f"jdbc:postgresql:///postgres?{here}&password={PASSWORD}",
        f"unknown://admin:{PASSWORD}@/postgres",
        f"{here} user=admin password={PASSWORD}",
        f"sqlite://admin:{PASSWORD}@/a.db",
    ]
    for address in addresses:
        done = cli("inspect", address, "--table", "t")
        assert done.status == 2
        assert PASSWORD not in done.out + done.err
    for source in (*addresses, Path(addresses[0]), sa.make_url(addresses[0])):
        with pytest.raises(InputError) as refusal:
            hushfit.stats.count(source, table="t", epsilon=1)
        assert PASSWORD not in "".join(traceback.format_exception(refusal.value))
    for words in (["predict", addresses[0], "a.csv"], ["inspect", "a.csv", addresses[0]], ["audit", addresses[0], "a"]):
        done = cli(*words)
        assert done.status == 2
        assert PASSWORD not in done.err
    assert PASSWORD not in caplog.text


def test_a_password_may_come_from_the_environment_or_a_file(server, monkeypatch, tmp_path):
    server.run(f"CREATE ROLE guarded LOGIN PASSWORD '{PASSWORD}'")
    rules = Path(server.folder, "data", "pg_hba.conf")
    rules.write_text(f"local all guarded scram-sha-256\n{rules.read_text()}")
    server.run("SELECT pg_reload_conf(), pg_sleep(0.5)")
    url = server.url("postgres", "guarded")
    options = ReadOptions(query="SELECT 1 AS n")
    monkeypatch.delenv("PGPASSWORD", raising=False)
    monkeypatch.setenv("PGPASSFILE", str(tmp_path / "pgpass"))
    with pytest.raises(InputError, match="wants a password"):
        read_table(url, options)
    with pytest.raises(InputError, match="refused the user or the password"):
        read_table(f"{url}&password=wrong", options)
    with monkeypatch.context() as patch:
        patch.setenv("PGPASSWORD", PASSWORD)
        assert read_table(url, options).cells.item() == "1"
    (tmp_path / "pgpass").touch(0o600)
    (tmp_path / "pgpass").write_text(f"*:5432:postgres:guarded:{PASSWORD}")
    assert read_table(url, options).cells.item() == "1"


def test_the_check_and_its_notes_reach_a_job_on_a_cluster(cluster, tmp_path):
    database = sqlite_database(tmp_path / "a.db")
    with_stays(database)
    query = "SELECT patient_id, max(age) AS age FROM stays GROUP BY 1"
    options = {"query": query, "epsilon": 1, "scheduler": cluster.address}
    with pytest.raises(InputError, match="GROUP BY"):
        hushfit.stats.count(database.url, unit="row", **options)
    assert "came from a query" in " ".join(hushfit.stats.count(database.url, unit="patient_id", **options).notes)


def test_every_assumption_has_a_translation():
    verdicts = {"id": Verdict(lookups=("wards",), is_computed=True)}
    query = SqlSource("sqlite", ("v",), ("v",), ("f",), is_query=True, may_repeat=True, by_column=verdicts)
    for sentence in [*query.sentences("id"), *query.sentences("row"), *SqlSource("sqlite", ("t",)).sentences("row")]:
        assert Words("zh").stored(sentence).endswith("。")


def test_a_run_from_a_query_says_what_it_assumes_and_holds_no_secret(database, cli, home, tmp_path):
    table = with_stays(database)
    url = database.url if "sqlite" in database.url else database.url.replace("admin@", f"admin:{PASSWORD}@")
    query = "SELECT * FROM stays WHERE ward <> 'Ann Lee' -- asked by Bo Chen"
    options = ["--query", query, "--unit", "patient_id"]
    run = tmp_path / "run"
    done = cli("train", url, *options, "--target", "readmitted", "--out", run, "--no-audit", check=True)
    with small_parts():
        counted = cli("stats", url, "count", *options, "--epsilon", 0.1, "--json", check=True)
    source = json.loads((run / "release" / "label.json").read_text())["source"]
    assert source["tables"] == ["stays"]
    assert source["assumptions"][0] in json.loads(counted.out)["notes"]
    assert "The rows came from a query" in (run / "release" / "README.md").read_text().replace("\n", " ")
    kept = release_bytes(run) + release_bytes(home) + "".join([*done[1:], *counted[1:]]).encode()
    assert not [secret for secret in (PASSWORD, "Ann Lee", "Bo Chen", "clinic.db", "/pg-") if secret.encode() in kept]

    limited = cli("predict", run, url, "--query", "SELECT * FROM stays LIMIT 50", check=True).out
    assert pl.read_csv(limited.encode())["prediction"].equals(hushfit.load(run).predict(table[:50])["prediction"])


def test_a_paid_job_refuses_an_unsafe_query_before_the_charge(cli, tmp_path):
    database = sqlite_database(tmp_path / "a.db")
    with_stays(database)
    partner = sqlite_database(tmp_path / "b.db")
    partner.run("CREATE TABLE stays (age, income)", "INSERT INTO stays VALUES (1, 2)")
    query = ["--query", "SELECT * FROM stays LIMIT 3000"]
    for words in (
        ["train", database.url, "--target", "readmitted", "--out", tmp_path / "run"],
        ["stats", database.url, "count", "--epsilon", 1],
        ["federate", "simulate", database.url, database.url, "--target", "readmitted", "--out", tmp_path / "run"],
        ["vertical", "simulate", database.url, partner.url, "--id", "age", "--target", "readmitted", "--explore"],
    ):
        done = cli(*words, *query)
        assert done.status == 2
        assert "With LIMIT" in done.err
    assert json.loads(cli("budget", "list", "--json").out) == []
    assert json.loads(cli("inspect", database.url, *query, "--json").out)["rows"] == 3000


def test_a_join_that_repeats_a_column_is_told_which(tmp_path):
    database = sqlite_database(tmp_path / "clinic.db")
    stays = with_stays(database)
    join = "FROM stays a JOIN (SELECT DISTINCT patient_id FROM stays) b ON a.patient_id = b.patient_id"
    with pytest.raises(InputError, match=r"called 'patient_id'.*List the columns"):
        cells(database, query=f"SELECT * {join}")
    assert cells(database, query=f"SELECT a.* {join}").shape == stays.shape
