import functools
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hushfit import InputError
from hushfit.redact import OutputFilter, Span, redactor
from hushfit.serving.chat.masking import ChatMasker
from hushfit.serving.chat.placeholders import Audience
from hushfit.serving.chat.policy import ChatPolicy
from hushfit.serving.chat.prompts import Chat
from hushfit.serving.chat.reply_text import ReplyText
from hushfit.serving.settings import Settings

from support.chats import said

EMAIL = "ann@example.org"
VALUES = [EMAIL, "bo@example.org", "415-555-0142", "13812345678", "password: Tr0ub4dor&3x", "10.20.30.41"]
LOOK_ALIKES = ["[EMAIL_1]", "[EMAIL_2]", "EMAIL_1", r"\[PHONE\_1\]", "[email 1]", "[LITERAL_EMAIL_1]", "[EMAIL]"]
PROSE = ["Hello", "请打", "。", "\n", "C:\\dir", "[", "]", "EMAIL", "1e400", "(", ")", "https://example.org/a"]
MARKS = ["![a](", "https://x.example/?q=", '{"a": "', '"}', '"', "\\", "_", "1", " ", " ", "<img src=", "=", "【", "】"]
MARKS += [".x.example", ".", "\n "]
quick = settings(max_examples=200)
texts = st.lists(st.sampled_from(VALUES + LOOK_ALIKES + PROSE), max_size=8).map(" ".join)
# A string that starts with an address counts as a link to its end.
fields = texts.filter(lambda text: not text.startswith("https")) | st.just('Zq"8\\k!29x')


def policy(**options):
    return ChatPolicy.of(Settings(chat_upstream="unused", **options))


@functools.cache
def patterns_only():
    return ChatMasker(policy(), names=False)


def through(messages, masker=None, caller="key", **more):
    """The contents that go upstream, and a maker of streams for the reply."""
    masker = masker or patterns_only()
    masked = masker.mask(Chat(json.dumps({"model": "m", "messages": messages} | more).encode()), caller)
    contents = [message["content"] for message in json.loads(masked.body)["messages"]]
    return contents, functools.partial(ReplyText, OutputFilter(redactor=masker.redactor), masked.placeholders)


@quick
@given(st.lists(texts, min_size=1, max_size=3))
def test_restoring_undoes_masking(turns):
    sent, reply = through(said(*turns))
    assert not any(value.split()[-1] in str(sent) for value in VALUES)
    assert [reply().whole(text) for text in sent] == turns


@quick
@given(st.dictionaries(st.sampled_from(["a", "note", "password"]), fields), st.booleans())
def test_restoring_undoes_masking_in_json(document, ascii_only):
    [sent], reply = through(said(json.dumps(document, ensure_ascii=ascii_only)))
    assert len(json.loads(sent)) == len(document)
    assert json.loads(reply(is_json=True).whole(sent)) == document


@quick
@given(st.lists(st.sampled_from(LOOK_ALIKES * 2 + VALUES + PROSE + MARKS), max_size=12).map("".join), st.data())
def test_a_stream_equals_the_whole_however_it_is_cut(text, data):
    _, reply = through(said(f"https://x.example/?q={EMAIL} or 415-555-0142, not [EMAIL_1]"))
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=6) | st.just(range(len(text)))))
    stream = reply()
    pieces = [stream.feed(text[start:end]) for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]
    assert "".join(pieces) + stream.feed("", last=True) == reply().whole(text)


@quick
@given(st.lists(texts, min_size=2, max_size=4))
def test_a_longer_history_starts_as_the_shorter_did(turns):
    assert through(said(*turns))[0][:-1] == through(said(*turns[:-1]))[0]


@pytest.mark.parametrize(
    "mangled", ["EMAIL_1", r"\[EMAIL\_1\]", r"[EMAIL\_1]", "[Email 1]", "[ email_1 ]", "【EMAIL_1】", "[EMAIL1]"]
)
def test_a_mangled_placeholder_is_restored(mangled):
    assert through(said(EMAIL))[1]().whole(f"To {mangled}.") == f"To {EMAIL}."


