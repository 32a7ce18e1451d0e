"""The matrix products of vertical training with no dealer: CPU time, bytes, rounds and the time over a slow link.

    python benchmarks/encrypted_products.py [--people 29000] [--widths 75 74] [--steps 30]

The default is the size of Adult. A step is one product by the matrix and one by its transpose. The parties are two
processes without TLS, and their CPU time, which includes keys and set-up, is summed. The slow link adds 40 ms each way.
Exits with 1 if a result is wrong, or if a target is missed at the default size.
"""

import argparse
import multiprocessing
import resource
import socket
import sys
import time

import numpy as np
from slow_link import slow_link

from hushfit.multiparty.bfv import BfvKeys, EncryptedProducts, require_bfv
from hushfit.multiparty.sharing import FRACTION_BITS, Shared
from hushfit.multiparty.sharing.ring import dot, to_ring
from hushfit.net.channel import Channel

TARGET_SECONDS, TARGET_MEGABYTES = 15, 500


def columns_of(number, options):
    width = options.widths[number]
    return np.random.default_rng(number).uniform(-1, 1, (options.people, width)) / np.sqrt(width + 1)


def shares_of(number, options):
    random = np.random.default_rng(2 + number)
    return [random.integers(0, 2**64, count, np.uint64) for count in (sum(options.widths), options.people)]


def play(number, connection, options):
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    columns, widths = columns_of(number, options), tuple(options.widths)
    weights, residuals = (Shared(words, number) for words in shares_of(number, options))
    require_bfv()
    with Channel(connection, "the peer") as channel:
        channel.exchange(b"", 0)
        cpu, wall = time.process_time(), time.perf_counter()
        keys = BfvKeys(channel, number, options.people, max(widths))
        forward = EncryptedProducts(keys, columns, widths, 16)
        backward = EncryptedProducts(keys, columns, widths, 1).T
        for _ in range(options.steps):
            results = forward.times(weights).words, backward.times(residuals).words
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        return results, time.process_time() - cpu, time.perf_counter() - wall, channel.traffic, peak


def measure(options, latency):
    with socket.create_server(("127.0.0.1", 0)) as listener, slow_link(listener.getsockname()[1], latency) as port:
        ends = socket.create_connection(("127.0.0.1", port)), listener.accept()[0]
        with ends[0], ends[1], multiprocessing.get_context("spawn").Pool(2) as pool:
            results, cpu, wall, traffic, peak = zip(
                *pool.starmap(play, [(number, end, options) for number, end in enumerate(ends)], 1), strict=True
            )
    matrix = to_ring(np.hstack([columns_of(number, options) for number in (0, 1)]), FRACTION_BITS)
    vectors = map(np.add, shares_of(0, options), shares_of(1, options))
    for side, vector, first, second in zip((matrix, matrix.T), vectors, *results, strict=True):
        if not np.array_equal(first + second, dot(side, vector)):
            raise SystemExit("Wrong result.")
    megabytes = (traffic[0].sent + traffic[0].received) / 1e6
    print(
        f"{latency * 1000:g} ms: {sum(cpu):.1f} s of CPU, {max(wall):.1f} s in all, {megabytes:.0f} MB sent, "
        f"{traffic[0].rounds - 1} rounds, {max(peak):.0f} MiB of memory a party"
    )
    return sum(cpu) <= TARGET_SECONDS and megabytes <= TARGET_MEGABYTES


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--people", type=int, default=29_000)
    parser.add_argument("--widths", type=int, nargs=2, default=[75, 74])
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--no-slow-link", action="store_true")
    options = parser.parse_args()
    met = measure(options, 0)
    if not options.no_slow_link:
        measure(options, 0.04)
    is_default = all(getattr(options, name) == parser.get_default(name) for name in ("people", "widths", "steps"))
    return int(is_default and not met)


if __name__ == "__main__":
    sys.exit(main())
