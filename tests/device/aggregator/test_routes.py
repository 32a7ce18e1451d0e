"""What callers can and can't get from the HTTP interface, which is called here without a server."""

import asyncio
import os

from hushfit.device import calls, messages, sealing
from hushfit.device.aggregator.routes import Routes
from hushfit.device.aggregator.service import Service
from hushfit.system import wire
from hushfit.system.signing import private_key


def sent_for(rounds, resource, body=None):
    sent = []

    async def receive():
        return {"type": "http.request", "body": body, "more_body": False}

    async def send(message):
        sent.append(message)

    path = messages.url("", rounds.task.digest, resource)
    scope = {"type": "http", "method": "GET" if body is None else "POST", "path": path, "headers": []}
    asyncio.run(Routes(Service(rounds, None))(scope, receive, send))
    return sent[0]["status"], sent[1:]


def test_a_large_model_goes_out_in_pieces_so_that_a_slow_reader_holds_little_memory(pair):
    pair.sides[1].model = model = os.urandom(1 << 20)
    _, pieces = sent_for(pair.sides[1], messages.MODEL)
    assert b"".join(each["body"] for each in pieces) == model
    assert max(len(each["body"]) for each in pieces) <= 1 << 16
    assert [each["more_body"] for each in pieces] == [True] * (len(pieces) - 1) + [False]


def test_a_reply_key_of_low_order_is_refused(pair):
    info, content = calls._info(pair.task, 1, calls.TRAINER), bytes(32) + wire.encode(calls.Collect(round=0))
    body = sealing.seal(bytes.fromhex(pair.task.aggregators[1].key), info, private_key().sign(info + content) + content)
    assert sent_for(pair.sides[1], calls.TRAINER, body)[0] == 400
