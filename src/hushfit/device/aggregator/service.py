"""An aggregator at work. It has one thread, so no step sees another half done."""

import asyncio
import contextlib
import sqlite3

import sqlalchemy as sa

from hushfit.device import calls
from hushfit.device.aggregator import agreement
from hushfit.device.aggregator.intake import Intake
from hushfit.device.aggregator.rounds import Rounds
from hushfit.device.aggregator.store import Stage
from hushfit.device.calls import Close, Collect, Declined, Done, Exchange, Exchanged, Link, Open, Publish, Waiting
from hushfit.device.messages import Refusal
from hushfit.errors import HushfitError, InputError, PeerError, PolicyError, ProtocolError
from hushfit.system.terminal import say
from hushfit.system.wire import Message

# Proofs cost far less in a batch, and so does waiting for the disk. So letters wait for others, and longer in a crowd.
_GATHERING_SECONDS = (0.002, 0.03)
_CROWD = 4
_BETWEEN_EXCHANGES = (0.05, 1.0)
_LONG_POLL_SECONDS = 1.0
_STORAGE_FAULTS = (sqlite3.Error, sa.exc.SQLAlchemyError, OSError)
_CANNOT_WRITE = "This aggregator can't write its store or its ledger. Its operator should check the disk."


class Service:
    """Answers devices, the trainer and the other aggregator. The leader has a `helper` to call, and the helper none.

    It says nothing of any device: no ID, token, address, body or count.
    """

    def __init__(self, rounds: Rounds, helper: Link | None) -> None:
        self.rounds = rounds
        self._helper = helper
        self._intake = Intake(rounds)
        self._letters: list[tuple[str, bytes, asyncio.Future[Refusal | None]]] = []
        self._news = asyncio.Event()
        self._answered = asyncio.Event()
        self._trouble: str | None = None
        self._is_crowded = False

    async def receive(self, resource: str, body: bytes) -> Refusal | None:
        """What became of a device's letter. None means that it is on disk."""
        loop = asyncio.get_running_loop()
        if not self._letters:
            loop.call_later(_GATHERING_SECONDS[self._is_crowded], self._take_letters)
        outcome: asyncio.Future[Refusal | None] = loop.create_future()
        self._letters.append((resource, body, outcome))
        return await outcome

    async def answer(self, caller: str, body: bytes) -> bytes | Refusal:
        """The sealed reply to a call from the trainer or the leader."""
        identity = self.rounds.identity
        if caller == calls.LEADER and self._helper is not None:
            return Refusal.NOT_ALLOWED
        try:
            call = calls.Incoming(self.rounds.task, identity.role, caller, identity.sealing_key, body)
        except ProtocolError:
            return Refusal.NOT_ALLOWED
        try:
            reply = await self._reply(call.request)
        except (ProtocolError, PolicyError) as error:
            reply = Declined(reason=error.as_written)
        except (InputError, *_STORAGE_FAULTS):
            self._note_trouble(_CANNOT_WRITE)
            return Refusal.BUSY
        try:
            return call.reply(reply, identity.signing_key)
        except ProtocolError:
            return Refusal.MALFORMED

    async def lead(self) -> None:
        """The leader's own work, which goes on whether or not the trainer is there. The helper has none."""
        shortest, longest = _BETWEEN_EXCHANGES
        pause = shortest
        while self._helper is not None:
            self._news.clear()
            try:
                had_news = self.rounds.question is not None and await self._exchange(self._helper)
            except HushfitError as error:
                self._note_trouble(error.as_written)
                await asyncio.sleep(longest / 4 if isinstance(error, PeerError) else longest)
                continue
            except _STORAGE_FAULTS:
                self._note_trouble(_CANNOT_WRITE)
                await asyncio.sleep(longest)
                continue
            self._note_trouble(None)
            if had_news:
                pause = shortest
                continue
            await asyncio.sleep(shortest)
            record = self.rounds.store.current()
            left = agreement.seconds_left(record) if record else None
            has_letters = await _within(pause if left is None else min(pause, left), self._news)
            pause = shortest if has_letters else min(longest, 2 * pause)

    async def _exchange(self, helper: Link) -> bool:
        question, request = self.rounds.question, agreement.next_exchange(self.rounds)
        assert question is not None
        reply = await asyncio.to_thread(helper.call, request, Exchanged)
        if agreement.take_reply(self.rounds, request, reply):
            if not request.is_closing and len(reply.offers) < question.page:  # Let more gather.
                await asyncio.sleep(_BETWEEN_EXCHANGES[0])
            return True
        if request.is_closing:
            closing = Close(round=request.round, checksum=self.rounds.checksum())
            await asyncio.to_thread(helper.call, closing, Done)
            self.rounds.close()
            self._note_answered(request.round)
        return False

    def _take_letters(self) -> None:
        letters, self._letters = self._letters, []
        self._is_crowded = len(letters) >= _CROWD
        outcomes: list[Refusal | None] = [Refusal.BUSY] * len(letters)
        try:
            outcomes = self._intake.receive([(resource, body) for resource, body, _ in letters])
            self._news.set()
            if self._trouble == _CANNOT_WRITE:
                self._note_trouble(None)
        except _STORAGE_FAULTS:
            self._note_trouble(_CANNOT_WRITE)
        finally:
            for (_, _, waiting), outcome in zip(letters, outcomes, strict=True):
                if not waiting.done():
                    waiting.set_result(outcome)

    async def _reply(self, request: Message) -> Message:
        match request:
            case Open():
                if self.rounds.open(request) and (question := self.rounds.question):
                    say(f"Round {question.number + 1} of {len(self.rounds.task.rounds)} is open.")
                self._news.set()
            case Publish():
                self.rounds.publish(request.signed)
            case calls.Recall():
                return calls.Recalled(signed=self.rounds.store.announcement(request.round))
            case Collect():
                if self.rounds.answer(request.round) is None:
                    await _within(_LONG_POLL_SECONDS, self._answered)
                return self.rounds.answer(request.round) or self._waiting(request.round)
            case Exchange():
                return agreement.answer_exchange(self.rounds, request)
            case Close():
                if agreement.answer_close(self.rounds, request):
                    self._note_answered(request.round)
        return Done()

    def _waiting(self, number: int) -> Waiting:
        record = self.rounds.store.round(number)
        assert record is not None and record.stage != Stage.ANSWERED
        tenths = min(10, 10 * self.rounds.store.in_batch() // record.uploads) if record.uploads else None
        return Waiting(tenths=tenths, seconds_left=agreement.seconds_left(record), trouble=self._trouble)

    def _note_answered(self, number: int) -> None:
        say(f"Round {number + 1} is closed, and its shares are deleted.")
        self._answered.set()
        self._answered = asyncio.Event()

    def _note_trouble(self, trouble: str | None) -> None:
        if trouble != self._trouble:
            say(f"{trouble} Trying again." if trouble else "That has passed.")
        self._trouble = trouble


async def _within(seconds: float, event: asyncio.Event) -> bool:
    with contextlib.suppress(TimeoutError):
        return await asyncio.wait_for(event.wait(), seconds)
    return False
