import pytest

from hushfit.redact.names import ChineseNames
from hushfit.redact.names.lexicon import Lexicon
from hushfit.redact.names.things import is_thing
from hushfit.redact.spans import Span


def is_cleared(marked):
    """Whether the stretch in brackets is let through, once a model has taken it for a person."""
    text = marked.replace("[", "").replace("]", "")
    span = Span(marked.index("["), marked.index("]") - 1, "PERSON")
    return is_thing(text, span, Lexicon({"Maria", "price"}.__contains__))


@pytest.mark.parametrize(
    "text",
    [
        "It looks like [tinea pedis] to me.",
        "[Tinea imbricata] is rare.",
        "Assessment: [Lichen Planus].",
        "She has [keratoderma climactericum].",
        "He was diagnosed with [kwashi orkor].",
        "We use [numpy einsum] for that.",
        "[Jenkins] failed again last night.",
        "[Cassandra] timed out.",
        "[Murphy]'s sign negative.",
    ],
)
def test_terms_are_kept(text):
    assert is_cleared(text)


@pytest.mark.parametrize(
    "text",
    [
        "Next is [oksana eczema] in room 4.",
        "Next is [maria tinea] in room 4.",
        "Next is [oksana hrytsenko tinea] in room 4.",
        "Then [chown okafor] on the folder.",
        "The dose for [marisol quade] was doubled.",
        "The form lists [dimitris zervosis] as owner.",
        "Prescription for [Okafor], ready today.",
        "Held [Okafor] for observation, patient stable.",
        "The [Okafor] package arrived.",
        "Give [Ruby] 5 mg now.",
        "It is with [jolanta petraitis] now.",
        "It is with [theodosis galanis] now.",
        "She denies [kwame boateng] hit her.",
        "Please ask [tinea imbricata] about it.",
        "[Jenkins] failed the exam.",
        "[Ruby] crashed her car.",
        "[Mary]'s sign fell down.",
    ],
)
def test_names_beside_or_like_terms_are_not(text):
    assert not is_cleared(text)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("白领，女，28岁。", set()),
        ("白领，女，汉族，会计。", {"白领"}),
        ("我叫安静，今年二十岁。", {"安静"}),
        ("何为贵同志任副主任。", {"何为贵"}),
        ("他服用阿司匹林和华法林。", set()),
    ],
)
def test_chinese_words_that_may_be_names(text, names):
    assert {text[span.start : span.end] for span in ChineseNames()(text) if span.label == "PERSON"} == names
