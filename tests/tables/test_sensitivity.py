"""Adding one extreme unit moves each statistic, as it stands before noise, by no more than was paid for.

A whole run is recorded, and then replayed with one more person. The replay gets the first run's noisy answers, and
the same sampling for the others, so that the two runs ask the same questions and only the person differs.
"""

import functools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch
from clinic import clinic
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hushfit.privacy import mechanisms
from hushfit.privacy import units as units_module
from hushfit.privacy.gdp import Allowance
from hushfit.privacy.plan import Plan
from hushfit.privacy.purse import Purse
from hushfit.tables import central, fitting, holding
from hushfit.training.step import NoisyStep
from hushfit.workflows.central_job import CentralJob, CentralOptions
from hushfit.workflows.journal import Journal
from hushfit.workflows.table_fit import fit_table

ALLOWANCE = Allowance(1.0, 1e-8)
NEWCOMER = "zzzz"  # Sorts last, so that the other people keep their numbers.
TASKS = {"binary": "readmitted", "multiclass": "ward", "regression": "dose"}

extreme_cells = st.sampled_from(["1e300", "-1e300", "0", "1e-320", "", "inf", "Yes", "Heart", "94", "9999-12-31"])
cells = extreme_cells | st.text(max_size=4)


@functools.cache
def people():
    table = clinic(1500)[0].with_columns(
        person=pl.format("p{}", pl.int_range(pl.len()) // 2),
        visit_no=pl.int_range(pl.len()),
        day=pl.date(2020, 1, 1) + pl.duration(days=pl.int_range(pl.len())),
    )
    return table.cast(pl.String)


def run(table, target, newcomer_held_out, recorded=None):
    """Every query of a run: its kind, the value before noise, the μ² that it spent, and the answer."""
    queries = []

    def ask(kind, value, mu_squared, draw):
        answer = draw() if recorded is None else recorded[len(queries)].answer
        queries.append(SimpleNamespace(kind=kind, value=value, mu_squared=mu_squared, answer=answer))
        return answer

    def counts(values, allowance):
        return ask("counts", values.copy(), allowance.mu_squared, lambda: mechanisms.noisy_counts(values, allowance))

    def keys(tally, allowance):
        return ask("keys", dict(tally), allowance.mu_squared, lambda: mechanisms.noisy_common_keys(tally, allowance))

    def sums(total, bound, allowance):
        return ask("sum", total / bound, allowance.mu_squared, lambda: mechanisms.noisy_total(total, bound, allowance))

    class Step(NoisyStep):
        def sample(self, units):
            return np.arange(units)

        def release(self, totals, clip):
            totals = list(totals)
            total = torch.cat([part.flatten() for part in totals]).numpy() / clip
            share = self.plan.allowance.mu_squared / self.plan.steps
            draw = functools.partial(super().release, totals, clip)
            return [gradient.clone() for gradient in ask("sum", total, share, draw)]

    def coins(key, identities, probability):
        held_out = np.arange(len(identities)) % 7 == 0
        held_out[750:] = newcomer_held_out
        return held_out

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(central, "noisy_counts", counts)
        patch.setattr(central, "noisy_common_keys", keys)
        patch.setattr(central, "noisy_total", sums)
        patch.setattr(central, "NoisyStep", Step)
        patch.setattr(fitting, "plan_for", lambda allowance, count: Plan(allowance, count, 1.0, 6))
        patch.setattr(holding, "keyed_coins", coins)
        patch.setattr(units_module, "pick_below", lambda limits: limits - 1)
        job = CentralJob.read(table, CentralOptions(target=target, unit="person"))
        survey = central.CentralSurvey(job.holding(bytes(32)))
        return queries, fit_table(survey, job.brief, Purse(ALLOWANCE), Journal(False)).fit


@functools.cache
def first_run(target):
    return run(people(), target, False)


@pytest.mark.parametrize("kind", TASKS)
@pytest.mark.parametrize("held_out", [False, True])
@settings(max_examples=5, suppress_health_check=[HealthCheck.differing_executors])
@given(rows=st.lists(st.lists(cells, min_size=8, max_size=8), min_size=1, max_size=3), copies=st.sampled_from([1, 300]))
def test_one_more_person(kind, held_out, rows, copies):
    before, fit = first_run(TASKS[kind])
    assert fit.model.task.kind == kind
    known_outcome = {TASKS[kind]: pl.lit({"binary": "Yes", "multiclass": "Lung", "regression": "1e300"}[kind])}
    newcomer = pl.DataFrame(rows * copies, schema=people().schema, orient="row")
    newcomer = pl.concat([newcomer, newcomer.with_columns(**known_outcome)]).with_columns(person=pl.lit(NEWCOMER))
    after, refit = run(pl.concat([people(), newcomer]), TASKS[kind], held_out, before)

    assert [(query.kind, query.mu_squared) for query in after] == [(query.kind, query.mu_squared) for query in before]
    paid = 0
    for old, new in zip(before, after, strict=True):
        if old.kind == "keys":
            moved = sum(abs(new.value.get(key, 0) - old.value.get(key, 0)) for key in old.value | new.value)
        else:
            moved = np.linalg.norm(new.value - old.value, 1 if old.kind == "counts" else 2)
        assert moved <= 1 + 1e-3
        paid += old.mu_squared * (moved > 1e-3)
    assert 0.3 < paid <= ALLOWANCE.mu_squared

    # With the same noisy answers the release is the same, so nothing reaches it by another way.
    assert replace(refit, model=None) == replace(fit, model=None) and refit.model.schema == fit.model.schema
    assert all(np.array_equal(value, fit.model.tensors()[name]) for name, value in refit.model.tensors().items())
