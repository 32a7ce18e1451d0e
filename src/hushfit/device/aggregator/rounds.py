"""A round at one aggregator: its opening, and its one noisy answer."""

import hashlib
import secrets
import time
from dataclasses import dataclass
from typing import Self

import numpy as np

from hushfit.device import messages, receipts, sealing
from hushfit.device.aggregator.account import Account
from hushfit.device.aggregator.keys import Identity
from hushfit.device.aggregator.noise import draw_noise
from hushfit.device.aggregator.store import Stage, Store
from hushfit.device.calls import Answer, Open
from hushfit.device.messages import Announcement, PublishedModel
from hushfit.device.task import Task
from hushfit.device.vdaf import BoundedSum
from hushfit.errors import ProtocolError
from hushfit.system import wire

_BYTES_AT_ONCE = 1 << 21
_REPORTS_AT_ONCE = 512


@dataclass(frozen=True)
class Question:
    """What a round's announcement fixes. `digest` is also the context of its proofs."""

    number: int
    digest: bytes
    signed: bytes
    width: int
    vdaf: BoundedSum

    @classmethod
    def of(cls, task: Task, signed: bytes) -> Self:
        announced = Announcement.decode(messages.split_signed(signed)[1])
        return cls(announced.round, announced.digest(task.digest), signed, announced.width, BoundedSum(announced.width))

    @property
    def page(self) -> int:
        """The most verifier shares in one message."""
        return max(1, min(_REPORTS_AT_ONCE, _BYTES_AT_ONCE // self.vdaf.verifier_share_size))


class Rounds:
    """The rounds of one task. At most one is unanswered at a time, and `question` is that one's.

    Privacy claim: each round of the task is answered at most once, with the task's noise for it, and the answer is on
    disk and in the ledger before anyone sees it. Its batch holds only reports that were sealed for that round, each
    once. No message from the trainer or the other aggregator changes any of that.
    """

    def __init__(self, task: Task, identity: Identity, store: Store, account: Account) -> None:
        self.task = task
        self.identity = identity
        self.store = store
        self._account = account
        self._charge = account.pay(store).charge
        self._recorded: set[int] = set()
        self.model = store.model()
        self.largest_upload = 0
        self.question: Question | None = None
        for number in range(len(task.rounds)):
            if signed := store.announcement(number):
                self._take_up(Question.of(task, signed))

    def open(self, request: Open) -> bool:
        """Opens a round, unless it has been opened with this very announcement. Returns whether it is new."""
        signature, data = messages.split_signed(request.signed)
        announcement = Announcement.decode(data)
        self._check_signed(signature, announcement.to_sign(self.task.digest))
        number = announcement.round
        if number >= len(self.task.rounds):
            raise ProtocolError(f"The task has only {len(self.task.rounds)} rounds.")
        earlier = self.store.announcement(number)
        if earlier is None and self.question is not None:
            raise ProtocolError(f"Round {self.question.number + 1} must close before another opens.")
        if earlier is not None and messages.split_signed(earlier)[1] != data:
            raise ProtocolError(
                f"Round {number + 1} has already asked another question, and a round is asked only once. "
                "Train on the machine that began this task, with the same Hushfit and NumPy, or write a new task."
            )
        question = Question.of(self.task, request.signed)
        with self.store.transaction():
            if earlier is None:
                self.store.open_round(number, request.signed, time.time())
            self.store.set_closing_rule(number, request.seconds, request.uploads)
        self._take_up(question)
        return earlier is None

    def taking_uploads(self) -> Question | None:
        current = self.store.current()
        return self.question if current and current.stage == Stage.OPEN else None

    def publish(self, signed: bytes) -> None:
        signature, data = messages.split_signed(signed)
        model = PublishedModel.decode(data)
        self._check_signed(signature, model.to_sign(self.task.digest))
        with self.store.transaction():
            self.store.keep_model(model.serial, signed)
        self.model = self.store.model()

    def checksum(self) -> bytes:
        """The digest of exactly which reports are in the batch."""
        checksum = hashlib.sha256()
        for header in self.store.counted_headers():
            checksum.update(header)
        return checksum.digest()

    def close(self) -> None:
        """Adds up the batch, adds the noise, keeps the answer and deletes the shares."""
        question = self.question
        assert question is not None and self._charge is not None
        vdaf = question.vdaf
        total, count = vdaf.aggregate(np.zeros((0, question.width), np.uint64)), 0
        for shares in self.store.counted_shares(max(1, _BYTES_AT_ONCE // (8 * question.width))):
            total = vdaf.aggregate(np.stack([total, *map(vdaf.decode_share, shares)]))
            count += len(shares)
        noise = draw_noise(self.task, question.number, question.width)
        share, count = vdaf.encode_share(vdaf.add_noise(total, noise.total)), count + noise.count
        facts = receipts.about_answer(question.digest, share, count)
        facts |= {"run": self._account.run, "ledger_entry": self._charge.entry_hash}
        receipt = receipts.sign_receipt(
            self.task, question.number, self.identity.role, self.identity.signing_key, facts
        )
        answer = wire.encode(Answer(share=share, count=count, receipt=receipt))
        try:
            with self.store.transaction():
                self.store.keep_answer(question.number, answer, secrets.token_hex(16))
        finally:
            self._take_up(question)

    def answer(self, number: int) -> Answer | None:
        """A round's answer, once it has one. This is the only way out for it."""
        record, stored = self.store.round(number), self.store.answer(number)
        if record is None:
            raise ProtocolError(f"Round {number + 1} hasn't been opened here.")
        if stored is None or record.mark is None:
            return None
        if number not in self._recorded:
            self._account.record_release(number, record.mark)
            self._recorded.add(number)
        answer: Answer = wire.decode(stored, Answer)
        return answer

    def _take_up(self, question: Question) -> None:
        sizes = (question.vdaf.public_share_size, question.vdaf.input_share_sizes[self.identity.role])
        self.largest_upload = max(self.largest_upload, sum(sizes))
        current = self.store.current()
        if current is None or current.number == question.number:
            self.question = question if current else None

    def _check_signed(self, signature: bytes, message: bytes) -> None:
        if not sealing.verify(bytes.fromhex(self.task.trainer_key), signature, message):
            raise ProtocolError("That isn't signed with the trainer's key that the task pins.")
