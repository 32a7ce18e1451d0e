import itertools
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hushfit import InputError
from hushfit.redact import Redactor, Span

PIECES = [
    *(
        "13900471826",
        "139 0047 1826",
        "１３９\u200b００４７",
        "幺三九零零四七",
        "幺八二六",
        "4111 1111 1111 1111",
        "7",
        "+44",
    ),
    *("ann@example.org", "@", "2001:db8::1", "card ", "order ", "电话", "Ann Lee", "Dr. ", "欧阳岚", "E123", "\u200b"),
    *(
        "4172 Larkmoor Lane, Apt 6B,\nDenver, CO 80219",
        "浙江省杭州市西湖区青荇路482号",
        " ",
        "  ",
        "\r\n",
        ". ",
        "。",
        "-",
    ),
    *(
        " and so we all went on our way",
        "今天天气很好我们出去走走看看风景再回来吃饭吧",
        "x" * 170,
        "word " * 130,
        "call 4155550142, " * 130,
    ),
]


def capitalised(text):
    """A names model that, like a real one, depends on the whole passage."""
    label = "PERSON" if len(text) % 2 else "PLACE"
    return [Span(*match.span(), label) for match in re.finditer(r"[A-Z]\w+(?:,? [A-Z]\w+)*", text)]


REDACTORS = {
    "patterns": Redactor(names=False),
    "rules": Redactor(names=False, patterns={"STAFF": r"E\d+", "LONG": "x+"}, allow=["ann@example.org"]),
    "names": Redactor(english=capitalised),
}


def streamed(redactor, chunks):
    stream = redactor.stream()
    return "".join(map(stream.feed, chunks)) + stream.close()


@pytest.mark.parametrize("kind", REDACTORS)
@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=25), st.lists(st.floats(0, 1), max_size=30))
def test_any_split_gives_the_whole_text_s_output(kind, pieces, shares):
    text = "".join(pieces)
    cuts = [0, *sorted(int(share * len(text)) for share in shares), len(text)]
    chunks = [text[start:end] for start, end in itertools.pairwise(cuts)]
    assert streamed(REDACTORS[kind], chunks) == REDACTORS[kind].redact(text).text


@pytest.mark.parametrize("kind", REDACTORS)
def test_one_character_at_a_time(kind):
    text = "".join(random.Random(1).choices(PIECES[:-2], k=160))
    assert streamed(REDACTORS[kind], text) == REDACTORS[kind].redact(text).text


def test_ordinary_words_lag_by_five():
    stream = REDACTORS["patterns"].stream()
    assert "".join(stream.feed("word ") for _ in range(40)).count("word") >= 35


@pytest.mark.parametrize("kind", REDACTORS)
@pytest.mark.parametrize("unit", ["a", "a ", "好"])
def test_text_without_an_end_is_not_held_for_ever(kind, unit):
    text = unit * 9000
    assert len(REDACTORS[kind].stream().feed(text)) > len(text) - 2600


def test_no_number_is_lost_where_a_long_line_is_divided():
    assert REDACTORS["patterns"].redact("13900471826, " * 11000).text == "[PHONE], " * 11000


def test_a_closed_stream_takes_no_more():
    stream = REDACTORS["patterns"].stream()
    stream.close()
    with pytest.raises(InputError, match="closed"):
        stream.feed("more")