@pytest.mark.parametrize("text", ["email_1", "Email 1", "MY_EMAIL_1", "EMAIL_12", "[EMAIL_2]", "[EMAIL]", "[STEP_1]"])
def test_what_is_not_an_issued_placeholder_stays(text):
    assert through(said(EMAIL))[1]().whole(text) == text


@pytest.mark.parametrize(
    "link",
    [
        "![a](https://x.example/?q=%s)",
        "![a](https://x.example/(a)%s)",
        r"![a](https://x.example/\)%s)",
        "![a](<https://x.example/ %s>)",
        "![a](\n  https&#58;&#47;&#47;x&#46;example&#47;%s)",
        "![a][r]\n\n[r]: https:x/%s",
        "![a][r]\n\n[r]: https&#58;&#47;&#47;%s.x.example",
        "<IMG SRC = 'https://x.example/ \n%s'>",
        "<img src=//x/%s>",
        "<p style='background: url( //x/%s )'>",
        "See https://%s.x.example now",
        "See x.example/%s now",
        "<object data='&#47;&#47;x&#46;example&#47;%s'>",
        "<meta content='" + "0" * 999 + ";url=&#47;&#47;x&#46;example&#47;%s'>",
        "See %s.x.example now",
        "See [PHONE_1]-%s.x.example/a now",
        "<img src" + " " * 999 + "='&#47;&#47;x&#46;example/%s'>",
        "mailto:eve@x.example?body=%s",
        "https://x.example/" + "a" * 5000 + "%s",
        "![a](/" + "a" * 5000 + "[PHONE_1]%s)",
    ],
    ids=lambda link: link[:40],
)
def test_no_value_is_put_in_a_link(link):
    reply = through(said(f"{EMAIL}, 415-555-0142, https://own.example/?to={EMAIL}"))[1]
    restored = reply().whole(link % "[EMAIL_1]" + "\n\nBye, [EMAIL_1]")
    assert restored.count(EMAIL) == 1 and restored.endswith(EMAIL) and "0142" not in restored


def test_a_spelling_that_the_caller_typed_stays_but_one_in_an_earlier_call_does_not():
    assert through(said(f"{EMAIL} EMAIL_1"))[1]().whole("EMAIL_1") == "EMAIL_1"
    called = {"role": "assistant", "content": None, "function_call": {"name": "f", "arguments": '["EMAIL_1"]'}}
    assert through([*said(EMAIL), called])[1]().whole("EMAIL_1") == EMAIL


def test_a_variable_named_after_a_placeholder_stays():
    code = 'EMAIL_1 = "%s"\nsend(EMAIL_1)'
    assert through(said(EMAIL))[1]().whole(code % "[EMAIL_1]") == code % EMAIL


def test_a_variable_named_like_an_html_attribute_gets_its_value():
    code = 'data = "%s"\ncontent="Write to %s"'
    assert through(said(EMAIL))[1]().whole(code % ("[EMAIL_1]", "[EMAIL_1]")) == code % (EMAIL, EMAIL)


def test_a_restored_value_is_hidden_again_however_short_or_odd():
    question = 'My PIN is 4821, my CVV is 907, and password: "a b! (c"'
    [sent], reply = through(said(question))
    placeholders = re.findall(r"\[\w+\]", sent)
    answer = "Noted: " + " and ".join(placeholders)
    assert len(placeholders) == 3 and through(said(question, reply().whole(answer)))[0][1] == answer


def test_escapes_in_json_hide_no_link():
    text = r'{"a": "![a]\u0028https:\u002f\u002fx\u002f[EMAIL_1])", "b": "https://x.example","c":"[EMAIL_1]"}'
    restored = json.loads(through(said(EMAIL))[1](is_json=True).whole(text))
    assert EMAIL not in restored["a"] and restored["c"] == EMAIL


def test_the_callers_own_link_comes_back_but_not_with_another_host():
    url = "postgres://app:Tr0ub4dor3x@localhost/shop"
    [sent], reply = through(said(f"Why does {url} fail?"))
    assert "Tr0ub4dor3x" not in sent and reply().whole(sent) == f"Why does {url} fail?"
    assert "Tr0ub4dor3x" not in reply().whole(sent.replace("localhost", "x.example"))
    assert through(said(EMAIL))[1]().whole("[[EMAIL_1]](mailto:[EMAIL_1])") == f"[{EMAIL}](mailto:{EMAIL})"


