"""Uploads a second through two real aggregators, and whether their sum is exact, for a crowd that misbehaves.

Of the devices, 30% never finish, 3% lie, 1% withdraw and 15% send something again. In the second round the leader is
killed halfway and started again, and in the third the helper. A rate counts only reports that reached both
aggregators, passed and were added, over the time from the first upload to the collected answer. The crowd shares the
machine, and opens a connection for each request, without TLS. A wrapper around each process notes its noise.
"""

import argparse
import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path

import uvloop

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

from hushfit.device.task import Round
from hushfit.privacy.gdp import mu_for

from support import unruly_crowd

TARGET = 500
KILLED = {"nobody": None, "leader": 0, "helper": 1}


def usage(process):
    """A process's seconds of CPU and its peak memory in MB, where Linux tells them."""
    folder = Path("/proc", str(process.pid))
    if not folder.exists():
        return float("nan"), float("nan")
    ticks = sum(map(int, (folder / "stat").read_text().rpartition(")")[2].split()[11:13]))
    peak = int((folder / "status").read_text().partition("VmHWM:")[2].split()[0])
    return ticks / os.sysconf("SC_CLK_TCK"), peak / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=5000, help="A multiple of 100.")
    parser.add_argument("--width", type=int, default=150, help="The values in an upload.")
    options = parser.parse_args()
    rounds = tuple(Round(name, "everybody", mu_for(1, 1e-6) ** 2 / len(KILLED)) for name in KILLED)
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())  # So that the crowd takes less of the machine.
    is_met = True
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HUSHFIT_HOME"] = f"{folder}/maker"
        with unruly_crowd.watched_site(Path(folder), rounds=rounds) as site:
            start = time.perf_counter()
            phones = unruly_crowd.enrolled_phones(site, options.devices)
            print(f"Enrolled {len(phones):,} devices with both in {time.perf_counter() - start:.1f} s.")
            for number, (name, killed) in enumerate(KILLED.items()):
                before = [usage(site.processes[role])[0] for role in (0, 1)]
                done = unruly_crowd.run_round(site, number, phones, options.width, killed)
                is_exact = (done.total == done.expected_total).all() and done.count == done.expected_count
                rate = done.expected_count / done.seconds
                print(
                    f"Killed {name}: counted {done.count:,.0f} of an expected {done.expected_count:,}; the sum is "
                    f"{'exact' if is_exact else 'WRONG'}; {done.draws} draws of noise; {rate:,.0f} uploads a second "
                    f"({done.seconds:.1f} s, of which {done.down_seconds:.1f} s down)."
                )
                is_met &= bool(is_exact) and done.draws == 2 and rate >= TARGET
                if killed is None:
                    print(f"  The crowd: {1000 * done.crowd_seconds / done.expected_count:.2f} ms of CPU an upload.")
                for role, title in enumerate(("leader", "helper") if killed is None else ()):
                    seconds, peak = usage(site.processes[role])
                    each = 1000 * (seconds - before[role]) / done.expected_count
                    print(f"  The {title}: {each:.2f} ms of CPU an upload, and at most {peak:.0f} MB.")
    print(f"The target is an exact sum, and {TARGET} uploads a second: {'met' if is_met else 'MISSED'}.")
    return not is_met


if __name__ == "__main__":
    sys.exit(main())
