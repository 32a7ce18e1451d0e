"""Stops a running server's predictions once its run is revoked. No request waits for the ledger."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from fastapi import Request

from hushfit.errors import InputError
from hushfit.runs.revocation import look_up, notice
from hushfit.serving.gate import Gate
from hushfit.serving.refusals import Refusal, logger

SECONDS_BETWEEN_LOOKS = 2.0
# A busy or restarting ledger shouldn't take the service down, but a lost one mustn't keep a revoked model in use.
SECONDS_UNCHECKED = 60.0


class RevocationWatcher:
    """Polls the ledger, and refuses predictions once the run is revoked, or while that has long been unknown."""

    def __init__(self, gate: Gate, run_id: str) -> None:
        self._gate = gate
        self._run_id = run_id
        self._notice: str | None = None
        self._is_unchecked = False

    @property
    def status(self) -> str:
        return "revoked" if self._notice is not None else "ledger_unreadable" if self._is_unchecked else "ok"

    async def check(self, request: Request) -> None:
        if self._notice is not None:
            # Only a caller with a key may read the reason.
            with self._gate.logged(request, "predict"):
                raise Refusal(410, "revoked", self._notice)
        if self._is_unchecked:
            with self._gate.logged(request, "predict"):
                raise Refusal(503, "ledger_unreadable", "The server can't check whether its model is revoked.")

    @contextlib.asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        watcher = asyncio.create_task(self._watch())
        try:
            yield
        finally:
            watcher.cancel()

    async def _watch(self) -> None:
        failing_since: float | None = None
        while self._notice is None:
            await asyncio.sleep(SECONDS_BETWEEN_LOOKS)
            try:
                self._notice = notice(await asyncio.to_thread(look_up, self._run_id, patient=False))
                failing_since = None
            except InputError as error:
                if failing_since is None:
                    failing_since = time.monotonic()
                    logger.warning("Predictions pause in a minute unless the ledger can be read again. %s", error)
            self._is_unchecked = failing_since is not None and time.monotonic() - failing_since >= SECONDS_UNCHECKED
        logger.error("Predictions have stopped. %s", self._notice)
