"""The cost of `psi --sum`'s protocol: CPU time over both parties, bytes, rounds, and the time over a slow link.

python benchmarks/psi_sum.py [--people 100000] [--latency 0.04]
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from slow_link import slow_pair

from hushfit.multiparty.openings import UNRECORDED
from hushfit.multiparty.summing import protocol
from hushfit.multiparty.summing.figures import answer_of
from hushfit.multiparty.summing.plan import Grid, Plan
from hushfit.net.channel import pair
from hushfit.privacy.gdp import PrivacyCost, mu_for


def measure(people, latency):
    plan, grid = Plan.of(PrivacyCost(mu_for(1, 1e-6) ** 2, 1e-8)), Grid(0, 500)
    ids = [f"person-{number}@example.org" for number in range(people + people // 2)]
    totals = np.random.default_rng(0).exponential(80, people)
    one, other = slow_pair(latency) if latency else pair()
    cpu, wall = time.process_time(), time.perf_counter()
    with one, other, ThreadPoolExecutor(1) as pool:
        counted = pool.submit(protocol.count, protocol.Side(other, UNRECORDED, plan, ids[people // 2 :]))
        opened = protocol.hold(protocol.Side(one, UNRECORDED, plan, ids[:people]), lambda: grid.levels(totals))
        assert counted.result() == opened
    print(
        f"{people:,} by {people:,} at {latency * 1000:g} ms: {time.process_time() - cpu:.1f} s of CPU, "
        f"{time.perf_counter() - wall:.1f} s in all, {(one.traffic.sent + other.traffic.sent) / 1e6:.1f} MB, "
        f"{max(one.traffic.rounds, other.traffic.rounds)} rounds"
    )
    shared = totals[people // 2 :].clip(grid.low, grid.high)
    figures = answer_of(opened.count, opened.levels, "spend", grid, plan).figures
    for figure, exact in zip(figures, (len(shared), shared.sum(), shared.mean()), strict=True):
        print(f"  {figure.statistic}: {figure.value} ({figure.low} to {figure.high}), exactly {exact:.7g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=100_000, help="on each side; half are shared")
    parser.add_argument("--latency", type=float, nargs="+", default=[0, 0.04], help="one way, in seconds")
    arguments = parser.parse_args()
    for each in arguments.latency:
        measure(arguments.people, each)
