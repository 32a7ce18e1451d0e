import contextlib
import datetime

import cbor2
import numpy as np
import pytest
from cbor2 import CBORTag

from hushfit.errors import ProtocolError
from hushfit.system.wire import Array, Message, decode, encode, parse

from support.damaged_messages import SCALE, damaged_cbor


class Sample(Message):
    number: int = 0
    rows: tuple[list[int], ...] = ()
    named: dict[str, Array] | None = None


class Numbered(Message):
    by_site: dict[int, Sample]


SAMPLE = Sample(number=2**70, rows=([1], [2, 3]), named={"a": np.eye(2)})


def test_all_that_is_written_is_read():
    assert encode(decode(encode(Numbered(by_site={4: SAMPLE})), Numbered).by_site[4]) == encode(SAMPLE)
    values = [-(2**70), datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC)]
    assert parse(cbor2.dumps(values, canonical=True)) == values


@pytest.mark.parametrize(
    "content",
    [
        cbor2.dumps({"rows": [[1, 2]] * 3}, value_sharing=True),
        cbor2.dumps({"number": CBORTag(4, [9, 1])}),
        cbor2.dumps({"number": CBORTag(30, [4, 2])}),
        cbor2.dumps({"rows": [{1}]}),
        b"\xa2" + 2 * (cbor2.dumps("number") + b"\1"),
    ],
    ids=["references", "decimal", "fraction", "set", "repeated key"],
)
def test_cbor_that_can_cost_more_than_its_size_is_refused(content):
    Sample.model_validate(cbor2.loads(content))
    with pytest.raises(ProtocolError):
        decode(content, Sample)


@pytest.mark.parametrize("keys", [[2**61 - 1], [2**70], [(-1, -2)], [0.5], range(4097)])
def test_keys_that_can_be_made_to_collide_are_refused(keys):
    sound = [{4: 1.5, "a": [2**70, b"x" * 300, None]}, dict.fromkeys(range(4096), -300)]
    assert parse(cbor2.dumps(sound)) == sound
    with pytest.raises(ValueError):
        parse(cbor2.dumps([*sound, {"within": dict.fromkeys(keys)}]))


@pytest.mark.parametrize("shape", [[0] * 65, [0, 2**63]])
def test_an_impossible_shape_is_not_multiplied_out(monkeypatch, shape):
    monkeypatch.setattr("math.prod", lambda _: pytest.fail())
    with pytest.raises(ProtocolError):
        decode(cbor2.dumps({"named": {"a": ["<f8", shape, b""]}}), Sample)


def test_a_damaged_message_is_read_or_refused():
    for content in damaged_cbor(encode(Numbered(by_site={4: SAMPLE})), 1000 * SCALE):
        with contextlib.suppress(ProtocolError):
            decode(content, Numbered)
