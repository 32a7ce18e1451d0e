"""The jobs on a run whose model reads a text column."""

import numpy as np
import polars as pl
import pytest

import hushfit
from hushfit.device.prediction import Predictor
from hushfit.device.tables import records_of
from hushfit.errors import InputError

from support.servers import served

SCHEMA = {"columns": {"age": {"bins": [20, 50, 80]}, "note": {"words": ["fever", "咳嗽"]}}}
NOTES = ["A Fever, ring 415-555-0142", "有点咳嗽", "fever@example.org", None]


def table(rows, seed):
    generator = np.random.default_rng(seed)
    kinds = generator.integers(len(NOTES), size=rows)
    ill = generator.random(rows) < np.where(kinds < 2, 0.9, 0.1)
    ages = generator.uniform(20, 80, rows).round(2)
    return pl.DataFrame({"age": ages, "note": pl.Series(NOTES).gather(kinds), "ill": np.where(ill, "yes", "no")})


@pytest.fixture
def run(tmp_path):
    found = {f"note: {word}": pl.col("note").eq_missing(NOTES[at]) for at, word in enumerate(["fever", "咳嗽"])}
    rows = table(3000, 0).with_columns(
        has.replace_strict({True: "yes", False: "no"}).alias(name) for name, has in found.items()
    )
    return hushfit.train(rows.drop("note"), target="ill", epsilon=2, schema=SCHEMA, out=tmp_path / "run", audit=False)


def test_predict_explain_and_evaluate_read_the_raw_text(run, tmp_path):
    rows = table(3000, 1)
    rows.rename({"note": "Note"}).write_csv(path := tmp_path / "new.csv")
    phone = Predictor(run.model).predict_many(records_of(rows.cast(pl.String), run.schema))
    chances = [each["probabilities"]["yes"] for each in phone]
    assert run.predict(path)["p_yes"].to_list() == chances
    renamed = run.predict(rows.rename({"note": "diary"}), mapping={"columns": {"note": {"from": "diary"}}})
    assert renamed["p_yes"].to_list() == chances
    reasons = hushfit.explain(run, path)["reason_1"].str.strip_suffix(" (could be noise)")
    assert reasons.to_list() == [each["reasons"][0]["text"] for each in phone]
    assert hushfit.evaluate(run, path, epsilon=2, budget="new").metrics["auc"] > 0.8
    with pytest.raises(InputError, match="lacks the text column 'note'"):
        run.predict(rows.drop("note"))


def test_a_server_takes_the_raw_text_or_its_words(run):
    rows = table(12, 1).drop("ill").rename({"note": "Note"})
    worded = {"age": 30, "note: fever": "yes", "note: 咳嗽": "no"}
    with served(run=run.path, detail="exact") as client:
        answers = client.post("/v1/predict", json={"rows": [*rows.to_dicts(), worded]}).json()["predictions"]
        refusals = [
            client.post("/v1/predict", json={"row": {"age": 30} | note})
            for note in ({}, {"note": ["fever"]}, {"note": "a" * 2001})
        ]
        columns = client.get("/v1/schema").json()["columns"]
    expected = [*run.predict(rows)["p_yes"], *run.predict(pl.DataFrame([worded]))["p_yes"]]
    assert [each["probabilities"]["yes"] for each in answers] == pytest.approx(expected, abs=1e-3)
    assert all(each.is_client_error and "text" in each.text for each in refusals)
    assert columns[1:] == [{"name": "note", "kind": "text", "words": ["fever", "咳嗽"]}]


def test_an_export_says_what_stands_for_the_text(run, cli, tmp_path):
    _, _, errors = cli("export", run.path, "--out", tmp_path / "model.onnx")
    assert "such as 'note: fever'" in " ".join(errors.split())


def test_training_on_raw_text_is_refused_before_the_charge(tmp_path):
    with pytest.raises(InputError, match="only `hushfit device` trains on text"):
        hushfit.train(table(3000, 0), target="ill", epsilon=1, schema=SCHEMA, out=tmp_path / "run")
