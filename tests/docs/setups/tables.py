"""Pages that spend a budget on a table."""

from pathlib import Path

import numpy as np
import polars as pl
import sklearn
from sklearn.model_selection import GroupKFold, cross_val_score

from docs.invented import census, dated, patients, stays, trained


def readme(walk):
    patients().write_csv("patients.csv")
    patients(20, 1).drop("readmitted").write_csv("new_patients.csv")


def training_tables(walk):
    readme(walk)
    frame, other = census().to_pandas(), census(seed=1).rename({"age": "years"}).to_pandas()
    walk.names |= {"frame": frame, "X": other.drop(columns="income"), "y": other["income"]}
    walk.reach("hushfit.train(")
    walk.forget("runs/a")


def notebooks(walk):
    table = patients(3000).to_pandas()
    walk.names |= {"X": table.drop(columns="readmitted"), "y": table["readmitted"], "ids": np.arange(3000)}
    walk.names |= {"sklearn": sklearn, "GroupKFold": GroupKFold, "cross_val_score": _raising(cross_val_score)}
    walk.reach("set_config")
    walk.become("another reader")  # A budget has one unit.


def _raising(search):
    return lambda *arguments, **options: search(*arguments, **{"error_score": "raise"} | options)


def schema(walk):
    trained(walk)
    patients(6000).write_csv("patients.csv")
    Path("schema.toml").write_text(walk.take("[columns]").text)
    table = dated(patients(30_000, 1)).with_columns(diagnosis=pl.lit("250.83"), notes=pl.lit("None"))
    table.with_columns(pl.col("ward").replace({"Heart": "Cardiology", "Bone": "Surgery"})).write_csv("large.csv")
    walk.shell("hushfit train large.csv --target readmitted --schema schema.toml --dry-run", by="another reader")


def stating_the_task(walk):
    table = dated(stays(3000)).with_columns(research_consent=pl.when(pl.col("days") > 1).then(pl.lit("yes")))
    table = table.with_columns(ward=pl.when(pl.col("days") == 2).then(pl.lit("Hospice")).otherwise("ward"))
    table.drop("patient_id").write_csv("visits.csv")
    walk.reach("--consent")
    walk.become("another reader")
    table.write_csv("visits.csv")


def statistics(walk):
    census().write_csv("adult.csv")
    stays().write_csv("stays.csv")
    walk.names["frame"] = census()


def warm_starts(walk):
    trained(walk, "runs/january")
    for seed, name in enumerate(("february", "stays", "open-data"), 1):
        patients(seed=seed).write_csv(f"{name}.csv")


def evaluating(walk):
    trained(walk)
    patients(seed=1).write_csv("march.csv")
    patients(seed=2).drop("readmitted").write_csv("april.csv")
    dated(patients(8000, 3)).write_csv("all.csv")
    walk.names["frame"] = patients(4000, 4)


def local_privacy(walk):
    walk.reach("poll.estimate")
    walk.names["reports"] = [walk.names["poll"].report("cycle") for _ in range(20)]
    walk.reach("meter.estimate")
    walk.names["reports"] = [walk.names["meter"].report(7.5) for _ in range(20)]
