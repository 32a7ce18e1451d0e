"""When a device's requests start.

Reading the storage and answering a query take longer with some records than with others, and a hostile query can widen
the gap. So each request starts a fixed time after the last reply, and the work is done inside that time.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterator

PAUSE_SECONDS = 0.5
ANSWER_SECONDS = 6.0


class Pace:
    """The clock of one visit.

    Privacy claim: the time of a request doesn't depend on the records, if the work before it fits in its wait. Work
    that doesn't fit puts the request off by whole waits, so that only their number shows.
    """

    def __init__(self) -> None:
        self.restart()

    def now(self) -> float:
        return time.monotonic()

    async def sleep(self, seconds: float, *, is_long: bool) -> None:
        await asyncio.sleep(seconds)

    def restart(self) -> None:
        """Counts from now, when a reply has just come or a request has just failed."""
        self._since = self.now()

    @contextlib.contextmanager
    def uncounted(self) -> Iterator[None]:
        """For work that reads no record. A server that could use up a wait with it would see the rest run over."""
        start = self.now()
        try:
            yield
        finally:
            self._since += self.now() - start

    @property
    def seconds_to_answer(self) -> float:
        """What is left of the time for reading records. The second half of the wait is a margin, and for the proof."""
        return self._since + ANSWER_SECONDS / 2 - self.now()

    async def before_request(self) -> None:
        await self._wait(PAUSE_SECONDS, is_long=False)

    async def after_answer(self) -> None:
        await self._wait(ANSWER_SECONDS, is_long=True)

    async def _wait(self, seconds: float, *, is_long: bool) -> None:
        self._since += seconds * (math.floor(max(self.now() - self._since, 0) / seconds) + 1)
        await self.sleep(self._since - self.now(), is_long=is_long)
