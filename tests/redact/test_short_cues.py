"""Cues that are too short or too common to count without the right value beside them."""

import pytest

from hushfit.redact import Redactor
from hushfit.redact.names.announced import announced_names

CARD = (
    "BEGIN:VCARD\r\nN:{};{};;Dr;\r\nFN;CHARSET=UTF-8:{}\r\nitem1.ADR;TYPE=home:;;{};Leeds;;{};\r\n"
    "BDAY;VALUE=date:{}\r\nEND:VCARD\r\n"
)
HIDDEN = [
    ("<m>a\n\npassword: Plum7Kettle42</m>", "<m>a\n\npassword: [SECRET]</m>"),
    ("<m>a\n\nFN:Al &amp; Bo</m>", "<m>a\n\nFN:[PERSON]</m>"),
    ("ts=3 user=Dray, Anselm action=login", "ts=3 user=[PERSON] action=login"),
    ('createdBy="Grace Price" n=1', 'createdBy="[PERSON]" n=1'),
    ('x user={"given": "Grace"}', 'x user={"given": "[PERSON]"}'),
    ("The tenant, b. 14 March 1981, is here", "The tenant, b. [BIRTH_DATE], is here"),
    ("The tenant (b.14/03/81)", "The tenant (b.[BIRTH_DATE])"),
    (
        CARD.format("Price", "=E5=A4=8F", "grace price", r"12 Elm\; rear", "LS1 4AB", "--0314"),
        CARD.format("[PERSON]", "[PERSON]", "[PERSON]", "[ADDRESS]", "[ADDRESS]", "[BIRTH_DATE]"),
    ),
]
KEPT = ["user=Admin, Role=x", "user=root logged in", "a. Audit\nb. 14 March 2024", "N: 45\nFN:3\nN:5;M:2\nEND: now"]


@pytest.mark.parametrize(("text", "expected"), [*HIDDEN, *zip(KEPT, KEPT, strict=True)])
def test_whole_batch_and_stream_agree(text, expected):
    redactor = Redactor(names=False)
    stream = redactor.stream()
    assert redactor.redact(text).text == expected
    assert {each.text for each in redactor.redact_many([text] * 100)} == {expected}
    assert "".join(map(stream.feed, text)) + stream.close() == expected


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("审核人：安宁", {"安宁"}),
        ("配偶夏天，其子在外。", {"夏天"}),
        ("主治医师向前进查房", {"向前进"}),
        ("请马上先生到前台", {"马上"}),
        ("父亲高血压，母亲健在，儿子常哭。主治医师常规查房。负责人表示同意。高端女士手表", set()),
    ],
)
def test_chinese_names_beside_a_role(text, names):
    assert {text[start:end] for start, end, _ in announced_names(text)} == names
