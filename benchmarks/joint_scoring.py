"""Joint scoring: the garbled comparison alone, the whole commands, and what rounding costs on Adult.

python benchmarks/joint_scoring.py [--people 100000] [--data FOLDER_WITH_adult] [--only circuit|commands|adult]
"""

import argparse
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score
from slow_link import slow_pair
from vertical import TARGET, split

import hushfit
from hushfit.io.table import ReadOptions, read_table
from hushfit.net.channel import pair
from hushfit.table_model.cells import encode
from hushfit.table_model.encoding import look_up
from hushfit.vertical.scoring import decisions
from hushfit.vertical.scoring.grid import STEP_BITS, public_grid
from hushfit.vertical.scoring.opened_model import OpenedScorer


def circuit(people):
    addends = np.random.default_rng(0).integers(-(2**30), 2**30, (2, people))
    for name, (near, far) in (("no latency", pair()), ("40 ms one way", slow_pair())):
        with near, far, ThreadPoolExecutor(1) as thread:
            began, cpu = time.perf_counter(), time.process_time()
            thread.submit(decisions.garble, far, addends[0].view(np.uint64), 32)
            answers = decisions.evaluate(near, addends[1].view(np.uint64), 32)
            seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
        assert (answers == (addends.sum(axis=0) >= 0)).all()
        print(
            f"{people:,} decisions, {name}: {cpu:.2f} s of CPU on both sides (2 for 100,000), {seconds:.2f} s in all, "
            f"{(near.traffic.sent + near.traffic.received) / 1e6:.0f} MB, {near.traffic.rounds} rounds."
        )


def customers(count, first):
    generator = np.random.default_rng(first)
    values = generator.normal(size=(count, 8)).round(2)
    risk = values.sum(axis=1) / 2 + generator.logistic(size=count)
    whole = pl.DataFrame(values, list("abcdefgh")).with_columns(left=risk > 0).with_row_index("id", first)
    return whole.select("id", *"abcd", "left"), whole.select("id", *"efgh")


def commands(folder, people):
    def start(name, command):
        home = os.environ | {"HUSHFIT_HOME": str(folder / f"home-{name}")}
        arguments = [sys.executable, "-m", "hushfit", *command.split()]
        pipe = subprocess.PIPE
        return subprocess.Popen(arguments, cwd=folder, env=home, text=True, stdout=pipe, stderr=pipe)

    os.environ["HUSHFIT_HOME"] = str(folder / "home-training")
    hushfit.vertical.simulate(*customers(3000, 0), id="id", target="left", epsilon=2, out=folder / "run")
    for name, half in zip("ab", customers(people, 10_000), strict=True):
        half.write_csv(folder / f"new-{name}.csv")
        (folder / f"{name}.pem").write_text(start(name, "key").communicate()[0])
    for number, terms in enumerate(("", "--above 0.5")):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        common = f"vertical score run --id id {terms}"
        began, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
        processes = [
            start("a", f"{common} new-a.csv --out {number}.csv --listen {port} --peer-key b.pem"),
            start("b", f"{common} new-b.csv --connect 127.0.0.1:{port} --peer-key a.pem"),
        ]
        messages = [process.communicate()[1] for process in processes]
        if any(process.returncode for process in processes):
            sys.exit("\n".join(messages))
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        print(
            f"Both commands, {people:,} people, {terms or 'rounded scores'}: {cpu:.1f} s of CPU, "
            f"{time.perf_counter() - began:.1f} s in all."
        )


def adult(folder, data):
    os.environ["HUSHFIT_HOME"] = str(folder / "home-adult")
    split(data / "adult", folder)
    run = hushfit.vertical.simulate(folder / "a.csv", folder / "b.csv", id="id", target=TARGET, out=folder / "adult")
    model = run.model
    test = pl.read_csv(data / "adult/test.csv.gz", infer_schema=False)
    truth = test[TARGET].str.contains(">").to_numpy()
    places, tables = encode(test, model.schema), model.by_term(model.effects)
    exact = model.scores(places)[:, 0]
    print(f"Adult at ε = 1, unrounded: AUC {roc_auc_score(truth, exact):.4f}.")
    for party in run.label.vertical.parties:
        own = [at for at, term in enumerate(model.terms) if term.column.name in party.columns]
        grid = public_grid([model.terms[at] for at in own], np.vstack([tables[at] for at in own])[:, 0].astype(float))
        parts = sum(look_up(tables[at], places[:, at])[:, 0].astype(float) for at in own)
        bands = grid.bands_of(parts)
        sender = read_table(test.select(name for name in test.columns if name in party.columns), ReadOptions())
        OpenedScorer(run, sender, None, receives=False).check_own_rows()
        auc = roc_auc_score(truth, np.rint(2**STEP_BITS * (exact - parts + np.take(grid.values, bands))))
        surest, name = max(
            ((np.rint(places[bands == band, at]) == level).mean(), model.terms[at].column.name)
            for at in own
            for level in np.flatnonzero(model.terms[at].shares <= 0.6)
            for band in np.unique(bands)
        )
        print(f"  {party.name} sends: {len(grid.values)} bands, AUC {auc:.4f}; surest guess {surest:.0%}, of {name}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=100_000)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--only", choices=["circuit", "commands", "adult"])
    given = parser.parse_args()
    if given.only == "adult" and not given.data:
        parser.error("--only adult needs --data")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if given.only in (None, "circuit"):
            circuit(given.people)
        if given.only in (None, "commands"):
            commands(folder, given.people)
        if given.only in (None, "adult") and given.data:
            adult(folder, given.data)


if __name__ == "__main__":
    main()
