"""A bank with one number, a shop with eight columns of five levels, and two sides of a protocol as threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl

from hushfit.net.channel import pair

SHOP = [f"kind{number}" for number in range(8)]
LEVELS = np.array(["ash", "birch", "cedar", "elm", "fir"])


def customers(count, seed):
    effects = np.random.default_rng(99).normal(0, 0.6, (8, 5))
    generator = np.random.default_rng(seed)
    levels, age = generator.integers(0, 5, (count, 8)), generator.normal(size=count)
    risk = age + (effects - effects.mean(axis=1, keepdims=True))[range(8), levels].sum(axis=1)
    left = np.where(risk + generator.logistic(size=count) > 0, "yes", "no")
    ids = [f"p{seed}x{number * 7919:08d}" for number in range(count)]
    columns = dict(zip(SHOP, LEVELS[levels.T], strict=True))
    return pl.DataFrame({"id": ids, "age": (45 + 10 * age).round(), **columns, "left": left, "cost": risk.round(3)})


def both_sides(one, other, patience=10):
    """What each function returns for its end of a channel."""

    def closing(function, channel):
        with channel:
            return function(channel)

    near, far = pair(patience)
    with ThreadPoolExecutor(1) as thread:
        theirs = thread.submit(closing, other, far)
        return closing(one, near), theirs.result()
