"""Quality of `hushfit.train` with its defaults, beside models with no privacy on the same splits."""

import sys

import numpy as np
from public_tables import CASES, parser, scratch_ledger
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import hushfit

LEAST = {
    ("Adult", "score"): 0.910,
    ("Adult", "accuracy"): 0.855,
    ("Bank", "score"): 0.905,
    ("Diabetes", "score"): 0.655,
}


def truth_of(case, table):
    return (table[case.target] == case.positive if case.positive else table[case.target]).to_numpy()


def score(case, predictions):
    return (roc_auc_score if case.positive else r2_score)(truth_of(case, case.test), predictions)


def private(case, epsilon):
    with scratch_ledger():
        run = hushfit.train(case.train, case.target, epsilon=epsilon, audit=False, progress=False, **case.options)
    predictions = run.predict(case.test)[f"p_{case.positive}" if case.positive else "prediction"].to_numpy()
    truth, stated = truth_of(case, case.test), run.label.metrics["auc" if case.positive else "r2"]
    return {
        "score": score(case, predictions),
        "accuracy": np.mean((predictions > 0.5) == truth) if case.positive else np.nan,
        "mean ratio": predictions.mean() / truth.mean(),
        "stated": stated.value,
        "stated ±": (stated.high - stated.low) / 2,
    }


def peers(case):
    def inputs(table):
        table = table.drop(columns=[case.target, "encounter_id", "patient_nbr"], errors="ignore")
        return table.astype({name: str for name in table if name.endswith("_id")})

    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", min_frequency=100, sparse_output=False),
    )
    train, test = encoder.fit_transform(inputs(case.train)), encoder.transform(inputs(case.test))
    if case.positive:
        models = {"linear": LogisticRegression(max_iter=500), "trees": HistGradientBoostingClassifier()}
    else:
        models = {"linear": LinearRegression(), "trees": HistGradientBoostingRegressor()}
    for model in models.values():
        model.fit(train, truth_of(case, case.train))
    return {
        name: score(case, model.predict_proba(test)[:, 1] if case.positive else model.predict(test))
        for name, model in models.items()
    }


def misses(name, means):
    least = {figure: bound for (table, figure), bound in LEAST.items() if table == name}
    if name == "Housing":
        least["score"] = means["linear"] - 0.05
    missed = [f"{name}: {figure} is under {bound:.3f}" for figure, bound in least.items() if means[figure] < bound]
    return missed + [f"{name}: the mean prediction is over 10% off"] * int(abs(means["mean ratio"] - 1) > 0.1)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--tables", nargs="+", choices=CASES, default=list(CASES))
    arguments.add_argument("--runs", type=int, default=5)
    arguments.add_argument("--epsilon", type=float, default=1.0, help="The targets are for 1.")
    options = arguments.parse_args()
    missed = []
    for table in options.tables:
        cases = [CASES[table](options.data, seed) for seed in range(options.runs)]
        results = [private(case, options.epsilon) | peers(case) for case in cases]
        figures = {key: np.array([result[key] for result in results]) for key in results[0]}
        print(f"{cases[0].name}, where the score is {'AUC' if cases[0].positive else 'R²'}")
        for key, values in figures.items():
            if np.isfinite(values).all():
                print(f"  {key:<11}{values.mean():.4f}  (from {values.min():.4f} to {values.max():.4f})", flush=True)
        missed += misses(cases[0].name, {key: values.mean() for key, values in figures.items()})
    print("\n".join(missed) or "Every target is met.")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
