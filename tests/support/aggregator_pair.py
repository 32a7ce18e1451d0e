"""Both aggregators' logic in this process, with the test carrying their messages. They share the current ledger."""

import contextlib

import numpy as np

from hushfit.device import tokens
from hushfit.device.aggregator import agreement
from hushfit.device.aggregator.account import Account
from hushfit.device.aggregator.intake import Intake
from hushfit.device.aggregator.keys import Identity
from hushfit.device.aggregator.noise import Noise
from hushfit.device.aggregator.rounds import Rounds
from hushfit.device.aggregator.store import Store
from hushfit.device.calls import Close, Open
from hushfit.device.messages import Announcement
from hushfit.device.vdaf import BoundedSum
from hushfit.system.signing import private_key

from support.aggregators import operator_home, pinned_task
from support.reports import Phone

WIDTH = 6


def no_noise(task, number, width):
    return Noise(np.zeros(width, np.int64), 0)


class Pair(contextlib.AbstractContextManager):
    def __init__(self, folder, task=None, **changes):
        self.folder = folder
        self.task = task or pinned_task(folder, **changes)
        self.sides = {}
        for role in (0, 1):
            self.start(role)

    def __exit__(self, *exception):
        for rounds in self.sides.values():
            rounds.store.close()

    def path(self, role):
        return self.folder / f"{self.task.digest.hex()[:8]}-{role}.db"

    def stop(self, role):
        self.sides.pop(role).store.close()

    def start(self, role):
        if role in self.sides:
            self.stop(role)
        with operator_home(self.folder, role):
            identity = Identity.of(self.task)
        with contextlib.ExitStack() as unless_started:
            store = unless_started.enter_context(contextlib.closing(Store(self.path(role))))
            self.sides[role] = Rounds(self.task, identity, store, Account(self.task, role, f"operator-{role}"))
            unless_started.pop_all()

    def opening(self, number=0, query=b"q", width=WIDTH, uploads=None, seconds=None):
        announcement = Announcement(number, width, query)
        signed = private_key().sign(announcement.to_sign(self.task.digest)) + announcement.encode()
        return announcement, Open(signed=signed, seconds=seconds, uploads=uploads)

    def open(self, number=0, **terms):
        announcement, request = self.opening(number, **terms)
        for rounds in self.sides.values():
            rounds.open(request)
        return announcement

    def post(self, role, letter):
        return Intake(self.sides[role]).receive([letter])[0]

    def upload(self, pairs):
        for role in (0, 1):
            assert not any(Intake(self.sides[role]).receive([letters[role] for letters in pairs]))

    def phones(self, count):
        phones = [Phone(self.task, token) for token in tokens.issue(self.task, count)]
        self.upload([[phone.enrolment(role) for role in (0, 1)] for phone in phones])
        return phones

    def exchange(self, is_reply_lost=False):
        request = agreement.next_exchange(self.sides[0])
        reply = agreement.answer_exchange(self.sides[1], request)
        return is_reply_lost or agreement.take_reply(self.sides[0], request, reply)

    def settle(self):
        while self.exchange():
            pass

    def close(self, number=0):
        """Closes the round as the leader does once it is due, and returns the sum and the two counts."""
        leader, helper = self.sides[0], self.sides[1]
        vdaf = BoundedSum(leader.question.width)
        with leader.store.transaction():
            leader.store.stop_uploads(number)
        self.settle()
        agreement.answer_close(helper, Close(round=number, checksum=leader.checksum()))
        leader.close()
        answers = [leader.answer(number), helper.answer(number)]
        total = vdaf.unshard(*(vdaf.decode_share(each.share) for each in answers))
        return total.tolist(), [each.count for each in answers]
