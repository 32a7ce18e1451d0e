"""Pages in which a server answers. Each server gets a free port in place of 8000."""

import json
import os

import polars as pl

from docs.invented import census, income, stays, trained
from docs.language_models import SENTENCES, stand_in_for_downloads
from hushfit.redact import RecordIndex


def _serve(walk, marker):
    walk.ports.pop("8000", None)
    walk.fill("hushfit serve", f"hushfit serve --port {walk.ports['8000']}")
    return walk.start(marker, ready="Serving")


def serving(walk):
    walk.require("curl")
    trained(walk, "runs/adult", income)
    stays().rename({"patient_id": "patient"}).write_csv("clinic.csv")

    server = _serve(walk, "hushfit serve runs/adult")
    server.wait_until(lambda: server.printed)
    os.environ["KEY"] = server.printed.strip()
    walk.run("/v1/predict", varying=r"[0-9a-f]{24}|(<=|>)50K|\d\.\d")
    walk.stop(server)

    os.environ["KEY"] = walk.run("api-key create").printed.strip()
    keys = json.loads(walk.shell("hushfit api-key list --json").printed)
    walk.fill(r"\bID\b", next(key["id"] for key in keys if key["name"] == "first"))
    server = _serve(walk, "hushfit serve --data")
    assert "figures" in walk.run("/v1/stats").printed
    walk.stop(server)


def chat_proxy(walk):
    stand_in_for_downloads()
    RecordIndex.build(SENTENCES[:5]).save("records.index")
    for marker in ("--chat-upstream", "--chat-labels"):
        walk.stop(_serve(walk, marker))
    _filter_output(walk)


def _filter_output(walk):
    pl.DataFrame({"note": SENTENCES[:20], "days": range(20)}).write_csv("notes.csv")
    walk.program("your-model", f"echo '{SENTENCES[0]}'")
    assert "[BLOCKED]" in walk.run("hushfit filter").printed
    walk.forget("notes.index")
    walk.names |= {"texts": SENTENCES[:20], "answer": SENTENCES[1], "streamer": iter(SENTENCES[1])}


def encrypted_prediction(walk):
    trained(walk, "runs/adult", income)
    walk.names["frame"] = rows = census(3, 1)
    rows.write_csv("people.csv")
    walk.run("encrypted decrypt", varying=r"(?m)^(<=|>)50K,[\d.e-]+,[\d.e-]+$")
    server = _serve(walk, "hushfit serve")
    server.wait_until(lambda: server.printed)
    walk.fill(r"HUSHFIT_API_KEY=\.\.\.", f"HUSHFIT_API_KEY={server.printed.strip()}")
    walk.fill(r"https://models\.example\.org", "http://127.0.0.1:8000")
    walk.run("encrypted predict")
    walk.stop(server)
