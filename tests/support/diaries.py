"""An invented diary with an outcome of every kind, the form that declares it, and simulated devices that hold it."""

import numpy as np
import polars as pl
from scipy.special import expit

from hushfit.device.declaring import init
from hushfit.device.learning.collector import Collected
from hushfit.device.queries import read_query
from hushfit.device.tables import records_of
from hushfit.device.task import Aggregator
from hushfit.table_model.schema import read_schema

INPUTS = {
    "sleep": {"bins": [3, 5, 7, 9, 11]},
    "job": {"categories": ["desk", "shifts", "outdoors"]},
    "day": {"kind": "date", "bounds": ["2024-01-01", "2025-01-01"]},
}
OUTCOMES = {
    "tired": {"categories": ["no", "yes"]},
    "mood": {"categories": ["low", "fair", "good"]},
    "pulse": {"bounds": [30, 120]},
    "naps": {"bins": [0, 1, 2, 4, 8]},
    "spent": {"bins": [0, 5, 20, 50, 200]},
    "hours": {"bounds": [0, 4]},
    "weeks": {"bins": [0, 2, 5, 10, 20]},
    "quit": {"categories": ["no", "yes"]},
}
# Each kind of task's target and options.
KINDS = {
    "binary": ("tired", {}),
    "weighted": ("tired", {"weight": "hours", "decreasing": ["sleep"]}),
    "one class": ("mood", {"positive": "low"}),
    "multiclass": ("mood", {}),
    "regression": ("pulse", {}),
    "count": ("naps", {"task": "count", "exposure": "hours"}),
    "amount": ("spent", {"task": "amount"}),
    "survival": ("weeks", {"event": "quit"}),
}


def diary(rows, seed=0):
    """The table, and the score that drives every outcome."""
    rng = np.random.default_rng(seed)
    sleep, job = rng.normal(7, 1.5, rows).round(1), rng.choice(["desk", "shifts", "outdoors"], rows, p=[0.5, 0.3, 0.2])
    score = (7 - sleep) / 1.2 + 1.2 * (job == "shifts") - 1
    hours, lasts = rng.uniform(1, 4, rows).round(1), rng.exponential(8 * np.exp(-score / 2))
    table = {
        "sleep": sleep,
        "job": job,
        "day": (np.datetime64("2024-01-01") + rng.integers(0, 365, rows)).astype(str),
        "tired": np.where(rng.random(rows) < expit(score), "yes", "no"),
        "mood": np.array(["good", "fair", "low"])[np.digitize(score + rng.logistic(size=rows), [-1.5, 0.5])],
        "pulse": (70 + 6 * score + rng.normal(0, 5, rows)).round(),
        "naps": rng.poisson(hours * np.exp(score / 2) / 2),
        "spent": rng.gamma(2, 10 * np.exp(score / 2)).round(2),
        "hours": hours,
        "weeks": np.minimum(lasts, 20).round(2),
        "quit": np.where(lasts < 20, "yes", "no"),
    }
    return pl.DataFrame(table).cast(pl.String), score


def form(kind="binary"):
    target, options = KINDS[kind]
    named = (target, *map(options.get, ("weight", "exposure", "event")))
    return {"columns": INPUTS | {name: said if name in named else "dropped" for name, said in OUTCOMES.items()}}


def task_of(kind="binary", aggregators=None, **options):
    target, own = KINDS[kind]
    cards = aggregators or [Aggregator(digit, f"http://127.0.0.1/{digit}", digit * 64, digit * 64) for digit in "12"]
    return init(form(kind), target, aggregators=cards, maker="Acme", purpose="To test.", **own | options)


def devices_of(table, task, sizes=None):
    records = records_of(table, read_schema(task.schema))
    ends = np.cumsum(np.ones(len(records), int) if sizes is None else sizes)
    return [records[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def other_arithmetic(monkeypatch):
    """Makes eigenvectors differ as on another machine: in their last digits, their signs, and how ties are broken."""
    eigh, rng = np.linalg.eigh, np.random.default_rng(1)

    def other(matrix, UPLO="L"):
        matrix = np.triu(matrix) + np.triu(matrix, 1).T if UPLO == "U" else matrix
        order = rng.permutation(len(matrix))
        values, vectors = eigh(matrix[np.ix_(order, order)])
        return values * (1 + 1e-7), vectors[order.argsort()] * rng.choice([-1, 1], len(values))

    monkeypatch.setattr(np.linalg, "eigh", other)


class Aggregators:
    """A `Collector` that stores each round's answer, as real ones do. The last devices are the held-out ones."""

    def __init__(self, task, devices, turnout=lambda number: 1.0):
        self.task, self.devices, self.turnout = task, devices, turnout
        self.rng = np.random.default_rng(0)
        self.rounds, self.models = {}, {}

    def side(self, number):
        edge = round(len(self.devices) * (1 - self.task.held_out))
        return {"everybody": slice(None), "training": slice(edge), "held_out": slice(edge, None)}[
            self.task.rounds[number].side
        ]

    def announced(self, round):
        return self.rounds[round][0] if round in self.rounds else None

    def collect(self, round, query, width):
        if round not in self.rounds:
            turnout = self.turnout(round)
            present = [own for own in self.devices[self.side(round)] if self.rng.random() < turnout]
            exact = read_query(query, self.task.plain).contributions(present).sum(axis=0)
            deviation = (8 / self.task.rounds[round].mu_squared) ** 0.5
            noise = self.rng.normal(0, deviation, width + 1)
            answer = Collected(exact + noise[1:], deviation, len(present) + noise[0] / 2, deviation / 2)
            self.rounds[round] = query, exact, answer
        assert self.rounds[round][0] == query
        return self.rounds[round][2]

    def publish(self, round, model):
        self.models[round] = model
