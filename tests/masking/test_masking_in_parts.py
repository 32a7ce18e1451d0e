import contextlib
import gc
import gzip
import json
import pickle
import secrets
import sqlite3
from collections import Counter, defaultdict
from unittest import mock

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hushfit
from hushfit import InputError
from hushfit.io import limits, writing
from hushfit.io.table import read_table
from hushfit.masking.proposal import propose
from hushfit.masking.survey import surveyed
from hushfit.parts import Parts
from hushfit.redact.masking import Masker, Policy, Rule, redactors
from hushfit.redact.masking.uniqueness import Uniqueness, by_person, uniqueness

from support.in_parts import small_parts, spilled

ROW = pl.int_range(pl.len())
TEXT = ROW.cast(pl.String)


def visits(count=600):
    """People whose rows lie far apart. Only the last rows have a phone number in a note, and a letter past ASCII."""
    person = (ROW * 7 % 211).cast(pl.String)
    return pl.DataFrame({"ward": ["a1", "b2", "=c"] * (count // 3)}).with_columns(
        patient_id=pl.when(ROW % 50 > 0).then(
            pl.when(ROW % 2 == 0).then(pl.lit("A-")).otherwise(pl.lit("a-")) + person
        ),
        email="user" + person + "@example.org",
        born=pl.when(ROW % 97 == 0).then(pl.lit("unknown")).otherwise("3/" + (ROW // 30 + 1).cast(pl.String) + "/1980"),
        age=(ROW * 13 % 80).cast(pl.String),
        sex=pl.Series(["f", "m"] * (count // 2)),
        state=pl.when(ROW.eq(count - 2)).then(pl.lit("café 13912345678")).otherwise(pl.lit("ok")),
    )


def figures(result):
    return result.rows, result.people, result.columns, result.before, result.after, result.policy


@pytest.mark.parametrize("form", [".csv", ".tsv.gz", ".parquet", ".xlsx"])
def test_a_spilled_table_gives_the_same_copy_and_figures(tmp_path, form):
    held = hushfit.mask(visits(), out=tmp_path / f"held{form}", names=False)
    with small_parts(1200):
        parted = hushfit.mask(visits(), out=tmp_path / f"parted{form}", names=False)
    assert figures(parted) == figures(held) and parted.table.equals(held.table)
    assert held.people == 211 + 12 and held.table["state"][-2] == "café [PHONE]"
    assert {each.name: each.withheld for each in held.columns if each.withheld} == {"born": 7}
    first, second = (tmp_path / f"{name}{form}" for name in ("held", "parted"))
    assert read_table(first).cells.equals(read_table(second).cells) and second.stat().st_mode & 0o077 == 0
    if form == ".tsv.gz":
        text = gzip.decompress(second.read_bytes())
        assert text == gzip.decompress(first.read_bytes()) and text.startswith("\ufeffward\t".encode())


def test_a_cluster_masks_with_a_key_that_only_the_driver_can_read(cli, cluster, tmp_path):
    visits().write_csv(tmp_path / "in.csv")

    def run(name, *options):
        out = tmp_path / name
        report = json.loads(cli("mask", tmp_path / "in.csv", "--out", out, "--no-names", "--json", *options).out)
        return out.read_bytes(), [report[each] for each in ("rows", "people", "columns", "before", "after")]

    held = run("held.csv")
    with small_parts(1200):
        assert run("workers.csv", "--scheduler", cluster.address) == held


CELLS = st.none() | st.sampled_from(
    [
        *("1.234", "1,234", "1,5", "12.5", "17", "017", "17.0", "-3", "1e3", "N/A", "01/02/2024", "13/02/2024"),
        *("02/13/2024", "2024-02-01", "20240201", "１３８１２３４５６７８", "138-1234-5678", "Straße", "a@example.org"),
        *("北京市朝阳区建国路1号", "12 Elm Street, Springfield, IL 62704", "1.10105E+17"),
    ]
)


@pytest.mark.parametrize("action", ["partial", "pseudonym", "date", "band", "city", "truncate", "redact"])
@settings(max_examples=8)
@given(values=st.lists(CELLS, min_size=2, max_size=8))
def test_a_cell_is_masked_alike_whatever_shares_its_part(action, values):
    masker = Masker({"x": Rule(action=action)}, None, None, names=False)
    cells = pl.Series("x", values, dtype=pl.String)
    assert masker.column(cells).to_list() == [masker.column(cells.slice(row, 1)).item() for row in range(len(cells))]


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from([None, *"aAbcde"]), *[st.sampled_from([None, *"xXyz"])] * 2), min_size=1))
def test_uniqueness_in_parts_is_exact(rows):
    owners = defaultdict(list)
    for place, (person, *known) in enumerate(rows):
        owners[tuple(each and each.lower() for each in known)].append(person.lower() if person else place)
    sizes = Counter(map(len, owners.values()))
    people = list(map(set, owners.values()))
    alone = set().union(*(each for each in people if len(each) == 1))
    frame = pl.DataFrame(rows, dict.fromkeys(["id", "q", "r"], pl.String), orient="row").with_columns(n=TEXT)
    with spilled(frame, cells=32) as parts:
        assert uniqueness(parts, ["q", "r"], has_people=False) == Uniqueness(sizes[1], min(sizes))
        grouped, count = by_person(parts, "id", ["q", "r"])
        found = uniqueness(grouped, ["q", "r"], has_people=True)
        assert uniqueness(grouped, [], has_people=True).fewest_people == count
    assert count == len(set().union(*people))
    assert found == Uniqueness(sizes[1], min(sizes), len(alone), min(map(len, people)))


@pytest.mark.parametrize("unit", [None, "who"])
def test_a_proposal_sees_what_is_in_one_row_or_one_part(unit):
    number = (ROW * 7919 % 100_003 / 8).cast(pl.String)
    frame = pl.select(row=pl.int_range(9000)).select(
        who=(ROW // 2).cast(pl.String),
        plain=number,
        stray=pl.when(ROW == 8765).then(pl.lit("ann@example.org")).otherwise(number),
        seen=pl.when(ROW == 8999).then(pl.lit("01/31/2020")).otherwise("01/02/" + (1990 + ROW % 30).cast(pl.String)),
        # Within any one part, both look like keys. Only the whole table shows that shops repeat.
        order_id=(ROW % 4600).cast(pl.String),
        shop_id=(ROW % 2100).cast(pl.String),
    )
    with spilled(frame, cells=16_000) as parts:
        assert len(parts.parts) > 3
        policy, reasons = propose(parts, unit, names=False)
    assert (policy, reasons) == propose(Parts.held(read_table(frame)), unit, names=False)
    assert [rule.action for rule in policy.columns.values()][1:] == ["keep", "redact", "date", "pseudonym", "keep"]
    assert policy.columns["seen"].order == "mdy"


@pytest.mark.parametrize("different", [1500, 2500, 9000])
def test_a_columns_sample_is_the_same_in_any_parts_and_spans_the_table(different):
    frame = pl.select(x=pl.int_range(9000)).select(x=(ROW * different // 9000).cast(pl.String))
    (held,) = surveyed(Parts.held(read_table(frame)))
    with spilled(frame, cells=24_000) as parts:
        (values,) = surveyed(parts)
        assert values.sample.equals(held.sample) and values.count() == held.count() == different
    numbers = values.sample.cast(pl.Int64)
    assert numbers.n_unique() == min(different, 2000) and numbers.is_sorted()
    assert numbers[0] < different / 50 and numbers[-1] > different * 49 / 50


def test_one_refusal_in_the_last_part_keeps_the_consent_column():
    frame = visits().select("age", consent=pl.when(ROW == 599).then(pl.lit("no")).otherwise(pl.lit("yes")))
    policy = Policy(format=1, columns={"age": Rule(action="keep"), "consent": Rule(action="drop")})
    with small_parts(1200), pytest.raises(InputError, match="seems to record consent"):
        hushfit.mask(frame, policy=policy)


def test_the_erased_stay_out_of_a_spilled_table_and_the_rest_keep_their_order():
    frame = visits().with_columns(n=TEXT).drop_nulls()
    hushfit.erase(frame, "patient_id", ["A-7"])
    with small_parts(1200):
        result = hushfit.mask(frame, policy=Policy(format=1, columns=dict.fromkeys(frame.columns, Rule(action="keep"))))
    assert result.table.equals(frame.filter(pl.col("patient_id").str.to_lowercase() != "a-7"))


def test_a_large_table_waits_in_scratch_until_it_is_read_or_dropped(tmp_path, monkeypatch):
    monkeypatch.setenv("HUSHFIT_SCRATCH", str(scratch := tmp_path / "scratch"))

    def masked(**options):
        with small_parts(2400):
            return hushfit.mask(visits(), out=tmp_path / f"{secrets.token_hex(4)}.parquet", names=False, **options)

    assert masked(keep_table=False).table is None
    result = masked()
    assert len([*scratch.iterdir()]) == 1
    assert pickle.loads(pickle.dumps(result)).table.equals(pl.read_parquet(result.out))
    assert not [*scratch.iterdir()] and result.table.height == 600
    masked()
    gc.collect()
    assert not [*scratch.iterdir()]


def test_a_table_too_large_for_memory_or_a_worksheet_needs_another_file(tmp_path):
    with (
        small_parts(2400),
        mock.patch.object(limits, "MAX_ROWS", 500),
        mock.patch.object(writing, "_SHEET_ROWS", 500),
    ):
        with pytest.raises(InputError, match="Name a file"):
            hushfit.mask(visits(), names=False)
        with pytest.raises(InputError, match="worksheet holds"):
            hushfit.mask(visits(), out=tmp_path / "copy.xlsx", names=False)
        assert not hushfit.inventory() and not [*tmp_path.glob("copy*")]
        result = hushfit.mask(visits(), out=tmp_path / "copy.parquet", names=False)
    assert pl.read_parquet(result.out).height == 600
    with pytest.raises(InputError, match="too large"):
        _ = result.table


@pytest.mark.parametrize(
    ("source", "out", "is_refused"),
    [
        ("data", "data/copy.csv", True),
        ("data", "link/new/copy.csv", True),
        ("data", "data/../copy.csv", False),
        ("data/*/*.csv", "data/site=b/copy.csv", True),
        ("data/**/*.csv", "data/copy.csv", True),
        ("data/site=*", "data/site=c/deeper/copy.parquet", True),
        ("data/*/*.csv", "data/site=b/copy.parquet", False),
    ],
)
def test_a_folder_is_masked_into_one_file_that_is_no_part_of_it(tmp_path, source, out, is_refused):
    frame = visits(60)
    for site, rows in zip("ab", frame.iter_slices(30), strict=True):
        (tmp_path / "data" / f"site={site}").mkdir(parents=True)
        rows.write_csv(tmp_path / "data" / f"site={site}" / "part.csv")
    (tmp_path / "link").symlink_to(tmp_path / "data")
    if is_refused:
        for job in (hushfit.mask, hushfit.propose_masking):
            with pytest.raises(InputError, match="among the parts"):
                job(tmp_path / source, out=tmp_path / out, names=False)
        return
    hushfit.mask(tmp_path / source, out=tmp_path / out, names=False)
    whole = frame.with_columns(site=pl.Series(["a"] * 30 + ["b"] * 30))
    assert read_table(tmp_path / out).cells.drop("ward").equals(hushfit.mask(whole, names=False).table.drop("ward"))


def test_a_database_is_masked_like_the_same_rows_in_a_frame(tmp_path):
    frame = visits(120)
    with contextlib.closing(sqlite3.connect(tmp_path / "clinic.db")) as connection, connection:
        connection.execute(f"CREATE TABLE visits ({', '.join(frame.columns)})")
        connection.executemany(f"INSERT INTO visits VALUES ({', '.join('?' * frame.width)})", frame.rows())
    with small_parts(400):
        result = hushfit.mask(f"sqlite:///{tmp_path / 'clinic.db'}", table="visits", names=False)
    assert result.table.equals(hushfit.mask(frame, names=False).table)


def test_the_names_model_loads_once_and_reads_a_repeated_text_once():
    frame = visits().select("age", notes=pl.Series(["seen today", "seen again", "not seen"] * 200))
    model = mock.Mock()
    model.many.side_effect = lambda passages: [[] for _ in passages]
    caches = (redactors._redactor, redactors._english_names)
    try:
        for cache in caches:
            cache.cache_clear()
        with small_parts(400), mock.patch("hushfit.redact.names.EnglishNames", return_value=model):
            hushfit.mask(frame.with_columns(kind=pl.lit("ordinary")))
    finally:
        for cache in caches:
            cache.cache_clear()
    read = sum(len(call.args[0]) for call in model.many.call_args_list)
    # Threads that start together may each read the three texts.
    assert model.load.call_count == 1 and 3 <= read <= 1 + 3 * 8
