"""How often the published 95% intervals hold the exact value, how often they are there, and how wide they are.

By default, a few models are trained on each table. The table then stands for the population: each trial draws a
hold-out and a test set from it, and measures the model through the real queries, with real noise. With --whole, each
trial is a run of its own, tested on a fifth of the table that it never saw.
"""

import sys
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from public_tables import parser, scratch_ledger
from sklearn.metrics import roc_auc_score

import hushfit
from hushfit.io.table import read_table
from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.mechanisms import noisy_total
from hushfit.privacy.units import Units
from hushfit.table_model.fit.metrics import measure
from hushfit.table_model.quality import CAPPED, Metrics
from hushfit.table_model.queries.backend import SplitView
from hushfit.table_model.queries.rows import PrivateRows, Scored
from hushfit.table_model.queries.split import Everyone
from hushfit.table_model.thresholds import Thresholds

TEST_SHARE = 0.2
LEAST_COVERAGE = 0.9
MOST_WIDTH = 2
PRESENT_ABOVE = 5000


@dataclass
class Case:
    file: str
    target: str
    options: dict = field(default_factory=dict)
    separator: str = ","


MOTOR = "tables/motor_claims.csv.gz"
CASES = {
    "adult": Case("adult/train.csv.gz", "income"),
    "bank": Case("tables/bank-full.csv.gz", "y", separator=";"),
    "small_bank": Case("tables/bank.csv", "y", separator=";"),
    "charges": Case("tables/charges.csv", "charges"),
    "diabetes": Case("tables/diabetic_data.csv.gz", "readmitted", {"unit": "patient_nbr", "positive": "<30"}),
    "diabetes_classes": Case("tables/diabetic_data.csv.gz", "readmitted", {"unit": "patient_nbr"}),
    "diamonds": Case("tables/diamonds.csv.gz", "price"),
    "flchain": Case("tables/flchain.csv.gz", "futime", {"event": "death", "drop": ["chapter"]}),
    "flchain_death": Case("tables/flchain.csv.gz", "death", {"drop": ["chapter", "futime"]}),
    "flights": Case("tables/flights.csv.gz", "late"),
    "german_credit": Case("tables/german_credit.csv", "default"),
    "housing": Case("tables/housing.csv.gz", "median_house_value"),
    "motor_count": Case(MOTOR, "antskad", {"exposure": "duration", "drop": ["skadkost"]}),
    "motor_amount": Case(MOTOR, "skadkost", {"exposure": "duration", "drop": ["antskad"]}),
    "motor_cost": Case(MOTOR, "skadkost", {"drop": ["antskad"]}),
}


def exact_figures(rows, task, caps, threshold):
    """Each figure by its textbook formula, from the table's own cells and what `predict` gave."""
    if task.classes:
        return of_classes(rows, task, threshold)
    observed = rows["target"].to_numpy()
    predicted = rows["prediction"].to_numpy()
    if task.event:
        expected = rows["expected"].to_numpy()
        seen = rows["event"].to_numpy()
        capped = {"expected_events": expected.clip(max=caps.prediction).mean()} if caps else {}
        plain = {"concordance": harrell(observed, seen, predicted), "observed_events": seen.mean()}
        plain["expected_events"] = expected.mean()
    elif task.family:
        plain = of_rates(observed, predicted, rows["exposure"].to_numpy(), np.inf, np.inf)
        capped = caps and of_rates(observed, predicted, rows["exposure"].to_numpy(), caps.target, caps.prediction)
    else:
        plain = of_numbers(observed - task.centre, predicted - task.centre, np.inf, np.inf)
        capped = caps and of_numbers(observed - task.centre, predicted - task.centre, caps.target, caps.error)
    return plain | {CAPPED + name: value for name, value in (capped or {}).items()}