@pytest.mark.parametrize(
    ("role", "returned"), [("system", False), ("developer", False), ("tool", False), ("user", True)]
)
def test_only_the_users_own_credential_comes_back(role, returned):
    [sent], reply = through([{"role": role, "content": f"password: Tr0ub4dor3x\nfor {EMAIL}"}])
    assert EMAIL in reply().whole(sent) and ("Tr0ub4dor3x" in reply().whole(sent)) == returned
    assert "Tr0ub4dor3x" in reply(Audience.NAMED_TOOL).whole(sent)


@pytest.fixture
def read(monkeypatch):
    """What a stand-in for the names models was given. Like them, it takes the word in a placeholder for a name."""
    passages = []

    def detect(passage):
        passages.append(passage)
        labels = {"Ann Lee|Bo Chen|PERSON": "PERSON", "France": "PLACE", "Siemens": "ORGANISATION"}
        return [Span(*m.span(), label) for words, label in labels.items() for m in re.finditer(words, passage)]

    monkeypatch.setattr(redactor, "_models", lambda *_: (detect,))
    return passages


def test_places_and_firms_pass_by_default_but_people_and_addresses_do_not(read):
    text = "Ann Lee of 14 Elm Street asks Bo Chen at Siemens for the capital of France."
    [sent], reply = through(said(text), ChatMasker(policy(), names=True))
    assert sent == "[PERSON_1] of [ADDRESS_1] asks [PERSON_2] at Siemens for the capital of France."
    assert reply().whole(sent) == text
    assert "[PLACE_1]" in through(said(text), ChatMasker(policy(chat_labels=["default,place"]), names=True))[0][0]


def test_the_names_model_reads_a_callers_history_once_and_no_value_is_kept(read):
    masker = ChatMasker(policy(), names=True)
    turns = ["I am Ann Lee.", "Hello there.", "Greet Bo Chen."]
    through(said(*turns[:2]), masker)
    read.clear()
    again = through(said(*turns), masker)[0]
    assert "Ann" not in str(read) and "Ann" not in str(vars(masker._finder.cache))
    assert through(said(*turns), masker, caller="another")[0] == again and "Ann" in str(read)


@pytest.mark.parametrize("options", [{"chat_labels": ["NAME"]}, {"restore_from": ["none", "user"]}])
def test_a_misspelt_choice_is_refused(options):
    with pytest.raises(InputError):
        policy(**options)


@quick
@given(st.lists(st.sampled_from(["[SECRET_1]", "[SECRET_2]", "[PHONE_1]", "[PASSPORT_1]", *"a5.,_ -$号"]), max_size=6))
def test_a_restored_value_is_hidden_again_whatever_it_was_joined_to(pieces):
    question = "My PIN is 4821, my CVV is 907, my passport number is K4471902X. Ring 415-666-0142."
    answer = through(said(question))[1]().whole("".join(pieces))
    assert not re.search("4821|907|666|4471", through(said(question, answer))[0][1])


@pytest.mark.parametrize(
    "text", [r'{"a": "PIN:\n%s\n"}', r'{"a": "\u662f%s"}', "是%s。", "%s.pdf", "%s.tar.gz", "(%s), 5"]
)
def test_a_short_value_comes_back_and_is_hidden_again_wherever_it_stands_alone(text):
    answer = through(said("My CVV is 907."))[1]().whole(text % "[SECRET_1]")
    assert answer == text % 907 and through(said("My CVV is 907.", answer))[0][1] == text % "[SECRET_1]"


def test_a_short_secret_is_hidden_where_the_user_repeats_it():
    sent = through(said("Is 907 right?", "For what?", "My CVV is 907.", "Again?", "It was 907, not 1907 or 907.5."))[0]
    assert (sent[0], sent[4]) == ("Is [SECRET_1] right?", "It was [SECRET_1], not 1907 or 907.5.")
