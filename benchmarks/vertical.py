"""Vertical training on Adult, split by columns, with a dealer and with none: quality, time, rounds and bytes.

    python benchmarks/vertical.py --data FOLDER_WITH_adult [--latency 0.04] [--only exact|loopback|slow]

CPU time is summed over the whole commands of both parties, and of any dealer, with reading and matching.
"""

import argparse
import contextlib
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from slow_link import slow_link

import hushfit
from hushfit.io.table import ReadOptions, read_table
from hushfit.runs.log import RunLog
from hushfit.table_model.cells import encode
from hushfit.vertical.job import VerticalOptions
from hushfit.vertical.simulation import checked_gap, read_both, run_both

TARGET = "income"


def split(adult, folder):
    """The target's holder gets the first half of the columns. The partner's rows are in another order."""
    table = pl.read_csv(adult / "train.csv.gz", infer_schema=False)
    names = [name for name in table.columns if name != TARGET]
    table = table.with_row_index("id")
    table.select("id", *names[: len(names) // 2], TARGET).write_csv(folder / "a.csv")
    table.select("id", *names[len(names) // 2 :]).reverse().write_csv(folder / "b.csv")


def without_noise(folder, test, truth, has_dealer):
    os.environ["HUSHFIT_HOME"] = str(folder / "home")
    jobs = read_both(folder / "a.csv", folder / "b.csv", VerticalOptions(id="id", target=TARGET))
    look = jobs[0].spend("explore").look()
    lead, other = run_both(*jobs, look.guarantee, lambda: look, RunLog(silent=True), noisy=False, dealer=has_dealer)
    shared = roc_auc_score(truth, lead.model.scores(encode(test, lead.model.schema))[:, 0])

    pooled = LogisticRegression(C=100, max_iter=2000)
    pooled.fit(np.hstack([lead.rows.features, other.rows.features]), lead.rows.targets)
    sides = ((lead, lead.schemas.lead), (other, lead.schemas.other))
    rows = np.hstack([outcome.features.of(encode(test, schema)) for outcome, schema in sides])
    plain = roc_auc_score(truth, pooled.decision_function(rows))
    print(f"  No noise: AUC {shared:.4f} on shares, {plain:.4f} by scikit-learn on the pooled features (within 0.005).")
    print(f"    Mean gap to the same descent in plaintext: {checked_gap(lead, other):.4f}")
    return shared


def commands_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def real_commands(folder, test, truth, has_dealer, latency):
    """With a latency, all links are slow."""
    place = Path(tempfile.mkdtemp(dir=folder))

    def start(name, command, messages=subprocess.STDOUT):
        home = os.environ | {"HUSHFIT_HOME": str(place / f"home-{name}")}
        arguments = [sys.executable, "-m", "hushfit", *command.split()]
        return subprocess.Popen(arguments, cwd=place, env=home, text=True, stdout=subprocess.PIPE, stderr=messages)

    for name in "abd":
        (place / f"{name}.pem").write_text(start(name, "key", subprocess.DEVNULL).communicate()[0])
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        ports = [one.getsockname()[1], other.getsockname()[1]]
    with contextlib.ExitStack() as stack:
        peer, dealer = (stack.enter_context(slow_link(port, latency)) if latency else port for port in ports)
        common = "vertical train --id id --epsilon 1"
        if has_dealer:
            common += f" --dealer 127.0.0.1:{dealer} --dealer-key d.pem"
        began, cpu_before = time.perf_counter(), commands_cpu()
        processes = [
            start("a", f"{common} ../a.csv --target {TARGET} --out a --listen {ports[0]} --peer-key b.pem"),
            start("b", f"{common} ../b.csv --out b --connect 127.0.0.1:{peer} --peer-key a.pem"),
        ]
        if has_dealer:
            processes.append(start("d", f"vertical dealer --listen {ports[1]} --party-key a.pem --party-key b.pem"))
        outputs = [process.communicate()[0] for process in processes]
        seconds, cpu = time.perf_counter() - began, commands_cpu() - cpu_before
    if any(process.returncode for process in processes):
        sys.exit("\n".join(outputs))
    run = hushfit.load(place / "b")
    auc = roc_auc_score(truth, run.predict(test)["p_>50K"])
    print(f"  ε = 1, {latency * 1000:g} ms one way: {seconds:.0f} s (180 on loopback), test AUC {auc:.4f} (0.88).")
    print(f"    {run.label.plan.steps} steps; the label's noisy AUC is {run.metrics['auc']:.3f}.")
    traffic = next(line for line in outputs[1].splitlines() if "rounds" in line)
    print(f"    {cpu:.1f} s of CPU. {traffic}{'' if has_dealer else ' (45 s and 1,200 MB)'}")
    return auc


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="The folder that holds adult/.")
    parser.add_argument("--latency", type=float, default=0.04, help="Seconds, one way.")
    parser.add_argument("--only", choices=["exact", "loopback", "slow"])
    options = parser.parse_args()
    test = read_table(options.data / "adult/test.csv.gz", ReadOptions()).cells
    truth = test[TARGET].str.starts_with(">").to_numpy()
    print("Targets are in brackets.")
    with tempfile.TemporaryDirectory() as name:
        split(options.data / "adult", folder := Path(name))
        parts = {
            "exact": without_noise,
            "loopback": partial(real_commands, latency=0),
            "slow": partial(real_commands, latency=options.latency),
        }
        for name in [options.only] if options.only else parts:
            aucs = []
            for has_dealer in (True, False):
                print("With a dealer:" if has_dealer else "With no dealer:", flush=True)
                aucs.append(parts[name](folder, test, truth, has_dealer))
            print(f"The two AUCs differ by {abs(aucs[0] - aucs[1]):.4f} (0.005).\n")


if __name__ == "__main__":
    main()
