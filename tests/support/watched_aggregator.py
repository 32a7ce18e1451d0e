"""`hushfit`, wrapped so that a test can take the noise back off. The product itself has no way to show it.

Usage: python watched_aggregator.py NOISE_FILE [before:NAME | after:NAME] device aggregate ...
With the second word, the process dies as by kill -9 around its first call of that step of closing a round.
"""

import json
import os
import sys
from pathlib import Path


def program(noise_file, dying_at="never:close"):
    return (__file__, os.fspath(noise_file), dying_at)


def draws(noise_file):
    """Every draw so far, as its round, its noise on the sum and its noise on the count."""
    return [json.loads(line) for line in Path(noise_file).read_text().splitlines()]


def _main():
    sys.path.pop(0)  # This folder has modules with the names of the standard library's.
    from hushfit.cli.main import main
    from hushfit.device.aggregator import account, rounds, store

    noise_file, (moment, name) = sys.argv.pop(1), sys.argv.pop(1).split(":")
    draw_noise = rounds.draw_noise

    def noting(task, number, width):
        noise = draw_noise(task, number, width)
        with open(noise_file, "a") as file:  # noqa: PTH123
            print(json.dumps([number, noise.total.tolist(), noise.count]), file=file)
        return noise

    owner = next(each for each in (rounds.Rounds, store.Store, account.Account) if hasattr(each, name))
    step = getattr(owner, name)

    def dying(*arguments):
        if moment == "after":
            step(*arguments)
        os._exit(9)

    rounds.draw_noise = noting
    if moment != "never":
        setattr(owner, name, dying)
    main()


if __name__ == "__main__":
    _main()
