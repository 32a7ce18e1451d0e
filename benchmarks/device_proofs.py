"""What it costs to prove and to verify that an upload is within its bound.

    python benchmarks/device_proofs.py [--widths 50 150 400 4000] [--batch 256] [--repeats 5]

Times are milliseconds of process CPU time for a report, the median over the repeats. An aggregator's time covers its
verifier share, the decision and the sum, but not decryption or storage. Exits with 1 if an honest report is rejected, a
sum is wrong, or an aggregator needs more than 0.3 ms at a width of 150.
"""

import argparse
import os
import sys
import time

import numpy as np
from rich.console import Console
from rich.table import Table

from hushfit.device.vdaf import NONCE_SIZE, VERIFY_KEY_SIZE, BoundedSum

TARGET_WIDTH, TARGET_MS = 150, 0.3
CONTEXT = bytes(32)


def timed(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return result, time.process_time() - start


def milliseconds(vdaf: BoundedSum, count: int) -> np.ndarray:
    """The device's, the leader's and the helper's time for each report of one batch."""
    key, nonces = os.urandom(VERIFY_KEY_SIZE), [os.urandom(NONCE_SIZE) for _ in range(count)]
    integers, rounding = timed(vdaf.fixed_point, np.random.default_rng(0).normal(size=(count, vdaf.width)))
    reports, proving = timed(vdaf.shard, CONTEXT, nonces, integers)
    public_shares, input_shares = zip(*reports, strict=True)
    verifier_shares, sums, seconds = [], [], []
    for aggregator, own in enumerate(zip(*input_shares, strict=True)):
        (shares, outputs), verifying = timed(vdaf.verify_init, aggregator, key, CONTEXT, nonces, public_shares, own)
        total, adding = timed(vdaf.aggregate, outputs)
        verifier_shares.append(shares)
        sums.append(total)
        seconds.append(verifying + adding)
    valid, deciding = timed(vdaf.decide, *verifier_shares)
    if not valid.all() or not np.array_equal(vdaf.unshard(*sums), integers.sum(axis=0)):
        sys.exit(f"At a width of {vdaf.width}, a report was rejected or the sum is wrong.")
    return 1000 * np.array([rounding + proving, seconds[0] + deciding, seconds[1] + deciding]) / count


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--widths", type=int, nargs="+", default=[50, TARGET_WIDTH, 400, 4000])
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    table = Table("Width", "Upload, bytes", "Verifier share, bytes", "Prove one", "Prove a batch", "Leader", "Helper")
    missed = False
    for width in options.widths:
        vdaf = BoundedSum(width)
        alone, batched = (
            np.median([milliseconds(vdaf, count) for _ in range(options.repeats)], axis=0)
            for count in (1, options.batch)
        )
        sizes = (width, sum(vdaf.input_share_sizes) + 2 * vdaf.public_share_size, vdaf.verifier_share_size)
        table.add_row(*(f"{size:,}" for size in sizes), *(f"{cost:.2f}" for cost in (alone[0], *batched)))
        missed |= width == TARGET_WIDTH and batched[1:].max() > TARGET_MS
    Console().print(table)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