def of_classes(rows, task, threshold):
    chances = rows[[f"p_{name}" for name in task.classes]].to_numpy()
    truth = rows["target"].to_numpy()
    is_true = truth[:, None] == np.arange(len(task.classes))
    found = {"accuracy": np.mean(chances.argmax(axis=1) == truth)}
    found["brier"] = ((chances - is_true) ** 2).sum(axis=1).mean() / 2
    if len(task.classes) == 2:
        found |= {"mean_prediction": chances[:, 1].mean(), "observed_rate": truth.mean()}
        found["auc"] = roc_auc_score(truth, chances[:, 1]) if np.ptp(truth) else np.nan
    if threshold is not None:
        alerts = chances[:, 1] >= threshold
        caught = np.sum(alerts & (truth == 1))
        found |= {"sensitivity": caught / max(truth.sum(), 1), "precision": caught / max(alerts.sum(), 1)}
        found |= {"specificity": np.mean(~alerts[truth == 0]), "alert_rate": alerts.mean()}
    return found


def of_numbers(observed, predicted, reach, largest_error):
    observed = observed.clip(-reach, reach)
    errors = np.abs(predicted.clip(-reach, reach) - observed).clip(max=largest_error)
    return {"r2": 1 - np.mean(errors**2) / observed.var(), "rmse": np.sqrt(np.mean(errors**2)), "mae": errors.mean()}


def of_rates(observed, predicted, exposures, target_cap, prediction_cap):
    observed = observed.clip(max=target_cap)
    # The area above the Lorenz curve is the AUC of the targets against the exposures.
    labels = np.repeat([0, 1], len(observed))
    area = roc_auc_score(labels, np.tile(predicted / exposures, 2), sample_weight=np.append(exposures, observed))
    mean = predicted.clip(max=prediction_cap).mean()
    return {"gini": 2 * area - 1, "predicted_mean": mean, "observed_mean": observed.mean()}


def harrell(times, seen, risks):
    sooner = times[seen, None] < times
    return ((1 + np.sign(risks[seen, None] - risks)) / 2)[sooner].mean()


class Population:
    """A table's rows with a model's predictions, in the forms that the references and the queries need."""

    def __init__(self, run, table, unit):
        self.model = run.model
        task = run.model.task
        self.units = Units.of_rows(len(table))
        cells = read_table(table)
        if unit:
            self.units = Units.of_keys(cells.cells[unit])
        encoded = PrivateRows.unsplit(cells, self.units).encoded(run.schema)
        self.scores = run.model.scores(encoded.places)
        self.outcomes = encoded.outcomes
        self.rows = run.predict(table).reset_index(drop=True)
        targets = table[task.target].to_numpy()
        if task.classes:
            named = {name: index for index, name in enumerate(task.classes)}
            targets = np.array([named.get(name, 0) for name in targets])
        self.rows["target"] = targets if task.classes else targets.astype(float)
        self.rows["exposure"] = table[task.exposure].astype(float).to_numpy() if task.exposure else 1.0
        if task.event:
            self.rows["event"] = table[task.event].to_numpy() == "1"
            self.rows["expected"] = self.rows["prediction"] * self.outcomes.baselines

    def drawn(self, generator, count):
        return self.units.select(generator.integers(len(self.units), size=generator.poisson(count)))

    def exact(self, units, caps, threshold):
        rows = self.rows.iloc[units.rows]
        return exact_figures(rows[rows["exposure"] > 0], self.model.task, caps, threshold)


@dataclass
class Sample:
    """Answers the metrics' queries on some of a population's units."""

    population: Population
    units: Units

    def ask(self, query, cost):
        whole = self.population
        rows = self.units.rows
        scored = Scored(whole.model, self.units, whole.scores[rows], whole.outcomes[rows])
        return noisy_total(query.of(scored), query.bound, cost)


def trained(case, table, epsilon, generator):
    """A run on most of the table's units, and the rows of the others."""
    unit = case.options.get("unit")
    owners = pd.factorize(table[unit])[0] if unit else np.arange(len(table))
    tested = (generator.random(owners.max() + 1) < TEST_SHARE)[owners]
    with scratch_ledger():
        run = hushfit.train(table[~tested], case.target, epsilon=epsilon, audit=False, progress=False, **case.options)
    return run, table[tested]


def with_a_threshold(metrics, histogram):
    """The figures, with those at the listed threshold that alerts nearest to a fifth of the rows, and that one."""
    if histogram is None:
        return metrics, None
    listed = Thresholds(histogram).usual()
    decision = dict(vars(min(listed, key=lambda each: abs(each.alert_rate.value - 0.2) if each.alert_rate else 1)))
    threshold = decision.pop("threshold")
    absent = [*metrics.absent, *(name for name, figure in decision.items() if figure is None)]
    return Metrics(metrics | {name: figure for name, figure in decision.items() if figure}, absent), threshold


