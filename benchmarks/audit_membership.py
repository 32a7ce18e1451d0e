"""Whether membership and attribute inference find a real leak, and keep to their bounds where there is none."""

import sys
from collections import Counter

import numpy as np
import pandas as pd
from public_tables import adult, parser
from scipy import stats
from scipy.special import log_expit
from sklearn.ensemble import RandomForestClassifier

from hushfit.audit import attribute, membership
from hushfit.audit.black_box import audit_predictions
from hushfit.audit.findings import Claim
from hushfit.privacy.gdp import mu_for

LEAST_RATE = 0.05
SIZES = ((600, 60), (2000, 2000), (12_000, 6000))
CLAIM = Claim(1.0, 1e-6, mu_for(1.0, 1e-6))


def forest_is_caught(data, generator):
    case = adult(data, 0)
    table = pd.concat([case.train, case.test], ignore_index=True)
    labels = table.pop(case.target) == case.positive
    inputs = table.apply(lambda column: column if column.dtype.kind in "if" else pd.factorize(column, sort=True)[0])
    chosen = generator.random(len(table)) < 0.5
    members, non_members = ((inputs[side], labels[side]) for side in (chosen, ~chosen))
    model = RandomForestClassifier().fit(*members)
    findings = audit_predictions(model, members, non_members, sensitive="sex", generator=generator)
    figures = findings["membership"].figures
    print("A default random forest on half of Adult, with 16 reference models")
    for name, found in (figures["attacks"] | {f"chosen: {figures['attack']}": figures}).items():
        rates = "  ".join(f"TPR at {float(rate):.1%} {interval(tpr)}" for rate, tpr in found["tpr"].items())
        print(f"  {name:15} AUC {found['auc']:.3f}  {rates}  ε ≥ {found['epsilon_lower_bound']:.2f}")
    guesses = findings["attribute"].figures
    print("  Guessing sex:", ", ".join(f"{name} {share:.1%}" for name, share in guesses["accuracy"].items()))
    for name in (name for name in guesses if "gain" in name):
        print(f"  {name:22} {interval(guesses[name])}")
    print(*(f"  {finding.verdict}" for finding in findings.values()), sep="\n")
    return figures["tpr"]["0.001"]["value"] >= LEAST_RATE


def interval(figure):
    return f"{figure['value']:.1%} ({figure['low']:.1%} to {figure['high']:.1%})"


def misses(figure, truth):
    return not figure["low"] <= truth <= figure["high"]


def membership_misses(members, generator):
    """Rows differ in difficulty and the reference models do leak, but the audited model knows nothing."""
    splits = membership.reference_splits(len(members), 4, generator=generator)
    usual = 2 * generator.normal(size=len(members))
    signals = log_expit(usual + np.vstack([0 * members, splits]) + generator.normal(size=(5, len(members))))
    found = membership.attack(
        signals[0], np.arange(len(members)), members, signals[1:], splits, CLAIM, generator=generator
    )
    low, high = found.figures["auc_interval"]
    return {
        "AUC": not low <= 0.5 <= high,
        **{f"TPR at {rate}": misses(tpr, float(rate)) for rate, tpr in found.figures["tpr"].items()},
        "ε": found.figures["epsilon_lower_bound"] > 0,
        "contradiction": found.contradicts,
    }


def attribute_misses(members, generator):
    """The column can be imputed in part, and the model's likelihoods are noise."""
    known = generator.normal(size=(len(members), 2))
    truth = (known[:, 0] + generator.normal(size=len(members)) > 0).astype(int)
    likelihoods = log_expit(generator.normal(size=known.shape))
    found = attribute.attack(likelihoods, known, truth, np.arange(len(members)), members, CLAIM, generator=generator)
    return {
        **{name: misses(found.figures[name], 0) for name in ("gain_over_non_members", "member_gain")},
        # Noise can truly make a guess worse, so only a gain counts as a miss.
        **{name: found.figures[name]["low"] > 0 for name in ("gain_over_imputation", "population_gain")},
        "contradiction": found.contradicts,
    }


def bounds_hold(trial, sizes, trials, generator):
    counts = Counter()
    for _ in range(trials):
        counts.update({name: int(miss) for name, miss in trial(np.arange(sum(sizes)) < sizes[0], generator).items()})
    allowed = int(stats.binom.isf(0.001, trials, 0.05))
    print(f"No signal, {sizes[0]} members and {sizes[1]} others: misses in {trials} audits, at most {allowed} allowed")
    print("  " + ", ".join(f"{name} {count}" for name, count in counts.items()))
    return max(counts.values()) <= allowed and not counts["contradiction"]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--trials", type=int, default=400, help="Membership audits with no signal, at each size.")
    options, generator = arguments.parse_args(), np.random.default_rng()
    met = [forest_is_caught(options.data, generator)]
    met += [bounds_hold(membership_misses, sizes, options.trials, generator) for sizes in SIZES]
    met += [bounds_hold(attribute_misses, sizes, options.trials // 2, generator) for sizes in SIZES[:2]]
    print("All targets met." if all(met) else "A target was missed.")
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
