"""One round of a crowd that drops out, retries, lies and withdraws, while an aggregator is killed and started again."""

import asyncio
import contextlib
import random
import time
from collections import Counter
from dataclasses import dataclass
from urllib.parse import urlsplit

import numpy as np

from hushfit.device import messages
from hushfit.device.messages import Refusal
from hushfit.device.vdaf import NORM

from support import watched_aggregator
from support.aggregators import Site, pinned_task
from support.reports import Phone, inflated, some_integers, uploads

NEVER_FINISHING = {"leader only": 8, "helper only": 8, "cut off": 7, "silent": 7}
UNWANTED = {"false proof": 2, "two reports' halves": 1, "withdraws": 1}
COUNTED = {"plain": 51, "sends twice": 10, "tries a second report": 5}
PERCENT = NEVER_FINISHING | UNWANTED | COUNTED


@dataclass
class Outcome:
    """`total` and `counts` are the released ones, less the noise that was drawn."""

    total: np.ndarray
    count: float
    expected_total: np.ndarray
    kinds: Counter
    draws: int
    seconds: float
    down_seconds: float
    crowd_seconds: float

    @property
    def expected_count(self):
        return sum(self.kinds[kind] for kind in COUNTED)


def watched_site(folder, **changes):
    programs = [watched_aggregator.program(folder / f"noise-{role}") for role in (0, 1)]
    return Site(folder, pinned_task(folder, **changes), programs)


def without_noise(site, number, result):
    """A result's exact sum and count, by each aggregator's last draw for the round, and how many draws there were."""
    draws = [
        [each[1:] for each in watched_aggregator.draws(site.folder / f"noise-{role}") if each[0] == number]
        for role in (0, 1)
    ]
    (leaders, leaders_count), (helpers, helpers_count) = (each[-1] for each in draws)
    total = np.rint(result.total * NORM).astype(np.int64) - leaders - helpers
    return total, result.count - (leaders_count + helpers_count) / 2, sum(map(len, draws))


async def post(task, role, letter, *, cut=False):
    """Sends a letter on a connection of its own, as a phone would, until it has a lasting answer."""
    resource, body = letter
    url = urlsplit(messages.url(task.aggregators[role].url, task.digest, resource))
    head = f"POST {url.path} HTTP/1.1\r\nhost: {url.netloc}\r\ncontent-length: {len(body)}\r\nconnection: close\r\n\r\n"
    for _ in range(2400):
        with contextlib.suppress(OSError):
            reader, writer = await asyncio.open_connection(url.hostname, url.port)
            with contextlib.closing(writer):
                writer.write(head.encode() + (body[:-20] if cut else body))
                if cut:
                    return None
                top, is_whole, answer = (await reader.read()).partition(b"\r\n\r\n")
            if is_whole and (refusal := Refusal.of(int(top.split()[1]), answer)) is not Refusal.BUSY:
                return refusal
        await asyncio.sleep(0.05)
    raise AssertionError("The aggregator never came back.")


def send(task, role, letter):
    return asyncio.run(post(task, role, letter))


async def _each(jobs, at_once):
    async def work():
        for job in jobs:
            await job

    await asyncio.gather(*(work() for _ in range(at_once)))


def enrol(task, phones, at_once=100):
    async def one(phone):
        for role in (0, 1):
            assert await post(task, role, phone.enrolment(role)) is None

    asyncio.run(_each(map(one, phones), at_once))


async def _behave(task, phone, kind, letters, others):
    async def both(pair, expected=None):
        for role, letter in enumerate(pair):
            assert await post(task, role, letter) is expected

    match kind:
        case "leader only" | "helper only":
            role = int(kind == "helper only")
            assert await post(task, role, letters[role]) is None
        case "cut off":
            await post(task, 1, letters[1])
            await post(task, 0, letters[0], cut=True)
        case "two reports' halves":
            await both([letters[0], others[1]])
        case "false proof":
            await both(others)
        case "silent":
            pass
        case _:
            await both(letters)
    if kind == "sends twice":
        await both(letters)
    elif kind == "tries a second report":
        await both(others, Refusal.OTHER_REPORT)
    elif kind == "withdraws":  # It reaches only one of them.
        role = phone.token.device[0] % 2
        assert await post(task, role, phone.withdrawal(role)) is None


def run_round(site, number, phones, width, killed=None, at_once=200):
    """Times a round from its first upload to its collected answer. The letters are made beforehand."""
    task = site.task
    kinds = [kind for kind, percent in PERCENT.items() for _ in range(percent)] * (len(phones) // 100)
    random.Random(number).shuffle(kinds)
    integers = some_integers(len(phones), width, seed=number)
    with site.collector(seconds=3600) as collector:
        announcement = collector.open(number, b"a question", width)
    letters = uploads(phones, announcement, integers)
    others = {}
    for place, kind in enumerate(kinds):
        if kind in ("false proof", "two reports' halves", "tries a second report"):
            change = inflated if kind == "false proof" else lambda report: report
            (others[place],) = uploads([phones[place]], announcement, integers[[place]], change)
    down_seconds = 0.0

    async def restart():
        nonlocal down_seconds
        since = time.perf_counter()
        await asyncio.to_thread(site.restart, killed)
        down_seconds = time.perf_counter() - since

    def jobs():
        for place, kind in enumerate(kinds):
            if killed is not None and place == len(kinds) // 2:
                yield restart()
            yield _behave(task, phones[place], kind, letters[place], others.get(place))

    with site.collector(seconds=0.001) as collector:  # Its round is overdue, and so closes at once.
        start, start_of_work = time.perf_counter(), time.process_time()
        asyncio.run(_each(jobs(), at_once))
        result = collector.collect(number, b"a question", width)
        seconds, crowd_seconds = time.perf_counter() - start, time.process_time() - start_of_work
    enrol(task, [phone for phone, kind in zip(phones, kinds, strict=True) if kind == "withdraws"])
    total, count, draws = without_noise(site, number, result)
    expected = integers[[kind in COUNTED for kind in kinds]].sum(axis=0)
    return Outcome(total, count, expected, Counter(kinds), draws, seconds, down_seconds, crowd_seconds)


def enrolled_phones(site, count):
    phones = [Phone(site.task, token) for token in site.tokens(count)]
    enrol(site.task, phones)
    return phones
