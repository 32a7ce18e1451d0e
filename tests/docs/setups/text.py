"""Pages about redacting and masking."""

import re
from pathlib import Path

import polars as pl
import torch

from docs.invented import patients
from docs.language_models import save_bert, stand_in_for_downloads


def redaction(walk):
    stand_in_for_downloads()
    save_bert("models/my-ner", tagger=True)
    walk.names["my_detector"] = lambda passage: []
    Path("rules.toml").write_text(walk.take("[patterns]").text)
    assert walk.shell("hushfit redact --no-names --rules rules.toml", typed="E104233").printed == "[STAFF_ID]"


def masking(walk):
    stand_in_for_downloads()
    columns = {"patient_id": range(100), "手机号": [f"138123456{n:02}" for n in range(100)]}
    table = pl.DataFrame(columns).with_columns(age=patients(100)["age"], diagnosis=patients(100)["ward"])
    table.write_csv("patients.csv")
    walk.names |= {"frame_or_path": table, "dataset": table.to_dicts(), "torch": torch}
    shown = walk.take("[columns]").text
    walk.reach("propose_masking")
    walk.forget("policy.toml")
    walk.reach("MaskedDataset")
    key = re.compile(r"^key_id = .*", re.MULTILINE)
    Path("policy.toml").write_text(key.sub(key.search(Path("policy.toml").read_text())[0], shown))
    walk.finish()
    assert next(iter(walk.names["loader"]))["手机号"][0] == "138****5600"
