"""The guide to learning on phones, with each operator in a home of their own."""

import json
from pathlib import Path

import numpy as np
import polars as pl


def phones(walk):
    Path("schema.toml").write_text(walk.take("sleep = { bounds").text, encoding="utf-8")
    Path("labels.toml").write_text(walk.take("title = {").text, encoding="utf-8")
    _diary().write_csv("diary.csv")
    walk.run("--out university.json", by="university")
    walk.run("--out trust.json", by="trust")
    walk.fill("--epsilon 1 ", "--epsilon 1 --labels labels.toml ")
    assert "Hours of sleep" in walk.run("device init").printed

    command = walk.take("device aggregate").text
    servers = [walk.background(command, by=person, ready="Aggregating at") for person in ("university", "trust")]
    walk.fill("--out runs/sleep", "--out runs/sleep --round-seconds 0.1")
    assert "no model" in walk.run("device train").said
    walk.shell("hushfit verify runs/sleep")
    walk.run("device.withdraw_now()")
    assert "prediction" not in Path("log.csv").read_text(encoding="utf-8").partition("\n")[2]
    assert json.loads(walk.names["device"].export())["records"] == []
    for server in servers:
        walk.stop(server)


def _diary(people=3000):
    random = np.random.default_rng(0)
    sleep = random.uniform(3, 10, people).round(1)
    return pl.DataFrame(
        {
            "sleep": sleep,
            "job": random.choice(["desk", "shifts", "outdoors"], people),
            "note": random.choice(["Too much coffee.", "A headache.", "Fine."], people),
            "tired": np.where(sleep + random.normal(size=people) < 6, "yes", "no"),
        }
    )


def phone_training(walk):
    Path("form.toml").write_text(walk.take("sleep = { bins").text, encoding="utf-8")
    _diary().write_csv("diary.csv")
