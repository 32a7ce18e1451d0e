"""Adult, split among three owners and trained in a simulated enclave, beside `hushfit.train` on the whole table.

python benchmarks/enclave.py --data FOLDER_WITH_adult [--runs 3]

The owners and the service are processes of their own, on loopback, so their time includes starting Python.
"""

import os
import socket
import subprocess
import sys
import time

import numpy as np
from public_tables import adult, parser, scratch_ledger

import hushfit
from hushfit.enclave.attestation.simulated import MEASUREMENT

OWNERS = ("north", "south", "west")


def start(home, *words, **streams):
    command = [sys.executable, "-m", "hushfit", *map(str, words)]
    return subprocess.Popen(command, env=os.environ | {"HUSHFIT_HOME": str(home)}, text=True, **streams)


def finish(*processes):
    try:
        for process in processes:
            if process.wait(600):
                raise SystemExit(f"Failed: {process.args}")
    finally:
        for process in processes:
            process.kill()


def in_enclave(case, folder):
    policy, words = folder / "policy.json", ["--target", case.target, "--recipient", OWNERS[0]]
    for number, name in enumerate(OWNERS):
        case.train[number :: len(OWNERS)].to_csv(folder / f"{name}.csv", index=False)
        with (folder / f"{name}.pem").open("w") as file:
            finish(start(folder / name, "key", stdout=file, stderr=subprocess.DEVNULL))
        words += ["--owner", f"{name}={folder / name}.pem"]
    words += ["--like", folder / f"{OWNERS[0]}.csv", "--out", policy]
    finish(start(folder / "unused", "enclave", "policy", "train", *words, stdout=sys.stderr))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    began = time.perf_counter()
    service = start(
        folder / "unused", "enclave", "serve", policy, "--listen", port, "--simulate", stderr=subprocess.PIPE
    )
    print(service.stderr.readline(), end="", file=sys.stderr)
    trust = ["--connect", f"127.0.0.1:{port}", "--kind", "simulated", "--measurement", MEASUREMENT.hex()]
    owners = []
    for name in reversed(OWNERS):
        words = [policy, folder / f"{name}.csv", *trust, "--allow-simulated"]
        words += ["--out", folder / "run"] if name == OWNERS[0] else []
        owners.append(start(folder / name, "enclave", "send", *words, stdout=sys.stderr))
    finish(*owners, service)
    return hushfit.load(folder / "run"), time.perf_counter() - began


def central(case, folder):
    began = time.perf_counter()
    return hushfit.train(case.train, case.target, audit=False, progress=False), time.perf_counter() - began


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--runs", type=int, default=3)
    options = arguments.parse_args()
    case = adult(options.data, 0)
    for name, train in (("hushfit.train", central), ("simulated enclave", in_enclave)):
        for _ in range(options.runs):
            with scratch_ledger() as folder:
                run, seconds = train(case, folder)
            accuracy = np.mean(run.predict(case.test)["prediction"].to_numpy() == case.test[case.target].to_numpy())
            print(f"{name:<18} ε = {run.label.epsilon:g}  accuracy {accuracy:.4f}  {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