def redrawn_trials(run, population, count, generator):
    """For each trial, the published figures and the exact ones on the held-out units and on fresh ones."""
    label = run.label
    share = sum(stage.share for stage in label.stages if stage.name == "metrics")
    cost = PrivacyCost(label.charged.mu_squared, label.charged.slack).share(share)
    people = len(population.units)
    for _ in range(count):
        held_out = population.drawn(generator, people * (1 - TEST_SHARE) * label.held_out_share)
        part = SplitView(Sample(population, held_out), Everyone(), run.schema.count * label.held_out_share)
        quality = measure(run.model, part, cost)
        metrics, threshold = with_a_threshold(quality.metrics, quality.histogram)
        fresh = population.drawn(generator, people * TEST_SHARE)
        exact = (population.exact(units, metrics.caps, threshold) if metrics else {} for units in (held_out, fresh))
        yield metrics, *exact


def trials_of(case, table, options, generator):
    unit = case.options.get("unit")
    for _ in range(options.trials if options.whole else options.models):
        run, test = trained(case, table, options.epsilon, generator)
        population = Population(run, test if options.whole else table, unit)
        if options.whole:
            metrics, threshold = with_a_threshold(run.estimates, run.label.score_histogram)
            yield metrics, None, population.exact(population.units, metrics.caps, threshold)
        else:
            yield from redrawn_trials(run, population, options.trials // options.models, generator)


def summary(trials):
    """A line for each figure, capped or not. A capped one is compared with the exact value at its cap."""
    found = defaultdict(list)
    for metrics, held_out, fresh in trials:
        for name in metrics.absent:
            found[name.removeprefix(CAPPED)].append({"present": 0})
        for name, figure in metrics.items():
            found[name.removeprefix(CAPPED)].append(
                {
                    "present": 1,
                    "capped": float(name.startswith(CAPPED)),
                    "held out": float(figure.low <= held_out[name] <= figure.high) if held_out else np.nan,
                    "fresh": float(figure.low <= fresh[name] <= figure.high),
                    "value": figure.value,
                    "error": figure.value - fresh[name],
                    "width": figure.high - figure.low,
                }
            )
    frames = {name: pd.DataFrame(records) for name, records in found.items()}
    lines = pd.DataFrame({name: frame.mean() for name, frame in frames.items()}).T
    for name in lines.index[lines["present"] > 0]:
        needed = np.ptp(frames[name]["error"].quantile([0.025, 0.975]).to_numpy())
        lines.loc[name, "width / needed"] = lines.loc[name, "width"] / needed
    return lines


def misses(name, lines, people):
    checks = {
        "covers too seldom": lines.reindex(columns=["held out", "fresh"]).min(axis=1) < LEAST_COVERAGE,
        "is too wide": lines.reindex(columns=["width / needed"]).iloc[:, 0] > MOST_WIDTH,
        "is too often absent": lines["present"] < (LEAST_COVERAGE if people > PRESENT_ABOVE else 0),
    }
    return [f"{name}: {figure} {fault}" for fault, failed in checks.items() for figure in lines.index[failed]]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--tables", nargs="+", choices=CASES, default=list(CASES))
    arguments.add_argument("--trials", type=int, default=200)
    arguments.add_argument("--models", type=int, default=2)
    arguments.add_argument("--whole", action="store_true", help="Train a model for each trial.")
    arguments.add_argument("--epsilon", type=float, default=1.0, help="The targets are for 1.")
    options = arguments.parse_args()
    generator = np.random.default_rng()
    missed = []
    for name in options.tables:
        case = CASES[name]
        table = pd.read_csv(options.data / case.file, sep=case.separator, dtype=str, keep_default_na=False)
        lines = summary(trials_of(case, table, options, generator))
        print(f"{name}\n{lines.to_string(float_format='{:.3g}'.format)}\n", flush=True)
        unit = case.options.get("unit")
        missed += misses(name, lines, (1 - TEST_SHARE) * (table[unit].nunique() if unit else len(table)))
    print("\n".join(missed) or "Every target is met.")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
