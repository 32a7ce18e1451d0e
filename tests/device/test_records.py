"""A phone's records give what the same rows give in a table."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hushfit.data.mapping import TableMapping
from hushfit.data.mapping.new_rows import with_words
from hushfit.device.encoding import category_of, mask_text
from hushfit.device.prediction import Predictor
from hushfit.device.tables import records_of
from hushfit.errors import InputError
from hushfit.io.keys import MISSING, key_of
from hushfit.io.table import ReadOptions, Table
from hushfit.privacy.clipping import clipped, clipped_total
from hushfit.runs.predict import predict_table
from hushfit.table_model import texts
from hushfit.table_model.cells import encode, outcomes_of
from hushfit.table_model.plain import PlainSchema, model_from_bytes, model_to_bytes
from hushfit.table_model.prefixes import keys_of
from hushfit.table_model.schema import read_schema

from support.phone_probe import encode_records, outcomes_of_records
from support.phone_records import CELLS, COLUMNS, TASKS, cells, model_for, schema_for

PIECES = [*"0159.,+-e aZ\t\n\x1c\x85\xa0\u200b\u3000ßςΣİ²１中…", "000", "e+1", "e-02", *MISSING]
JUNK = [None, "", "x", "\ud800", "2024-13-01", float("nan"), float("inf"), -1e308, 10**400, True, [], {}, b"a"]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.sampled_from(PIECES), max_size=6).map("".join), min_size=20), st.sampled_from([None, 1, 3, 5])
)
def test_one_value_has_the_key_that_it_has_in_a_column(values, prefix):
    assert [key_of(value, prefix) for value in values] == keys_of(pl.Series(values), prefix).to_list()


@pytest.mark.parametrize("task", TASKS)
def test_records_have_the_places_and_outcomes_of_their_rows(task):
    schema = schema_for(task)
    plain = PlainSchema.of(json.loads(schema.to_json()))
    records = json.loads(json.dumps(records_of(cells(), schema)))
    table = with_words(Table(cells()), schema, TableMapping()).cells
    np.testing.assert_array_equal(encode_records(records, plain), encode(table, schema))
    outcomes = outcomes_of_records(records, plain)
    np.testing.assert_equal(dataclasses.astuple(outcomes), dataclasses.astuple(outcomes_of(table, schema)))
    assert 0 < outcomes.known.sum() < len(records)
    assert encode_records([], plain).shape == (0, encode(table, schema).shape[1])


@pytest.mark.parametrize("task", TASKS)
def test_a_phone_predicts_what_the_table_does(task):
    model = model_for(task)
    horizon = 7 if task == "survival" else None
    table = predict_table(model, cells(), ReadOptions(), horizon=horizon)
    phone = Predictor(model_from_bytes(model_to_bytes(model), like=model.schema))
    results = json.loads(json.dumps(phone.predict_many(records_of(cells(), model.schema), horizon=horizon)))
    for result, row in zip(results, table.iter_rows(named=True), strict=True):
        if result["probabilities"] is None:
            assert {name: result[name] for name in row} == row
        else:
            assert list(result["probabilities"].values()) == list(row.values())[1:]
            assert result["prediction"] == row["prediction"].replace("415-555-0142", "[PHONE]")
        effects = [reason["effect"] for reason in result["reasons"]]
        assert result["typical_score"] + sum(effects) + result["other_effects"] == pytest.approx(result["score"])
    assert "555-0142" not in json.dumps(results)


def test_a_reason_never_quotes_free_text():
    result = Predictor(model_for("binary")).predict({"ward": "secret", "note": "secret fever", "age": "secret"}, 99)
    assert "secret" not in json.dumps(result)
    assert {"column": "note", "word": "fever", "value": "yes"}.items() <= next(
        reason for reason in result["reasons"] if reason["word"] == "fever"
    ).items()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("task", TASKS)
def test_nothing_in_a_record_raises_or_moves_another_record(task):
    schema = PlainSchema.of(schema_for(task))
    records = [{}, *(dict.fromkeys(COLUMNS, value) for value in JUNK), *records_of(cells(5), schema_for(task))]
    places = encode_records(records, schema)
    assert np.isfinite(places).all()
    np.testing.assert_array_equal(places, np.vstack([encode_records([record], schema) for record in records]))
    assert np.isfinite(outcomes_of_records(records, schema).weights).all()


def words_in(note, schema):
    places = encode_records([{"note": note}], schema)[0]
    return [word for word, place in zip(schema.words["note"], places, strict=True) if place]


def test_words_are_whole_and_found_only_in_the_masked_text():
    schema = read_schema({"columns": {"note": COLUMNS["note"]}})
    found = [["fever"], ["咳嗽"], ["sore throat"], ["phone"], [], ["fever"], []]
    assert [words_in(note, schema) for note in CELLS["note"]] == found
    assert words_in("ring [PHONE]", schema) == []


def test_a_schemas_patterns_only_add_to_what_a_phone_masks():
    masking = {"patterns": {"TICKET": "fever-[0-9]+", "AREA": "on 415"}}
    schema = PlainSchema.of(read_schema({"columns": {"note": COLUMNS["note"]}, "masking": masking}))
    assert mask_text("Sarah has fever-12", "note", schema).text == "[PERSON] has [TICKET]"
    assert words_in("Sarah has fever-12", schema) == []
    assert not any(map(str.isdigit, mask_text("Ring on 415-555-0142", "note", schema).text))


def test_a_declared_word_isnt_guessed_to_be_a_name():
    note = "I have Lyme Disease, says Dr Lyme. Ring 415-555-0142"
    schema = read_schema({"columns": {"note": {"words": ["lyme disease", "415-555-0142"]}}})
    assert mask_text(note, "note", schema).text == "I have Lyme Disease, says Dr [PERSON]. Ring [PHONE]"
    assert words_in(note, schema) == ["lyme disease"]


@pytest.mark.parametrize(
    ("note", "masked"),
    [
        ("sarah has it too", "[PERSON] has it too"),
        ("I told J. R. van der Berg and O'Neill", "I told [PERSON] and [PERSON]"),
        ("Trish came over, and I saw emma okafor", "[PERSON] came over, and I saw [PERSON]"),
        ("Bagdanovich was loud, so my Rose left", "[PERSON] was loud, so my [PERSON] left"),
        ("Napped twice. Snoring again. Rose early. Cranky and groggy, ginger tea helped", None),
        ("Lunch with Nkechi", "Lunch with [PERSON]"),
        ("Sore Throat and High Fever since Monday, took Aspirin", None),
        ("陳美玲今天發燒", "[PERSON]今天發燒"),
        ("昨晚高烧39度，头痛，黄痰，吃了布洛芬和阿莫西林", None),
    ],
)
def test_names_are_masked_and_symptoms_stay(note, masked):
    assert mask_text(note, "note", schema_for("binary")).text == (masked or note)


@pytest.mark.parametrize(
    ("note", "masked"),
    [
        ("Ring 415-555-\n0142 now", "Ring [PHONE] now"),
        ("Ring (415)\r\n555-0142", "Ring [PHONE]"),
        ("415-55\n5-0142", "[PHONE]"),
        ("+44 20\n7946\n0958", "[PHONE]"),
        ("电话138\n00138000", "电话[PHONE]"),
        ("4111 1111\n1111 1111", "[CARD]"),
        ("415-555-0142\n415-555-0143", "[PHONE]\n[PHONE]"),
        ("steps\n8000\n9500\n10200, weights\n72.5\n72.8\n73.1", None),
        ("2024-01-05\n2024-01-06", None),
    ],
)
def test_a_number_is_masked_across_a_line_break(note, masked):
    schema = schema_for("binary")
    assert [mask_text(note, "note", schema).text] == texts.masked([note], "note", schema) == [masked or note]


def test_a_category_is_found_however_it_is_spelt():
    ward = PlainSchema.of(schema_for("binary")).column("ward")
    assert [category_of(text, ward) for text in (" NORTH ", "1.0", "east", "")] == ["North", "1", None, None]


def test_a_plain_schema_is_read_back_by_both_readers():
    schema = schema_for("survival")
    plain = PlainSchema.of(schema)
    assert PlainSchema.of(json.loads(json.dumps(plain.document()))) == plain
    assert read_schema(plain.document()) == schema
    assert [field.name for field in plain.fields] == list(COLUMNS)


def test_only_a_schema_with_text_has_the_new_format():
    assert json.loads(schema_for("binary").to_json())["format"] == 3
    plain = json.loads(read_schema({"columns": {"age": COLUMNS["age"]}}).to_json())
    assert plain == {
        "format": 1,
        "columns": [{"name": "age", "kind": "number", "bins": [20, 40, 60]}],
        "learned_by": [],
    }


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        ({"columns": {"note": "text"}}, "needs 1 to"),
        ({"columns": {"note": {"words": "fever"}}}, "needs 1 to"),
        ({"columns": {"note": {"words": ["fever", "Fever"]}}}, "letter case"),
        ({"columns": {"note": {"words": ["fever"], "bins": [1]}}}, "nothing else"),
        ({"columns": {"note": {"words": ["fever"]}}, "task": {"target": "note"}}, "only be an input"),
        ({"columns": {"note": {"words": ["a", "b"]}, "age": {"bins": [2, 1]}}}, "column 'age'"),
        ({"masking": {"labels": ["EMAIL"]}}, "labels"),
        ({"masking": {"allow": ["Sarah"]}}, "allow"),
        ({"masking": {"patterns": {"ID": "("}}}, "regular expression"),
    ],
)
def test_a_bad_text_column_is_refused(said, cause):
    with pytest.raises(InputError, match=cause):
        read_schema(said)


def damaged(value):
    """Copies of a document, each with one value replaced by junk."""
    yield from (None, "x", -1, 1e300, 10**400, [], {}, [[]], True)
    keys = value if isinstance(value, dict) else range(min(len(value), 2)) if isinstance(value, list) else ()
    for key in keys:
        for each in damaged(value[key]):
            copy = value.copy()
            copy[key] = each
            yield copy


@pytest.mark.parametrize("task", ["multiclass", "survival"])
def test_a_damaged_model_is_refused_or_predicts_finite_numbers(task):
    records = records_of(cells(3), schema_for(task))
    refused = 0
    for document in damaged(json.loads(model_to_bytes(model_for(task)))):
        try:
            model = model_from_bytes(json.dumps(document).encode())
        except ValueError:
            refused += 1
        else:
            json.dumps(Predictor(model).predict_many(records), allow_nan=False)
    assert refused > 300


@pytest.mark.parametrize(
    "change", [{"masking": {"patterns": {"X": "x"}}}, {"columns": COLUMNS | {"note": {"words": ["fever"]}}}], ids=str
)
def test_a_model_may_read_only_what_the_task_declares(change):
    with pytest.raises(ValueError, match="doesn't declare"):
        model_from_bytes(model_to_bytes(model_for("binary")), like=read_schema({"columns": COLUMNS} | change))


def test_the_first_stored_model_and_schema_with_text_still_open():
    folder = Path(__file__).parents[1] / "stored" / "phone-model-1"
    model = model_from_bytes((folder / "model.json").read_bytes(), like=read_schema(folder / "schema.json"))
    assert Predictor(model).predict({"age": 33, "note": "a fever"})["score"] == pytest.approx(-0.24677113)


def test_rows_are_clipped_as_in_a_total():
    rows = np.array([[3, 4], [0.3, 0.4], [np.nan, 1], [np.inf, 0]])
    np.testing.assert_allclose(clipped(rows, 1), [[0.6, 0.8], [0.3, 0.4], [0, 0], [0, 0]])
    np.testing.assert_allclose(clipped_total(rows, 1), [0.9, 1.2])
