"""`device simulate`: its noise, its neighbours, and the run that it leaves."""

import dataclasses
import json
import re

import numpy as np
import polars as pl
import pytest

import hushfit
from hushfit.device.queries import read_query, write_query
from hushfit.device.training import crowd
from hushfit.device.training.crowd import Crowd
from hushfit.device.vdaf import NORM, BoundedSum
from hushfit.errors import InputError
from hushfit.ledger import Ledger
from hushfit.privacy.gdp import PrivacyCost, mu_for

from support.diaries import devices_of, diary, form, task_of
from support.table_sites import charges

PROFILE = write_query("profile", {"cuts": []})
DRAWN = re.compile(rb"\d{4}-\d\d-\d\dT[\d:.]+Z?|\b\d{8}-[0-9a-f]{10}\b")


def simulate(table, **options):
    usual = {"schema": form(), "epsilon": 3, "budget": "app", "audit": False, "progress": False}
    return hushfit.device.simulate(table, "tired", **usual | options)


@pytest.mark.parametrize(("noise", "adders"), [("aggregators", 2), ("local", 400)])
def test_the_noise_is_that_of_replacement_from_each_party_that_adds_it(noise, adders):
    task = task_of(noise=noise)
    devices = devices_of(diary(400)[0], task)
    query = read_query(PROFILE, task.plain)
    answers = [Crowd(task, {"training": devices}).collect(0, PROFILE, query.width) for _ in range(70)]
    errors = np.array([each.total for each in answers]) - query.contributions(devices).sum(axis=0)
    expected = 2 * np.sqrt(adders / task.rounds[0].mu_squared)
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(expected, rel=0.1)
    assert np.mean([each.deviation for each in answers]) == pytest.approx(expected, rel=0.05)
    counts = np.array([each.count for each in answers])
    assert np.sqrt(np.mean((counts - 400) ** 2)) == pytest.approx(answers[0].count_deviation, rel=0.5)


@pytest.mark.parametrize("proves_all", [False, True])
def test_shares_add_up_to_the_sides_sum(proves_all):
    task = task_of()
    devices = devices_of(diary(700)[0], task)
    query = read_query(PROFILE, task.plain)
    vdaf = BoundedSum(query.width)
    simulated = Crowd(task, {"training": devices[:600], "held_out": devices[600:]}, proves_all=proves_all)
    for number, side in ((0, devices), (1, devices[:600]), (len(task.rounds) - 1, devices[600:])):
        shares, count = simulated._summed(number, PROFILE, vdaf)
        assert count == len(side)
        assert vdaf.unshard(*shares) / NORM == pytest.approx(query.contributions(side).sum(axis=0), abs=0.2)
    assert 330 < Crowd(task, {"training": devices}, dropout=0.4)._summed(0, PROFILE, vdaf)[1] < 510


def test_a_local_crowds_size_is_noisy():
    devices = [[{"sleep": float(number)}] for number in range(200)]
    crowds = [crowd.of_noisy_size(devices, PrivacyCost(0.01, 1e-9)) for _ in range(250)]
    assert 7 < np.std([len(each) for each in crowds]) < 13
    assert all(len({own[0]["sleep"] for own in each if own}) == min(len(each), 200) for each in crowds)


