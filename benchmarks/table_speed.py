"""Time and peak memory of the whole `hushfit train` command on Adult, and on ten times its rows.

Beside it runs a script that reads the same file with pandas and fits boosted trees with no privacy.
"""

import os
import statistics
import subprocess
import sys
import time

import numpy as np
import pandas as pd
from public_tables import parser, scratch_ledger

PEER = """
import sys, pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
table = pd.read_csv(sys.argv[1])
table = table.astype({name: "category" for name in table.select_dtypes(exclude="number")})
HistGradientBoostingClassifier().fit(table.drop(columns="income"), table["income"])
"""


def measure(*arguments):
    """Seconds and peak GB of a new Python process."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Failed: {arguments}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def one_run(table, *options):
    with scratch_ledger() as folder:
        table.to_csv(folder / "adult.csv", index=False)
        command = ["-m", "hushfit", "train", folder / "adult.csv", "--target", "income", "--out", folder / "run"]
        return *measure(*command, *options), *measure("-c", PEER, folder / "adult.csv")


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--runs", type=int, default=5)
    options = arguments.parse_args()
    adult = pd.read_csv(options.data / "adult/train.csv.gz")
    larger = pd.concat([adult] * 10)
    larger["fnlwgt"] += np.random.default_rng(0).integers(0, 1000, len(larger))

    def show(name, table, *flags):
        runs = [one_run(table, *flags) for _ in range(options.runs)]
        seconds, memory, peer_seconds, peer_memory = map(statistics.mean, zip(*runs, strict=True))
        print(f"{name}: {seconds:.1f} s, {memory:.2f} GB (no privacy: {peer_seconds:.1f} s, {peer_memory:.2f} GB)")
        return seconds, memory

    seconds, memory = show("Adult", adult, "--no-audit")
    larger_seconds, _ = show("Ten times the rows", larger, "--no-audit")
    audited_seconds, _ = show("Adult with the audit", adult)
    met = audited_seconds <= 90 and seconds <= 20 and memory <= 1.5 and larger_seconds <= 10 * seconds
    print("Every target is met." if met else "A target is missed.")
    sys.exit(not met)


if __name__ == "__main__":
    main()
