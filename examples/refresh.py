"""Keeps a readmission model up to date for a year, within ε = 3 for every patient, and then ships it.

Each month's run reads only that month's new patients, and starts from the run before. The table, UCI's "Diabetes
130-US hospitals", has no dates, so patients are dealt into months in the order of their first `encounter_id`.
It is public, so the example gets a ledger of its own, and may print exact figures beside the noisy ones.
"""

import argparse
import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

import hushfit

CAP, BUDGET, UNIT, TARGET, POSITIVE = 3, "patients", "patient_nbr", "readmitted", "<30"
LEAST_AUC = 0.65

# All that the ward's computer runs.
ON_THE_WARD = """
import json, os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np, onnxruntime
session, columns = onnxruntime.InferenceSession(sys.argv[1]), json.load(sys.stdin)
feed = {
    each.name: np.array(columns[each.name], dtype=object if each.type == "tensor(string)" else float)
    for each in session.get_inputs()
}
print(json.dumps(session.run(["probabilities"], feed)[0][:, 1].tolist()))
"""


def command(*arguments):
    words = [sys.executable, "-m", "hushfit", *map(str, arguments)]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def deal(stays, months, seed=0):
    """Each month's stays, and those of a random tenth of the patients, who are kept for testing."""
    patients = stays.sort(pl.col("encounter_id").cast(pl.Int64))[UNIT].unique(maintain_order=True).to_numpy()
    tested = np.random.default_rng(seed).random(len(patients)) < 0.1
    groups = [*np.array_split(patients[~tested], months), patients[tested]]
    *monthly, test = (stays.filter(pl.col(UNIT).is_in(group.tolist())) for group in groups)
    return monthly, test


def refresh(monthly, epsilon, folder):
    """Yields each month's run."""
    run = None
    for number, stays in enumerate(monthly, 1):
        name = f"month-{number:02}"
        options = {"unit": UNIT, "positive": POSITIVE, "budget": BUDGET, "audit": False, "progress": False}
        run = hushfit.train(stays, TARGET, epsilon=epsilon, cohort=[name], warm_start=run, out=folder / name, **options)
        yield run


def exact_auc(run, test):
    return roc_auc_score(test[TARGET] == POSITIVE, run.predict(test)[f"p_{POSITIVE}"])


def bare_python(folder):
    """A new virtual environment with onnxruntime and NumPy, and no torch."""
    venv.create(folder, with_pip=True)
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    numpy = f"numpy=={importlib.metadata.version('numpy')}"
    subprocess.run([python, "-I", "-m", "pip", "install", "--quiet", "onnxruntime", numpy], check=True)
    if subprocess.run([python, "-I", "-c", "import torch"], capture_output=True, check=False).returncode == 0:
        sys.exit("The new environment can import torch.")
    return python


def onnx_gap(run, test, python, folder):
    """The largest difference between the exported model's probabilities under `python` and the run's own."""
    model = hushfit.export(run, folder / "model.onnx")
    columns = {}
    for column in run.schema.features:
        cells = test[column.name]
        columns[column.name] = (
            cells.fill_null("") if column.kind == "category" else cells.cast(pl.Float64, strict=False)
        )
    sent = json.dumps({name: cells.to_list() for name, cells in columns.items()})
    answer = subprocess.run(
        [python, "-I", "-c", ON_THE_WARD, model], input=sent, stdout=subprocess.PIPE, text=True, check=True
    )
    return np.abs(np.array(json.loads(answer.stdout)) - run.predict(test)[f"p_{POSITIVE}"].to_numpy()).max()


def main(stays, folder):
    os.environ["HUSHFIT_HOME"] = str(folder / "home")
    os.environ.pop("HUSHFIT_LEDGER", None)
    monthly, test = deal(stays, 12)
    print(command("budget", "create", BUDGET, "--epsilon", CAP))
    print(command("budget", "plan", BUDGET, "--runs", len(monthly), "--window", 1))

    for run in refresh(monthly, CAP, folder):
        print(
            f"{run.path.name}: the label's ε is {run.epsilon:.3g}, exact test AUC {exact_auc(run, test):.3f}",
            flush=True,
        )
    evaluation = hushfit.evaluate(run, test, epsilon=CAP, budget=BUDGET, cohort=["test"])
    noisy, auc = evaluation.estimates["auc"], exact_auc(run, test)
    print(f"\nAUC on the test patients: {auc:.3f}. With noise: {noisy.value:.3f} ({noisy.low:.3f} to {noisy.high:.3f})")

    spent = {
        each["name"]: each["spent_epsilon"]
        for each in json.loads(command("budget", "show", BUDGET, "--json"))["cohorts"]
    }
    print(f"The most that any of the {len(spent)} cohorts has spent is ε = {max(spent.values()):.3g}, of {CAP}.")

    chosen = evaluation.thresholds.for_alert_rate(0.2)
    caught = "an unclear share" if chosen.sensitivity is None else f"about {chosen.sensitivity.value:.0%}"
    print(f"A threshold of {chosen.threshold:.3f} flags about a fifth of the stays, and {caught} of the readmissions.")
    for column in hushfit.explain(run, top=5)["columns"]:
        print(f"  {column['name']}: strength {column['strength']:.2f}, noise up to {column['noise']:.2f}")
    print("One stay's main reason:", hushfit.explain(run, test.head(1))["reason_1"][0])

    gap = onnx_gap(run, test, bare_python(folder / "ward"), folder)
    print(f"Under onnxruntime, without torch, the probabilities differ by at most {gap:.1g}.")
    return auc >= LEAST_AUC and max(spent.values()) <= CAP and gap < 1e-5


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="The folder that holds tables/diabetic_data.csv.gz.")
    table = pl.read_csv(parser.parse_args().data / "tables/diabetic_data.csv.gz", infer_schema=False)
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if main(table, Path(scratch)) else 1)
