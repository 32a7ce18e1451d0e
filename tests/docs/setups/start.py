"""The README, the tutorial and the reference."""

import os
import tomllib
from pathlib import Path

import polars as pl

from docs.invented import dated, patients, trained
from docs.pages import ROOT
from docs.walk import FIGURES
from hushfit.device.encoding import mask_text
from hushfit.table_model.schema import read_schema


def readme(walk):
    patients().write_csv("patients.csv")
    patients(20, 1).drop("readmitted").write_csv("new_patients.csv")


def tutorial(walk):
    Path("examples").symlink_to(ROOT / "examples")
    del os.environ["HUSHFIT_USER"]
    walk.run("--out runs/a", varying=FIGURES)
    walk.run("hushfit predict", varying=FIGURES)
    walk.run("--out runs/b", status=3)
    walk.run("hushfit key", varying=FIGURES)
    walk.run("hushfit verify", varying=FIGURES)


def input_files(walk):
    trained(walk)
    patients(6000).write_csv("patients.csv")
    texts = tomllib.loads(walk.take("[masking]").text)
    assert mask_text("Card M123456", "note", read_schema(texts)).text == "Card [MEMBER_ID]"
    Path("schema.toml").write_text(walk.take("[columns]").text)
    table = dated(patients(30_000, 1)).with_columns(diagnosis=pl.lit("250.83"), notes=pl.lit("None"))
    table.with_columns(pl.col("ward").replace({"Heart": "Cardiology", "Bone": "Surgery"})).write_csv("large.csv")
    walk.shell("hushfit train large.csv --target readmitted --schema schema.toml --dry-run", by="another reader")
