"""Devices as the aggregators see them: sealed letters, made for many devices at once."""

import secrets

import numpy as np

from hushfit.device import sealing
from hushfit.device.messages import Sender, Token
from hushfit.device.vdaf import BoundedSum


class Phone:
    """A device with a token. Each method gives the resource and the body of a letter to one aggregator."""

    def __init__(self, task, token):
        self.task = task
        self.token = Token.parse(token)
        self.sender = Sender(task.digest, self.token.device, secrets.token_bytes(32))

    def enrolment(self, role):
        return self.sealed(role, self.sender.enrolment(role, self.token))

    def withdrawal(self, role):
        return self.sealed(role, self.sender.withdrawal(role))

    def sealed(self, role, letter):
        key = bytes.fromhex(self.task.aggregators[role].key)
        return letter.resource, letter.body(sealing.seal(key, letter.info, letter.plaintext))


def some_integers(count, width, seed=0):
    """Vectors in fixed point, of about the greatest norm."""
    return BoundedSum(width).fixed_point(np.random.default_rng(seed).normal(0.3, 1, (count, width)))


def uploads(phones, announcement, integers, change=lambda report: report):
    """For each phone, its two letters. `change` lets a liar alter its report before it is sealed."""
    nonces = [secrets.token_bytes(16) for _ in phones]
    context = announcement.digest(phones[0].task.digest)
    reports = map(change, BoundedSum(announcement.width).shard(context, nonces, np.asarray(integers)))
    return [
        [
            phone.sealed(role, phone.sender.upload(role, announcement, nonce, report.public_share, share))
            for role, share in enumerate(report.input_shares)
        ]
        for phone, nonce, report in zip(phones, nonces, reports, strict=True)
    ]


def inflated(report):
    """A report whose first value is far past the bound, under the proof of the honest one."""
    leaders, helpers = report.input_shares
    return report._replace(input_shares=(leaders[:3] + bytes([leaders[3] ^ 0x40]) + leaders[4:], helpers))
