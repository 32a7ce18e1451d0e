"""Whatever our own parsers are given, they read it or refuse it with an `InputError`."""

import contextlib
import datetime
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hushfit.cli.config import Setting, values_in
from hushfit.data.conditions import parse_conditions
from hushfit.data.dictionary import DataDictionary
from hushfit.data.mapping import TableMapping
from hushfit.errors import InputError
from hushfit.io.cells import category_keys, parse_dates, parse_numbers, shapes
from hushfit.io.sql.catalog import Catalog
from hushfit.io.sql.connection import snapshot
from hushfit.io.sql.query import describe
from hushfit.io.table import Table
from hushfit.parts import Parts
from hushfit.table_model.schema import Schema, read_schema

from support.databases import sqlite_database

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")  # A warning would depend on the rows.
briefly = settings(max_examples=15)


def texts_of(pieces):
    return st.lists(st.sampled_from(pieces.split("|")), min_size=1, max_size=8).map("".join)


CELLS = texts_of(
    f"0|1|12|31|999|2024|0001|{'9' * 320}|.|,|-|+|/|:| |'|(|)|$|€|%|e|e+99|e999|t|z|pm|feb|年|月|日|²|٣|１|−|\0|\n|ß|"
    "2024-02-29|01/02/|23:59:60|+25:00|nan|inf"
)
VALUES = CELLS | texts_of(
    "\"|'|`|“|”|(|)|[|（|,| and | or |a|=|1|\ud800| |2024-07-01|T24:00|9999-12-31|0001-01-01|T00:00+01"
)
OPERATORS = st.sampled_from(["=", "!=", "<", "≥", " in (", " not in [", " İN (", " is missing", " iſ missing", " ın ("])
CONDITIONS = st.tuples(st.sampled_from(["x", "X ", '"x"', "x > y", ""]), OPERATORS, VALUES, st.sampled_from(["", ")"]))
ATOMS = st.sampled_from(
    [
        *(None, True, 0, 1, -1, 3, 10**400, 1e308, -1e308, float("nan"), float("inf"), datetime.date(1, 1, 1)),
        *("", " ", "x", "number", "date", "category", "text", "2024-01-31", "2024-13-01", "%d%m%Y", "%", ",", "dmy"),
        *("\0", "\ud800", "~nobody-at-all/x", "sqlite:///~nobody-at-all", "survival", "binary"),
    ]
)
ANYTHING = ATOMS | st.lists(ATOMS, max_size=3) | st.dictionaries(ATOMS.filter(lambda each: type(each) is str), ATOMS)


def tables_of(keys):
    return st.dictionaries(st.sampled_from(keys.split()), ANYTHING, max_size=3)


COLUMNS = tables_of("kind decimal date_order bounds bins prefix categories shares words mention whole_numbers name")
RULES = tables_of("from codes otherwise factor offset bands date_format missing decimal date_order")


@briefly
@given(st.lists(CELLS, min_size=2, max_size=30))
def test_a_cell_is_read_alike_among_any_others(texts):
    cells = pl.Series(texts)
    for read in (shapes, lambda each: parse_numbers(each, ","), lambda each: parse_dates(each, "mdy", numeric=True)):
        assert np.array_equal(read(cells)[:1], read(cells[:1]), equal_nan=True) and not np.isinf(read(cells)).any()
    assert category_keys(cells)[0] == category_keys(cells[:1])[0]


@briefly
@given(CONDITIONS.map("".join))
def test_a_condition(text):
    table = Table(pl.DataFrame({"x": ["1", "a", "2024-01-01", None], "x > y": "1"}))
    with contextlib.suppress(InputError):
        for condition in parse_conditions([text], table):
            condition.marking(Parts.held(table), Schema())


@briefly
@given(
    COLUMNS,
    tables_of("kind event exposure weight classes positive times hazards increasing centre spread"),
    st.just({}) | tables_of("format count columns masking reading rows_per_unit task origin precision"),
)
def test_a_schema(column, task, top):
    for document in ({"columns": {"x": column}}, {"columns": [column]}, {"task": {"target": "x", **task}}):
        with contextlib.suppress(InputError):
            read_schema(document | top)
    with contextlib.suppress(InputError):
        assert DataDictionary.of({"x": column}).text


@briefly
@given(RULES | ANYTHING, st.just({}) | tables_of("format absent missing columns decimal"))
def test_a_mapping(rule, top):
    with contextlib.suppress(InputError):
        assert TableMapping.of({"columns": {"x": rule}} | top).text


@briefly
@example(document={"out": "sqlite:///~nobody-at-all"})
@given(document=tables_of("data out epsilon bins where"))
def test_a_config(document, tmp_path_factory):
    known = [
        Setting("data", "data", None, str, 1, True),
        Setting("out", "out", "--out", Path, 1, True),
        Setting("epsilon", "epsilon", "--epsilon", float, 1, False),
        Setting("bins", "bins", "--bins", str, 1, False),
        Setting("where", "where", "--where", str, None, False),
    ]
    path = tmp_path_factory.getbasetemp() / "fuzzed.toml"
    path.write_text("".join(f"{key} = {json.dumps(value, default=str)}\n" for key, value in document.items()))
    with contextlib.suppress(InputError):
        values_in(path, "train", known)


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    database = sqlite_database(tmp_path_factory.mktemp("db") / "clinic.db")
    database.run("CREATE TABLE t (id INT PRIMARY KEY, a INT)", "CREATE TABLE u (id INT, b INT)")
    with snapshot(database.url) as connection:
        yield Catalog(connection)


EXPRESSIONS = st.recursive(
    st.sampled_from(["id", "t.id", "a", "b", "1", "*", "t.*", "NULL", "count(*)", "(VALUES (1))", "row_number()"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                "sum({})",
                "coalesce({}, {})",
                "{} = {}",
                "{} IN ({})",
                "{} IN (SELECT {} FROM u)",
                "(SELECT {} FROM u WHERE {})",
                "({}, {})",
                "{} OVER (PARTITION BY {})",
                "{} OVER w",
                "{} FILTER (WHERE {})",
                "group_concat({} ORDER BY {})",
                "EXISTS (SELECT {})",
                "CASE WHEN {} THEN {} END",
                "{} IN (SELECT {} UNION SELECT id FROM t)",
                "sum(DISTINCT {})",
                "{} = ANY({})",
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=3,
)
QUERIES = st.sampled_from(
    [
        "SELECT id, {} AS x FROM t WHERE {}",
        "SELECT {} AS id FROM t GROUP BY {}",
        "SELECT DISTINCT t.id, {} AS x FROM t LEFT JOIN u ON {} WINDOW w AS (PARTITION BY t.id)",
        "SELECT {} AS x FROM t FULL JOIN u USING (id) ORDER BY {}",
        "WITH c (id, x) AS (SELECT id, {} FROM t UNION SELECT {} FROM c) SELECT * FROM c",
        "SELECT * FROM (SELECT {} FROM t) JOIN (VALUES ({}))",
        "SELECT {} AS x FROM (t JOIN u ON {}), json_each(a)",
        "(SELECT {} AS x FROM t) UNION (SELECT {} FROM u) ORDER BY 3",
    ]
)


@briefly
@example(query="WITH c (id, x) AS (SELECT id, a FROM t UNION SELECT id FROM c) SELECT * FROM c")
@given(query=st.builds(str.format, QUERIES, EXPRESSIONS, EXPRESSIONS))
def test_a_query(catalog, query):
    with contextlib.suppress(InputError):
        describe(query, catalog).check("id")
