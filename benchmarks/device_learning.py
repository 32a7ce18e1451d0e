"""The quality of models that simulated devices train, beside central training, no privacy and local noise."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
from device_forms import form_for
from public_tables import CASES, parser, scratch_ledger
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import hushfit


def sampled(case, size, seed):
    return replace(case, train=case.train.sample(size, random_state=seed))


# Each trial's table, and the options that only devices have.
TRIALS = {
    "adult": lambda data, seed: (CASES["adult"](data, seed), {}),
    "adult-70%": lambda data, seed: (CASES["adult"](data, seed), {"dropout": 0.3}),
    "adult-10-rounds": lambda data, seed: (CASES["adult"](data, seed), {"rounds": 10}),
    "adult-5000": lambda data, seed: (sampled(CASES["adult"](data, seed), 5000, seed), {"devices": 5000}),
    "adult-2000": lambda data, seed: (sampled(CASES["adult"](data, seed), 2000, seed), {"devices": 2000}),
    "bank": lambda data, seed: (CASES["bank"](data, seed), {}),
    "housing": lambda data, seed: (CASES["housing"](data, seed), {}),
    "diamond-cuts": lambda data, seed: (replace(CASES["diamonds"](data, seed), target="cut"), {}),
    "diabetes": lambda data, seed: (CASES["diabetes"](data, seed), {}),
    "motor-claims": lambda data, seed: (CASES["motor_claims"](data, seed), {"task": "count"}),
    "flchain": lambda data, seed: (CASES["flchain"](data, seed), {"devices": 6000}),
}
WAYS = ("devices", "central", "local", "no-privacy")


def calibration_error(chances, truth):
    """The mean gap between predicted and observed rates, over ten bins of equal size."""
    return np.mean([abs(chances[part].mean() - truth[part].mean()) for part in np.array_split(chances.argsort(), 10)])


def quality(case, predicted, chances):
    truth = case.test[case.target]
    if case.positive:
        truth = (truth == case.positive).to_numpy()
        return {"AUC": metrics.roc_auc_score(truth, chances), "calibration error": calibration_error(chances, truth)}
    if "event" in case.options:
        earlier = truth.to_numpy()[:, None] < truth.to_numpy()
        pairs = earlier & (case.test[case.options["event"]].to_numpy() == 1)[:, None]
        return {"concordance": (predicted[:, None] > predicted)[pairs].mean()}
    if "exposure" in case.options:
        exposure = case.test[case.options["exposure"]]
        return {
            "AUC of the rate": metrics.roc_auc_score(truth > 0, predicted / exposure),
            "predicted ÷ observed": predicted.sum() / truth.sum(),
        }
    if pd.api.types.is_numeric_dtype(truth):
        return {"R²": metrics.r2_score(truth, predicted)}
    return {"accuracy": (predicted == truth).mean()}


def private(case, way, options, epsilon):
    common = {"schema": form_for(case), "epsilon": epsilon, "audit": False, "progress": False, **case.options}
    if way == "central":
        run = hushfit.train(case.train, case.target, task=options.get("task"), **common)
    else:
        noise = "local" if way == "local" else "aggregators"
        run = hushfit.device.simulate(case.train, case.target, noise=noise, **common, **options)
    found = run.predict(case.test)
    return found["prediction"].to_numpy(), case.positive and found[f"p_{case.positive}"].to_numpy()


def unprotected(case):
    used = [name for name, said in form_for(case)["columns"].items() if "kind" not in said and name != case.target]
    both = pd.get_dummies(pd.concat([case.train[used], case.test[used]])).to_numpy(float)
    train, test = both[: len(case.train)], both[len(case.train) :]
    truth = case.train[case.target]
    if case.positive:
        return None, HistGradientBoostingClassifier().fit(train, truth == case.positive).predict_proba(test)[:, 1]
    kind = HistGradientBoostingRegressor if pd.api.types.is_numeric_dtype(truth) else HistGradientBoostingClassifier
    return kind().fit(train, truth).predict(test), None


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--trials", nargs="+", choices=TRIALS, default=list(TRIALS))
    arguments.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    arguments.add_argument("--runs", type=int, default=3)
    arguments.add_argument("--epsilon", type=float, default=1)
    given = arguments.parse_args()
    for trial in given.trials:
        for way in given.ways:
            found = []
            for seed in range(given.runs):
                case, options = TRIALS[trial](given.data, seed)
                if way == "no-privacy" and case.options.keys() & {"event", "exposure"}:
                    break
                began = time.perf_counter(), time.process_time()
                with scratch_ledger():
                    answers = unprotected(case) if way == "no-privacy" else private(case, way, options, given.epsilon)
                seconds = {"seconds": time.perf_counter() - began[0], "CPU seconds": time.process_time() - began[1]}
                found.append(quality(case, *answers) | seconds)
            figures = pd.DataFrame(found)
            shown = (
                f"{name} {each.mean():.3f} ({each.min():.3f} to {each.max():.3f})" for name, each in figures.items()
            )
            if found:
                print(f"{trial:<16}{way:<11}{', '.join(shown)}", flush=True)


if __name__ == "__main__":
    main()
