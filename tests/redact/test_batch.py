import random
import re

import pytest

from hushfit.redact import Redactor, Span
from hushfit.redact.structure.quoting import quoting_of

PIECES = [
    "Ring 415-555-0142 today. ",
    "It was 415 555 0142, she said. ",
    "Name: Ann Lee\n",
    "Ask Ann about it. ",
    '{"user": {"dob": "1981-03-14", "mail": "ann\\u0040example.org", "pin": 4821}}\n',
    "id,first_name,phone\n7,Bea,555 0199 231\n",
    "What is your passport number?\n548201937\n",
    "Yes, 548 201 937. ",
    "ann@exam\u200bple.org ",
    "电话１３８１２３４５６７８。",
    "nothing of note here at all " * 4,
    "row 12 of 40 " * 170,
]


def two_capitals(passage):
    return [Span(*name.span(), "PERSON") for name in re.finditer("[A-Z][a-z]+ [A-Z][a-z]+", passage)]


@pytest.mark.parametrize("field", [None, "phone"])
@pytest.mark.parametrize(
    "options", [{"names": False}, {"english": two_capitals, "chinese": two_capitals, "patterns": {"ROW": r"12 of"}}]
)
def test_a_batch_gives_what_a_scanner_gives_each_text(options, field):
    rng = random.Random(0)
    texts = ["".join(rng.choices(PIECES, k=rng.randrange(6))) for _ in range(120)]
    redactor = Redactor(**options)
    label = field and "PHONE"
    for text, spans in zip(texts, redactor.find_many(texts, field), strict=True):
        expected = redactor.scanner().feed(text, True, label)
        assert spans == expected == redactor.find(text, field=field)
        assert list(map(quoting_of, spans)) == list(map(quoting_of, expected))
