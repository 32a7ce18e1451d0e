"""Invented people with a phone each. Their uploads are a `Device`'s, but made in batches, which is far quicker."""

import http.client
import math
import random
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from hushfit.device import messages, sealing, tokens
from hushfit.device.client.contribution import uploads
from hushfit.device.encoding import mask_text
from hushfit.device.messages import HELPER, LEADER, Announcement, Refusal, Sender, Token
from hushfit.device.queries import read_query
from hushfit.device.vdaf import BoundedSum

WORK = {"desk": 0, "on my feet": 0.5, "night shift": 2, "day off": -1.2}
NOTES = {
    "Nothing special.": 0,
    "Woke with a headache. Rang the clinic on 415-555-0142.": 2,
    "Some stress about a deadline.": 1.3,
    "A walk before breakfast.": -1.2,
    "早上有点头痛。": 2,
    "最近压力很大。": 1.3,
    "饭前去散步了。": -1.2,
}


def invented_day(chance=random):
    sleep, work = round(min(max(chance.gauss(6.8, 1.4), 2), 12), 1), chance.choice(list(WORK))
    exercise, note = chance.choice(["no", "yes"]), chance.choice(list(NOTES))
    odds = 1.3 * (6.3 - sleep) + WORK[work] - 0.7 * (exercise == "yes") + NOTES[note] - 0.3
    tired = "yes" if chance.random() < 1 / (1 + math.exp(-odds)) else "no"
    return {"sleep": sleep, "work": work, "exercise": exercise, "note": note, "tired": tired}


class Crowd:
    def __init__(self, task, size):
        self.task = task
        self._local = threading.local()
        self._pool = ThreadPoolExecutor(8)
        masked = {note: mask_text(note, "note", task.plain).text for note in NOTES}
        self._people = []
        for text in tokens.issue(task, size):
            token, day = Token.parse(text), invented_day()
            side = "held_out" if random.random() < task.held_out else "training"
            sender = Sender(task.digest, token.device, secrets.token_bytes(32))
            self._people.append((token, sender, side, [day | {"note": masked[day["note"]]}]))

    def enrol(self):
        self._send([(each, who.enrolment(each, token)) for token, who, *_ in self._people for each in (LEADER, HELPER)])

    def open_round(self):
        status, body = self._request(LEADER, messages.ROUND)
        return Announcement.decode(messages.split_signed(body)[1]) if status == 200 else None

    def upload(self, announcement, turnout):
        """Uploads for the round's side's part of `turnout` people, chosen by lot."""
        asked = self.task.rounds[announcement.round].side
        people = [(sender, records) for _, sender, side, records in self._people if asked in ("everybody", side)]
        part = {"everybody": 1, "held_out": self.task.held_out, "training": 1 - self.task.held_out}[asked]
        most = math.ceil(part * turnout)
        senders, records = zip(*random.sample(people, min(most, len(people))), strict=True)
        vectors = read_query(announcement.query, self.task.plain).contributions(records)
        vdaf, nonces = BoundedSum(announcement.width), [secrets.token_bytes(messages.NONCE_BYTES) for _ in senders]
        integers = vdaf.fixed_point(uploads(self.task, announcement.round, vectors))
        reports = vdaf.shard(announcement.digest(self.task.digest), nonces, integers)
        self._send(
            (each, sender.upload(each, announcement, nonce, report.public_share, report.input_shares[each]))
            for sender, nonce, report in zip(senders, nonces, reports, strict=True)
            for each in (HELPER, LEADER)
        )

    def close(self):
        self._pool.shutdown(cancel_futures=True)

    def _send(self, letters):
        def send(aggregator, letter):
            sealed = sealing.seal(bytes.fromhex(self.task.aggregators[aggregator].key), letter.info, letter.plaintext)
            refusal = Refusal.of(*self._request(aggregator, letter.resource, letter.body(sealed)))
            if refusal not in (None, Refusal.ROUND_CLOSED, Refusal.BUSY):
                raise RuntimeError(f"An aggregator refused the crowd: {refusal.value}")

        for sent in [self._pool.submit(send, *each) for each in letters]:
            sent.result()

    def _request(self, aggregator, resource, body=None):
        url = urlsplit(messages.url(self.task.aggregators[aggregator].url, self.task.digest, resource))
        connection = vars(self._local).setdefault(url.netloc, http.client.HTTPConnection(url.netloc, timeout=30))
        for is_last in (False, True):
            try:
                connection.request("GET" if body is None else "POST", url.path, body)
                with connection.getresponse() as reply:
                    return reply.status, reply.read()
            except ConnectionError:  # The aggregator closes idle connections, and a repeated letter counts once.
                connection.close()
                if is_last:
                    raise
        return None
