"""The commands as separate processes, each with its own home, over a real hub."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from clinic import release_bytes
from hubs import running_hub
from table_sites import SCHEMA, at_home, charges, clinics

import hushfit

WITH_A_SHORT_PLAN = (
    "import table_sites, hushfit.tables.fitting as fitting; fitting.plan_for = table_sites.short_plan; "
    "from hushfit.cli.main import main; main()"
)


def test_a_run_outlives_a_killed_site_and_the_others_get_the_release(tmp_path):
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    with running_hub(tmp_path / "federation") as hub, contextlib.ExitStack() as stack:

        def start(name, program, line):
            own = {"HUSHFIT_HOME": str(tmp_path / f"home-{name}"), "PYTHONPATH": str(Path(__file__).parents[1])}
            command = [sys.executable, *program, "federate", *line.split(), "--epsilon", "3"]
            log = stack.enter_context((tmp_path / f"{name}.log").open("w"))
            process = subprocess.Popen(command, cwd=tmp_path, env=os.environ | own, stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        def said(name):
            return (tmp_path / f"{name}.log").read_text()

        sites = []
        for site, table in enumerate(clinics()):
            table.write_csv(tmp_path / f"{site}.csv")
            sites.append(start(site, ["-m", "hushfit"], f"join federation/site-{site} {site}.csv --out copy-{site}"))
        line = "train federation/hub --target readmitted --schema schema.json --out run --deadline 3 --patience 120"
        coordinator = start("coordinator", ["-c", WITH_A_SHORT_PLAN], line)

        while not (hub.folder.path / "unfinished-run" / "sum-12.cbor").exists():
            assert coordinator.poll() is None, said("coordinator")
            time.sleep(0.02)
        sites[2].kill()
        assert coordinator.wait(180) == 0, said("coordinator")
        for site in (0, 1):
            assert sites[site].wait(60) == 0, said(site)

    run = hushfit.load(tmp_path / "run")
    assert "site-2 missed the deadline" in said("coordinator") and run.label.federation.lost_rounds == 0
    assert release_bytes(tmp_path / "copy-0") == release_bytes(tmp_path / "run" / "release")
    assert hushfit.load(tmp_path / "copy-1").label == run.label
    for name, expected in [(0, 1), (1, 1), (2, 1), ("coordinator", 0)]:
        with at_home(tmp_path / f"home-{name}"):
            assert charges() == [run.label.run] * expected
