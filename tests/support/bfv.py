"""Runs both parties of a product under BFV, and records what they receive."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from hushfit.errors import PeerError
from hushfit.multiparty.bfv import BfvKeys, EncryptedProducts
from hushfit.multiparty.sharing import Shared
from hushfit.net.channel import pair


def both(program, patience=30):
    """What `program(channel, number)` returns at each party."""

    def play(channel, number):
        with channel:
            return program(channel, number)

    with ThreadPoolExecutor(2) as threads:
        jobs = [threads.submit(play, channel, number) for number, channel in enumerate(pair(patience))]
    if errors := [error for job in jobs if (error := job.exception())]:
        raise min(errors, key=lambda error: isinstance(error, PeerError))
    return [job.result() for job in jobs]


def multiply(blocks, shares, norm=16, transposed=False, sized=True):
    """For each party: its share of the product, the messages that it received, and its keys."""
    widths = tuple(block.shape[1] for block in blocks)

    def program(channel, number):
        received = []
        exchange = channel.exchange
        channel.exchange = lambda *arguments: received.append(exchange(*arguments)) or received[-1]
        keys = BfvKeys(channel, number, *([len(blocks[0]), max(widths)] if sized else []))
        matrix = EncryptedProducts(keys, blocks[number], widths, norm)
        product = (matrix.T if transposed else matrix).times(Shared(np.asarray(shares[number], np.uint64), number))
        return product, received, keys

    return both(program)
