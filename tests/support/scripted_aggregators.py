"""Two aggregators in memory, which say what a test tells them to, and open all that a device sends."""

import contextlib
import secrets

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from hushfit.device import Device, messages, sealing
from hushfit.device.messages import Announcement, PublishedModel, Token, UploadHeader
from hushfit.device.native.transport import HttpTransport
from hushfit.device.queries import read_query, write_query
from hushfit.device.task import Aggregator
from hushfit.device.vdaf import BoundedSum
from hushfit.system.signing import own_key, private_key
from hushfit.table_model.encoding import terms_of
from hushfit.table_model.model import TableModel
from hushfit.table_model.plain import PlainSchema, model_to_bytes

from support.devices import SCHEMA, make_task

PROFILE = write_query("profile", {"cuts": []})
RECORD = {"sleep": "6.5", "job": "desk", "note": "Headache. Ring me on 415-555-0142.", "tired": "yes"}


class Crash(BaseException):
    pass


class MemoryStorage:
    """It crashes at the change that `changes_left` counts down to."""

    def __init__(self):
        self.files = {}
        self.changes_left = None
        self._is_locked = False

    def read(self, name):
        assert self._is_locked
        return self.files.get(name)

    def write(self, name, content):
        self._change()
        self.files[name] = content

    def remove(self, name):
        self._change()
        self.files.pop(name, None)

    def names(self):
        return list(self.files)

    @contextlib.contextmanager
    def lock(self):
        assert not self._is_locked
        self._is_locked = True
        try:
            yield
        finally:
            self._is_locked = False

    def _change(self):
        assert self._is_locked
        if self.changes_left is not None:
            self.changes_left -= 1
            if self.changes_left < 0:
                self.changes_left = None
                raise Crash


class Scripted(HttpTransport):
    """`replies` has a status and a body, an exception or a function, by resource or by (aggregator, resource)."""

    def __init__(self, urls=("http://127.0.0.1:8701", "http://127.0.0.1:8702"), **changes):
        super().__init__()
        self.keys = [X25519PrivateKey.generate() for _ in urls]
        cards = [
            Aggregator(name, url, key.public_key().public_bytes_raw().hex(), secrets.token_hex(32))
            for name, url, key in zip(("Leader", "Helper"), urls, self.keys, strict=True)
        ]
        self.task = make_task(**{"aggregators": tuple(cards), "trainer_key": own_key().hex, "held_out": 0} | changes)
        self.width = read_query(PROFILE, self.task.plain).width
        self.replies = {}
        self.requests = []

    def token(self):
        seed = secrets.token_bytes(messages.SEED_BYTES)
        signed = messages.token_to_sign(self.task.digest, Token(seed, b"").device)
        return Token(seed, private_key().sign(signed)).text

    def device(self, storage=None, **options):
        """One that has consented."""
        device = Device(self.task, MemoryStorage() if storage is None else storage, self, **options)
        device.consent(self.token())
        return device

    def signed(self, message, key=None, task=None):
        return 200, (key or private_key()).sign(message.to_sign(task or self.task.digest)) + message.encode()

    def announce(self, number, query=PROFILE, width=None, **signing):
        self.replies["round"] = self.signed(Announcement(number, width or self.width, query), **signing)

    def publish(self, serial, content, **signing):
        self.replies["model"] = self.signed(PublishedModel(serial, content), **signing)

    async def fetch(self, method, url, body, limit):
        resource = url.rpartition("/")[2]
        role = [messages.url(each.url, self.task.digest, resource) for each in self.task.aggregators].index(url)
        self.requests.append((role, resource, body))
        reply = self.replies.get((role, resource), self.replies.get(resource, (204, b"")))
        reply = await reply() if callable(reply) else reply
        if isinstance(reply, Exception):
            raise reply
        return reply

    def sent(self, role, resource="upload"):
        return [body for *place, body in self.requests if place == [role, resource]]

    def last_vector(self):
        """What the two would learn by working together. The proof must hold."""
        vdaf, checked = BoundedSum(self.width), []
        for role, key in enumerate(self.keys):
            header, head, sealed = UploadHeader.split(self.sent(role)[-1])
            share = sealing.unseal(key, messages.letter_info("upload", self.task.digest, role, head), sealed)[32:]
            report = [header.nonce], [header.public_share], [share]
            checked.append(vdaf.verify_init(role, bytes(32), header.announcement, *report))
        (leaders, first), (helpers, second) = checked
        assert vdaf.decide(leaders, helpers).all()
        return vdaf.unshard(first[0], second[0]) / vdaf.NORM


def model_bytes(intercept, schema=SCHEMA):
    """A model that gives everybody the log odds `intercept`."""
    columns = []
    for column in PlainSchema.of(schema).columns:
        said = next(each for each in schema["columns"] if each["name"] == column.name)
        columns.append(said | {"shares": [1 / column.levels] * column.levels})
    complete = PlainSchema.of(schema | {"columns": columns})
    levels = sum(len(term.shares) for term in terms_of(complete))
    shapes = {"effects": (levels, 1), "factor_bias": 1, "factors": (levels, 1), "mix": (1, 1)}
    tensors = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    return model_to_bytes(TableModel.of(complete, tensors | {"bias": np.float32([intercept])}))
