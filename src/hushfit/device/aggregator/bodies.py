"""Reading requests' bodies within one bound on memory, which slow callers can't use to keep others out."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass(eq=False, repr=False)
class Body:
    content: bytearray = field(default_factory=bytearray)
    is_dropped: bool = False


class Bodies:
    """The bodies that are being read or worked on. Past `most` bytes, those that began first and aren't whole go."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._held = 0
        self._unfinished: dict[Body, None] = {}

    @contextlib.contextmanager
    def new(self) -> Iterator[Body]:
        body = Body()
        self._unfinished[body] = None
        try:
            yield body
        finally:
            self._drop(body)

    def add(self, body: Body, chunk: bytes, *, is_last: bool) -> None:
        if body.is_dropped:
            return
        body.content += chunk
        self._held += len(chunk)
        while self._held > self._most and not body.is_dropped:
            self._drop(next(iter(self._unfinished)))
        if is_last:
            self._unfinished.pop(body, None)

    def _drop(self, body: Body) -> None:
        self._unfinished.pop(body, None)
        self._held -= len(body.content)
        body.content, body.is_dropped = bytearray(), True
