"""Pages that use a finished run."""

import gzip
import shutil
from pathlib import Path

from docs.invented import patients, trained


def advice(walk):
    trained(walk)


revoking = verifying = advice


def assessment(walk):
    trained(walk)
    patients(6000).write_csv("patients.csv")
    walk.run("hushfit advise", typed="1\n" * 4)
    shutil.copy("runs/a/internal/answers.toml", ".")


def predicting(walk):
    trained(walk)
    walk.names["frame"] = rows = patients(50, 1).drop("readmitted")
    rows.write_csv("new.csv")
    rows.write_parquet("new.parquet")
    Path("new.csv.gz").write_bytes(gzip.compress(Path("new.csv").read_bytes()))
    walk.program("export-rows", "cat new.csv")


thresholds = predicting


def explaining(walk):
    trained(walk)
    patients(50).write_csv("patients.csv")


def export(walk):
    trained(walk, "runs/clinic")


def sealing(walk):
    predicting(walk)
    Path("some/folder").mkdir(parents=True)
    walk.fill(r"age1\.\.\.", walk.shell("hushfit key --recipient", by="another reader").printed.strip())
    walk.require("age")