@pytest.mark.parametrize("key", [0, 1])
def test_given_the_same_noisy_answers_a_newcomer_changes_nothing(key, tmp_path, monkeypatch):
    """The newcomer moves only their side's rounds, each by at most 1, and those cost at most the charge."""
    table = diary(2400)[0].with_columns(person=pl.format("p{}", pl.int_range(pl.len()) // 2))
    odd = table[:40].with_columns(person=pl.lit("a"), sleep=pl.lit("1e300"), job=pl.lit("SHIFTS "), tired=pl.lit("yES"))
    answers, sums, outputs = {}, [], []
    summed, collect = Crowd._summed, Crowd.collect

    def summing(self, number, query, vdaf):
        shares, count = summed(self, number, query, vdaf)
        sums[-1][number] = self._task.rounds[number], vdaf.unshard(*shares) / NORM, count
        return shares, count

    def draws(_, identities):
        """The newcomer sorts first, and is on the side that `key` chooses."""
        held_out = np.append([key] * (len(identities) - 1200), np.arange(1200) % 7 == 0)
        return np.repeat(np.where(held_out, 0, 2**32 - 1).astype(np.uint32)[:, None], 4, axis=1)

    monkeypatch.setattr(Crowd, "_summed", summing)
    monkeypatch.setattr(Crowd, "collect", lambda self, *asked: answers.setdefault(asked, collect(self, *asked)))
    monkeypatch.setattr(BoundedSum, "fixed_point", lambda self, vectors: (vectors * NORM).astype(np.int64))
    monkeypatch.setattr("hushfit.table_model.queries.rows.keyed_words", draws)
    for number, data in enumerate((table, pl.concat([odd, table]))):
        monkeypatch.setenv("HUSHFIT_LEDGER", f"sqlite:///{tmp_path}/{number}.db")
        sums.append({})
        run = simulate(data, unit="person", epsilon=8)
        with Ledger.open() as ledger:
            log = [dataclasses.replace(entry, time="", hash="", register_id=None) for entry in ledger.history("app")]
        texts = [*run.unsaved.unsigned_release().values(), run.unsaved.log.text().encode(), str(log).encode()]
        outputs.append([DRAWN.sub(b"", text) for text in texts])
    assert outputs[0] == outputs[1]
    assert len(answers) == len(sums[0]) == len(run.label.devices.rounds)
    paid, sides = 0, set()
    for (pinned, before, count), (_, after, larger) in zip(sums[0].values(), sums[1].values(), strict=True):
        assert np.linalg.norm(after - before) <= larger - count + 1e-9 <= 1 + 1e-9
        paid += pinned.mu_squared * (larger - count)
        sides |= {pinned.side} if larger > count else set()
    assert sides == {"everybody", ("training", "held_out")[key]}
    assert 0.99 < paid / mu_for(8, 1e-6) ** 2 <= 1


def test_the_run_works_with_every_command_and_text_is_found_as_a_phone_finds_it(cli, tmp_path):
    table, scores = diary(3000)
    ill = np.random.default_rng(3).random(3000) < 0.3
    table = table.with_columns(
        Note=pl.Series(np.where(ill, "Fever again, call 415-555-0132", "fine")),
        tired=pl.when(pl.Series(ill)).then(pl.lit("yes")).otherwise("tired"),
    )
    table.write_csv(data := tmp_path / "diary.csv")
    (schema := tmp_path / "form.json").write_text(
        json.dumps({"columns": form()["columns"] | {"note": {"words": ["fever"]}}})
    )
    run = tmp_path / "run"
    words = ("--target", "tired", "--schema", schema, "--out", run, "--epsilon", 3, "--dropout", 0.3, "--rounds", 10)
    status, said, errors = cli("device", "simulate", data, *words)
    assert status == 0, errors
    assert "simulated devices" in said and "Audit:" in said

    predicted = hushfit.load(run).predict(table)["p_yes"].to_numpy()
    assert predicted[ill].mean() - predicted[~ill].mean() > 0.4
    assert np.corrcoef(predicted[~ill], scores[~ill])[0, 1] > 0.8
    for command in (("verify", run), ("predict", run, data), ("explain", run), ("audit", run, data, "--references", 2)):
        status, _, errors = cli(*command)
        assert status == 0, errors
    card = (run / "release/README.md").read_text()
    assert all(fact in card for fact in ("replacing a person's data", "twice the sensitivity", "must be honest"))
    for lang, fact in (("en", "One aggregator must be honest"), ("zh", "必须有一个聚合方是诚实的")):
        assessment = hushfit.report(run, lang=lang)
        assert not assessment.failed
        assert fact in " ".join(assessment["aggregators"].evidence)
    assert "aggregator" not in " ".join(assessment["randomness"].evidence)


def test_a_run_drops_what_is_not_declared_and_exports(cli, tmp_path, capsys):
    simulate(diary(1000)[0].with_columns(shoe=pl.lit("42")), noise="local", rounds=9, out=tmp_path / "run")
    assert "Dropped 'shoe'" in capsys.readouterr().err
    assert hushfit.verify_run(tmp_path / "run").devices.noise == "local"
    assert cli("export", tmp_path / "run", "--out", tmp_path / "model.onnx").status == 0


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"schema": None}, "(?s)must still declare.*'sleep'.*'job'.*Nothing was charged"),
        ({"dropout": 1}, "dropout"),
        ({"rounds": 2}, "rounds"),
        ({"noise": "none"}, "aggregators or local"),
        ({"commas": True}, 'decimal = ","'),
    ],
)
def test_a_bad_option_or_an_open_schema_costs_nothing(options, said):
    table = diary(1000)[0]
    if options.pop("commas", False):
        table = table.with_columns(pl.col("sleep").str.replace(".", ",", literal=True).str.replace(",5", ",500"))
    with pytest.raises(InputError, match=said):
        simulate(table, **options)
    assert not charges()
