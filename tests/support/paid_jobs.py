"""Every job that is charged, behind one signature: `run(table, out, **options)`.

`table` is like `patients()`. `options` say whose rows to read (`unit`, `consent`, `ignore_consent`) and what to
reuse. A job writes its run to `out`, or returns the notes of its result. All charge `EPSILON` to the budget `BUDGET`.
"""

import contextlib
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import polars as pl
import torch
import torch.nn.functional as F
from torch import nn

import hushfit
from hushfit import enclaves, federate
from hushfit.enclave.attestation import Expected
from hushfit.enclave.attestation.simulated import MEASUREMENT, SimulatedAttester
from hushfit.enclave.jobs.serving import job_for
from hushfit.enclave.protocol.identity import Identity
from hushfit.enclave.protocol.listener import Listener
from hushfit.enclave.protocol.service import Service
from hushfit.net.address import Address
from hushfit.serving.settings import Settings
from hushfit.serving.stats.service import StatsService
from hushfit.system.signing import own_key

from support.clinic import clinic
from support.servers import STORED_RUN
from support.table_sites import Trial

BUDGET, EPSILON, ID, TARGET = "clinic", 8, "patient_id", "readmitted"
TERMS = {"epsilon": EPSILON, "budget": BUDGET}
SITES = 2
# Every question to the sites is a round of masking, and these leave few to ask.
_DECLARED = {"columns": {"weight": {"bins": [0, 75, 200], "decimal": "."}, TARGET: {"categories": ["No", "Yes"]}}}
TRUST = enclaves.Trust(Expected(kind="simulated", measurement=MEASUREMENT), allow_simulated=True)


def patients(rows=400, seed=0):
    """Each row has an ID and a weight of its own, so the weights tell which rows were read."""
    weights = 50 + np.random.default_rng(seed).permutation(rows) / 8
    ids = [f"P{number:04}" for number in range(rows)]
    return clinic(rows, seed, base=0)[0].with_columns(pl.Series(ID, ids), weight=weights)


def _unused(table, options):
    """A model of the weight alone is quick, and reads the same rows."""
    return [name for name in ("age", "dose", "ward", ID) if name in table.columns and name != options.get("unit")]


def _at_sites(table):
    """A person's rows share an age, so a person is at one site whoever else is in the table."""
    return [table.filter(pl.col("age").cast(int) % SITES == site) for site in range(SITES)]


def train(table, out, **options):
    hushfit.train(table, TARGET, out=out, drop=_unused(table, options), audit=False, progress=False, **TERMS, **options)


def estimator(kind, target, table, out, **options):
    features = table.drop(target)
    kind(drop=_unused(features, options), **TERMS, **options).fit(features, table[target]).save(out)


def evaluate(table, out, **options):
    return hushfit.evaluate(STORED_RUN, table, out=out.with_suffix(".html"), **TERMS, **options).notes


def _limit(options):
    return {"max_rows": 2} if options.get("unit") else {}


def stats(table, out, **options):
    return hushfit.stats.quantile(table, "weight", bounds=(0, 200), **_limit(options), **TERMS, **options).notes


def served_stats(table, out, **options):
    table.write_csv(data := out.parent.with_suffix(".csv"))
    desk = StatsService(Settings(data=data, stats_epsilon=EPSILON, budget=BUDGET, **options))
    return desk.answer("sum", "weight", bounds=(0, 200), mechanism="laplace", **_limit(options))["notes"]


def federate_simulate(table, out, **options):
    options = {"schema": _DECLARED, "drop": _unused(table, options)} | options
    federate.simulate(_at_sites(table), TARGET, out=out, audit=False, progress=False, **TERMS, **options)


class _TrialAtHome(Trial):
    """All sites pay from the test's ledger."""

    def __init__(self, out):
        super().__init__(out.parent.with_name(f"{out.parent.name}-sites"), SITES)

    def home(self, site):
        return contextlib.nullcontext()


def federate_join(table, out, schema=_DECLARED, **options):
    trial = _TrialAtHome(out)
    trial.join_all(_at_sites(table), drop=_unused(table, options), **TERMS, **options)
    trial.train(TARGET, out, epsilon=EPSILON, schema=schema)


def _records(table):
    """The weight comes first in `x`. The other columns stay as fields, as they do in a Hugging Face data set."""
    x = torch.tensor(table.select("weight", "age", "dose").cast(pl.Float32).rows())
    y = torch.tensor((table[TARGET] == "Yes").to_list()).long()
    others = table.with_row_index().drop("weight", "age", "dose", "ward", TARGET).to_dicts()
    return [{"x": x[row.pop("index")], "y": label, **row} for row, label in zip(others, y, strict=True)]


def _loss(model, batch):
    return F.cross_entropy(model(batch["x"]), batch["y"], reduction="none")


def _score(model, batch):
    return (model(batch["x"]).argmax(1) == batch["y"]).float()


def _build(candidate=None):
    model = nn.Linear(3, 2)
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    return model, torch.optim.SGD(model.parameters(), 0.01)


_ONE_STEP = {"steps": 1, "batch_size": 450, "progress": False}


def training(table, out, **options):
    run = hushfit.Training(*_build(), _loss, _records(table), **_ONE_STEP, **TERMS, **options)
    list(run)
    run.save(out, audit=False)


