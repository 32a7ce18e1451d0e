"""Time and peak memory of every `hushfit` command and its Python form, at a usual size and at ten times it.

Each runs in a new process, on invented inputs. Partners and servers are real processes on loopback, and a line is that
of one process. A server's time is until it is ready, unless the line says that it did a job. A Python form is given
pandas frames, and the time to load those is left out. "Silent" is the longest that a terminal showed nothing new at the
larger size, and "growth" is the ratio of the two CPU times. It needs Linux, and every extra.
"""

import argparse
import signal
import sys
import tempfile
from pathlib import Path

from command_cases import CASES
from command_cases.bench import Bench, Shared
from command_cases.process import Failed

COLUMNS = "{:<46}{:>8}{:>8}{:>7}  {:>8}{:>8}{:>7}{:>8}{:>8}"


def measure(case, shared, scale, forms):
    """The usage of each line of a case, by its name and whether it is the Python form."""
    lines = {}
    for python in forms:
        with Bench(shared, case.size * scale, python) as bench:
            case.run(bench)
        lines |= {(name, python): usage for name, usage in bench.lines.items()}
        if missing := set(case.commands) - bench.commands:
            raise Failed(f"It didn't time {sorted(missing)}.")
        if not bench.has_python:
            break
    return lines


def cells(usage):
    return f"{usage.seconds:.2f}", f"{usage.cpu_seconds:.2f}", f"{usage.gb:.2f}"


def show(usual, larger):
    for name in dict.fromkeys(name for name, _ in usual):
        for key, title in (((name, False), name), ((name, True), "  from Python")):
            if key not in usual:
                continue
            small, large = usual[key], larger.get(key)
            more = (*cells(large), f"{large.cpu_seconds / small.cpu_seconds:.1f}") if large else ("",) * 4
            print(COLUMNS.format(title, *cells(small), *more, f"{(large or small).silent_seconds:.1f}"), flush=True)


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--only", nargs="+", metavar="CASE", choices=CASES, help=f"From: {', '.join(CASES)}.")
    arguments.add_argument("--usual", action="store_true", help="Leave out the larger size.")
    arguments.add_argument("--no-python", action="store_true", help="Leave out the Python forms.")
    arguments.add_argument("--runtime", type=Path, help="For `device serve`, which otherwise downloads it once.")
    options = arguments.parse_args()
    # Servers are stopped as by Ctrl-C, which they would ignore if a shell had started this in the background.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    forms, failed = [False] if options.no_python else [False, True], []
    print(f"{'':46}{'Usual size':>23}  {'Ten times it':>23}")
    print(COLUMNS.format("", *["Wall s", "CPU s", "GB"] * 2, "Growth", "Silent"))
    with tempfile.TemporaryDirectory(prefix="commands-") as folder:
        shared = Shared(Path(folder), options.runtime)
        for name in options.only or CASES:
            case = CASES[name]
            print(f"\n{name}: {f'{case.size:,} {case.of}' if case.size else 'one size'}", flush=True)
            try:
                usual = measure(case, shared, 1, forms)
                show(usual, measure(case, shared, 10, forms) if case.size and not options.usual else {})
            except Failed as failure:
                print(f"Failed. {failure}", flush=True)
                failed.append(name)
    sys.exit(f"These cases failed: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