def search(table, out, **options):
    job = hushfit.Search(_build, [{}, {}], _loss, _score, _records(table), **_ONE_STEP, **TERMS, **options)
    job.run().save(out, audit=False)


def federate_simulate_model(table, out, **options):
    datasets = [_records(part) for part in _at_sites(table)]
    federate.simulate_model(*_build(), _loss, datasets, out=out, **_ONE_STEP, **TERMS, **options)


def federate_join_model(table, out, builds_on=None, **options):
    trial = _TrialAtHome(out)
    for site, part in enumerate(_at_sites(table)):
        with trial.joining(site) as folder:
            federate.join_model(folder, _build()[0], _loss, _records(part), **TERMS, **options)
    with trial.coordinating() as hub:
        federate.train_model(hub, *_build(), epsilon=EPSILON, out=out, builds_on=builds_on, **_ONE_STEP)


def device_simulate(table, out, **options):
    options = {"schema": _DECLARED, "drop": _unused(table, options), "rounds": 9} | options
    hushfit.device.simulate(table, TARGET, out=out, audit=False, progress=False, **TERMS, **options)


def _by_columns(table):
    """The side without the target holds any record of consent, and the other must heed it all the same."""
    return table.select(ID, "weight", TARGET), table.drop("weight", "dose", "age", TARGET)


def vertical_simulate(table, out, unit, **options):
    hushfit.vertical.simulate(*_by_columns(table), id=unit, target=TARGET, out=out, progress=False, **TERMS, **options)


@contextlib.contextmanager
def _enclave(policy):
    """The real service on loopback. It runs once its one owner has uploaded, so a refusal leaves no thread waiting."""
    listener = Listener(Address("127.0.0.1", 0))
    with ThreadPoolExecutor(1) as pool:

        def note(text):
            if text.endswith("has uploaded."):
                pool.submit(service.run)

        service = Service(Identity(policy, SimulatedAttester()), job_for(policy), note)
        with listener.attending(service):
            yield listener.address


def enclave_train(table, out, unit=None, schema=None, **options):
    columns = [name for name in table.columns if name != "consent"]
    terms = {"epsilon": EPSILON, "unit": unit, "schema": schema, "drop": _unused(table, {"unit": unit})}
    policy = enclaves.train_policy({"me": own_key()}, columns, TARGET, **terms)
    with _enclave(policy) as address:
        enclaves.send(policy, table, address, TRUST, out=out, budget=BUDGET, **options)


def enclave_stats(table, out, unit=None, schema=None, **options):
    terms = {"epsilon": EPSILON, "unit": unit, "schema": schema, **_limit({"unit": unit})}
    policy = enclaves.stats_policy({"me": own_key()}, "mean", "weight", bounds=(0, 200), **terms)
    with _enclave(policy) as address:
        return enclaves.send_stats(policy, table, address, TRUST, budget=BUDGET, **options).notes


@dataclass(frozen=True)
class Job:
    """`commits` are the functions in which it calls `Spend.commit`. `reuses` are its options that name an earlier run.

    `payers` counts its charges. A job that `matches_ids` needs an ID column, and one row for each ID.
    """

    name: str
    run: Callable
    commits: tuple[str, ...]
    reuses: tuple[str, ...] = ()
    payers: int = 1
    is_torch: bool = False
    matches_ids: bool = False

    def __str__(self):
        return self.name


_TRAIN, _TORCH = ("tabular.training.train.train",), ("pytorch.job.SharedSpend.commit",)
_SIMULATED = ("federated.session.Session.start", "federated.accounts.SimulatedAccount.charge")
_SITE, _OWNER = ("federated.accounts.LedgerAccount.charge",), ("enclave.jobs.uploads._pay",)
_SCHEMA, _BUILDS_ON = ("schema",), ("builds_on",)

JOBS = (
    Job("train", train, _TRAIN, ("schema", "warm_start")),
    Job("classifier", functools.partial(estimator, hushfit.PrivateClassifier, TARGET), _TRAIN, _SCHEMA),
    Job("regressor", functools.partial(estimator, hushfit.PrivateRegressor, "dose"), _TRAIN),
    Job("evaluate", evaluate, ("tabular.evaluation.evaluate.evaluate",)),
    Job("stats", stats, ("stats.jobs.compute",), _SCHEMA),
    Job("served_stats", served_stats, ("serving.stats.service.StatsService._answer",), _SCHEMA),
    Job("training", training, ("pytorch.training.Training.start", *_TORCH), _BUILDS_ON, is_torch=True),
    Job("search", search, ("pytorch.search.Search.run", *_TORCH), _BUILDS_ON, is_torch=True),
    Job("federate_simulate", federate_simulate, _SIMULATED, _SCHEMA),
    Job("federate_join", federate_join, _SITE, _SCHEMA, payers=SITES),
    Job("federate_simulate_model", federate_simulate_model, _SIMULATED, _BUILDS_ON, is_torch=True),
    Job("federate_join_model", federate_join_model, _SITE, _BUILDS_ON, payers=SITES, is_torch=True),
    Job("vertical_simulate", vertical_simulate, ("vertical.simulation.simulate",), matches_ids=True),
    Job("enclave_train", enclave_train, _OWNER, _SCHEMA),
    Job("enclave_stats", enclave_stats, _OWNER, _SCHEMA),
    Job("device_simulate", device_simulate, ("device.training.simulate.simulate",)),
)
