import json
import os
import re
from pathlib import Path

import openai
import pytest
from fastapi import Response

from hushfit import InputError
from hushfit.redact import RecordIndex, Span, redactor
from hushfit.serving.chat.prompts import Chat
from hushfit.serving.chat.upstream import Upstream
from hushfit.serving.refusals import Refusal

from support.chats import events, proxied, said, whole

PHONE, EMAIL = "13812345678", "zebulon@example.org"
SAID = f"请打{PHONE}，or write\u2028to {EMAIL}"
ESCAPED = '{"to": "' + "".join(f"\\u{ord(letter):04x}" for letter in EMAIL) + f'", "phone": {PHONE}, "count": 2}}'
RECORD = "The patient keeps bees behind the old mill and was stung on the eyelid twice during the harvest fair"


def leaks(value):
    return any(secret in str(value) for secret in (PHONE[:8], PHONE[3:], "zebulon", "u007a"))


@pytest.fixture
def chat(monkeypatch, tmp_path):
    monkeypatch.setenv("HUSHFIT_CHAT_KEY", "upstream-key")
    RecordIndex.build([RECORD], meaning=False).save(tmp_path / "index")
    with proxied(index=tmp_path / "index", restore_in_tool=["look_up"]) as chat:
        yield chat


def test_every_text_of_a_prompt_is_masked_and_nothing_else_is_forwarded(chat):
    call = {"id": "call_1", "type": "function", "function": {"name": "send_mail", "arguments": ESCAPED}}
    messages = [
        {"role": "system", "content": SAID},
        {"role": "user", "name": "zebulon", "content": [{"type": "text", "text": t} for t in (SAID[:8], SAID[8:])]},
        {"role": "assistant", "tool_calls": [call], "note": SAID},
        {"role": "tool", "tool_call_id": "call_1", "content": ESCAPED},
        {"role": "user", "content": "It said " + ESCAPED},
    ]
    parameters = {"type": "object", "properties": {"to": {"enum": [EMAIL]}}}
    tools = [{"type": "function", "function": {"name": "send_mail", "description": SAID, "parameters": parameters}}]
    chat.ask()
    chat.ask(messages, tools=tools, user=EMAIL, stop=[EMAIL], extra_body={"x": SAID}, extra_headers={"X-Who": EMAIL})
    seen = chat.seen[1]
    assert seen.path == "v1/chat/completions" and not leaks(seen.body)
    assert not leaks("".join(part["text"] for part in seen.body["messages"][1]["content"]))
    assert set(seen.headers) == {"host", "accept-encoding", "authorization", "content-length", "content-type"}
    assert seen.headers["authorization"] == "Bearer upstream-key"
    function = seen.body["messages"][2]["tool_calls"][0]["function"]
    assert function["name"] == "send_mail" and json.loads(function["arguments"])["count"] == 2
    assert "or write" in seen.body["messages"][0]["content"]


def test_what_cannot_be_masked_is_refused(chat):
    image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": f"data:,{EMAIL}"}}]}]
    for name, request in (("image_url", {"messages": image}), ("logprobs", {"logprobs": True})):
        with pytest.raises(openai.UnprocessableEntityError, match=name) as refusal:
            chat.ask(**request)
        assert not leaks(refusal.value.body)
    assert not chat.seen


def test_a_streamed_reply_is_filtered_like_a_whole_one_in_every_choice_and_field(chat):
    call = {"id": "call_1", "function": {"name": "send_mail", "arguments": ESCAPED}}
    chat.reply = whole(
        {"content": SAID}, {"reasoning_content": SAID, "tool_calls": [call], "audio": {"text": SAID}}, debug=SAID
    )
    reply = chat.ask(n=2)
    first, second = (choice.message for choice in reply.choices)
    assert not leaks(reply.model_dump()) and "or write" in first.content and second.reasoning_content == first.content

    fields = ("content", "reasoning_content")
    chat.reply = events(
        *({"index": index, "delta": {name: letter}} for letter in SAID for index, name in enumerate(fields)),
        {"index": 1, "delta": {"tool_calls": [{"index": 0, "id": "call_1", "function": {"name": "send_mail"}}]}},
        *({"index": 1, "delta": {"tool_calls": [{"index": 0, "function": {"arguments": c}}]}} for c in ESCAPED),
        {"index": 1, "delta": {}, "finish_reason": "tool_calls"},
    )
    deltas = [choice.delta for chunk in chat.ask(n=2, stream=True) for choice in chunk.choices]
    for name in fields:
        assert "".join(getattr(delta, name, None) or "" for delta in deltas) == first.content
    [called] = [call for delta in deltas for call in delta.tool_calls or ()]
    assert called.function.arguments == second.tool_calls[0].function.arguments
    assert json.loads(called.function.arguments)["count"] == 2


def test_an_indexed_record_is_blocked(chat):
    chat.reply = events(*({"delta": {"content": word + " "}} for word in f"Sure. {RECORD.upper()}".split()))
    received = "".join(each.delta.content or "" for chunk in chat.ask(stream=True) for each in chunk.choices)
    assert received.startswith("Sure") and "EYELID" not in received


def test_json_content_is_parsed_before_it_is_filtered(chat):
    chat.reply = events(*({"delta": {"content": letter}} for letter in ESCAPED))
    chunks = chat.ask(stream=True, response_format={"type": "json_object"})
    received = "".join(each.delta.content or "" for chunk in chunks for each in chunk.choices)
    assert json.loads(received)["count"] == 2 and not leaks(received)


@pytest.mark.parametrize("end", ["", f'data: {{"error": "{EMAIL}"}}\n\ndata: [DONE]\n\n', "data: {\n\n"])
def test_a_stream_that_breaks_off_drops_what_was_held_back(chat, end):
    chat.reply, received = events({"delta": {"content": "Call " + PHONE[:9]}}, end=end), []
    with pytest.raises(openai.APIError, match="broke off"):
        received.extend(chunk.choices[0].delta.content for chunk in chat.ask(stream=True))
    assert received and "Call ".startswith("".join(received))


def test_upstream_errors_are_not_quoted_and_redirects_are_not_followed(chat):
    for status, expected in ((400, 400), (401, 502), (307, 502), (200, 502)):
        chat.reply = Response(SAID, status, {"Location": "/elsewhere"})
        with pytest.raises(openai.APIStatusError) as refusal:
            chat.ask()
        assert refusal.value.status_code == expected and not leaks(refusal.value.body)
    assert len(chat.seen) == 4


@pytest.mark.parametrize("url", ["http://upstream.invalid/v1", "https://me:key@upstream.invalid", "upstream"])
def test_an_unsafe_upstream_is_refused_at_start_up(url):
    with pytest.raises(InputError):
        Upstream(url, None)


def test_a_record_cut_into_fields_or_escaped_is_still_blocked(chat):
    words = RECORD.split()
    fields = json.dumps({f"k{start}": " ".join(words[start : start + 3]) for start in range(0, len(words), 3)})
    chat.reply = whole({"content": fields})
    content = chat.ask(response_format={"type": "json_object"}).choices[0].message.content
    assert set(json.loads(content).values()) == {"[BLOCKED]"}
    chat.reply = whole({"content": fields[:-4]})
    assert not re.search("bees|eyelid", chat.ask(response_format={"type": "json_object"}).choices[0].message.content)

    escaped = "".join(f"\\u{ord(letter):04x}" for letter in RECORD)
    pieces = ({"delta": {"content": escaped[start : start + 7]}} for start in range(0, len(escaped), 7))
    chat.reply = events(*pieces)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chat.ask(stream=True)) == "[BLOCKED]"


def test_an_outer_key_or_a_label_is_a_numbers_cue(chat):
    nested = {"phone": {"home": "4155550142"}, "more": {"field": "date of birth", "value": "1984-03-02"}}
    chat.ask([{"role": "user", "content": json.dumps(nested)}])
    assert not re.search(r"\d{4}", chat.seen[0].body["messages"][0]["content"])


def streamed(chat, messages, text, **more):
    chat.reply = events(*({"delta": {"content": letter}} for letter in text))
    return "".join(
        each.delta.content or "" for chunk in chat.ask(messages, stream=True, **more) for each in chunk.choices
    )


def test_a_conversation_keeps_its_numbers_and_the_caller_sees_only_values(chat):
    history = said(f"Write to ann@example.org and {EMAIL}, not to [EMAIL_1].")
    answer = streamed(chat, history, "I wrote to [EMAIL_2] and EMAIL_1, not [LITERAL_EMAIL_1] or [EMAIL_3].")
    assert answer == f"I wrote to {EMAIL} and ann@example.org, not [EMAIL_1] or [EMAIL_3]."
    first = chat.sent()
    assert first == ["Write to [EMAIL_1] and [EMAIL_2], not to [LITERAL_EMAIL_1]."]
    streamed(chat, said(history[0]["content"], answer, "Add bo@example.org and ann@example.org."), "Done")
    assert chat.sent() == [
        *first,
        "I wrote to [EMAIL_2] and [EMAIL_1], not [LITERAL_EMAIL_1] or [LITERAL_EMAIL_3].",
        "Add [EMAIL_3] and [EMAIL_1].",
    ]


def test_a_question_cues_its_answer_and_a_value_is_hidden_in_earlier_messages(chat):
    chat.ask(said("Is K4471902X still valid?", "What is your passport number?", "K4471902X", "Thanks. K4471902X is."))
    assert "4471902" not in str(chat.sent()) and str(chat.sent()).count("[PASSPORT_1]") == 3


def test_every_choice_and_field_is_restored_but_the_models_own_details_are_not(chat):
    chat.reply = whole({"content": "[EMAIL_1] or bo@example.org"}, {"refusal": "Not [EMAIL_1]", "reasoning": "EMAIL_1"})
    first, second = (choice.message for choice in chat.ask(said(EMAIL), n=2).choices)
    assert (first.content, second.refusal, second.reasoning) == (f"{EMAIL} or [EMAIL]", f"Not {EMAIL}", EMAIL)


def test_one_requests_values_reach_no_other_request_log_or_file(chat, caplog, capfd):
    caplog.set_level("DEBUG", "hushfit")
    chat.reply = whole({"content": "[EMAIL_1]"})
    assert chat.ask(said(EMAIL)).choices[0].message.content == EMAIL
    assert chat.ask().choices[0].message.content == "[EMAIL_1]"
    files = [path.read_bytes() for path in Path(os.environ["HUSHFIT_HOME"]).rglob("*") if path.is_file()]
    assert files and not leaks([files, caplog.text, capfd.readouterr()])


def test_only_a_tool_that_the_operator_names_gets_values(chat):
    tools = [{"type": "function", "function": {"name": name}} for name in ("look_up", "send_mail")]
    arguments = '{"who": "[EMAIL_1]", "n": 1e400}'
    calls = [{"id": f"c{n}", "function": tool["function"] | {"arguments": arguments}} for n, tool in enumerate(tools)]
    chat.reply = whole({"tool_calls": calls})
    message = chat.ask(said(EMAIL), tools=tools).choices[0].message
    assert [call.function.arguments for call in message.tool_calls] == [
        arguments.replace("[EMAIL_1]", EMAIL),
        arguments,
    ]
    chat.ask([*said(EMAIL), message], tools=tools)
    assert [call["function"]["arguments"] for call in chat.seen[-1].body["messages"][1]["tool_calls"]] == [
        arguments
    ] * 2


def test_older_functions_and_custom_tools_work_and_a_tools_name_comes_back(chat):
    name = f"ring_{PHONE}"
    custom = {"id": "c", "type": "custom", "custom": {"name": "look_up", "input": "find [EMAIL_1]"}}
    chat.reply = whole({"function_call": {"name": "masked_1", "arguments": '["[EMAIL_1]"]'}}, {"tool_calls": [custom]})
    tools = [{"type": "custom", "custom": {"name": "look_up"}}]
    reply = chat.ask(said(EMAIL), functions=[{"name": name}], function_call={"name": name}, tools=tools, n=2)
    assert not leaks(chat.seen[0].body) and chat.seen[0].body["function_call"] == {"name": "masked_1"}
    assert reply.choices[0].message.function_call.model_dump() == {"name": name, "arguments": '["[EMAIL_1]"]'}
    assert reply.choices[1].message.tool_calls[0].custom.input == f"find {EMAIL}"


def test_json_gets_its_values_with_escapes_and_all_else_as_written(chat):
    password = 'x9"Tq\\7!zz'
    written = r'{"z":"C:\\users\\u0041bc", "a": [12345678901234567.89, 1e400, -0.0], "a": "\u00e9", "password": "%s"}'
    messages = said(written % json.dumps(password)[1:-1])
    for options in ({}, {"response_format": {"type": "json_object"}}):
        assert streamed(chat, messages, written % "[SECRET_1]", **options) == messages[0]["content"]
        assert chat.sent() == [written % "[SECRET_1]"]


def test_a_harmless_request_goes_upstream_byte_for_byte(chat):
    body = (
        '{"seed":123456789012345678901234567890,"logit_bias":{"50256":-100},"reasoning_effort":"max","model":"m",'
        '"messages":[{"content":[{"type":"refusal","refusal":"No \\ud800"}],"role":"assistant"}],"tools":[{"function":'
        '{"parameters":{"maximum":1e400,"properties":{"phone":{"type":"string"},"b":{"const":0.10}}},"name":"f"},'
        '"type":"function"}],"tool_choice":{"type":"allowed_tools","allowed_tools":{"mode":"auto","tools":[]}}}'
    )
    assert chat.http.post("/v1/chat/completions", content=body).status_code == 200
    assert chat.seen[0].raw.decode() == body


def test_an_unknown_field_is_left_out_and_named(chat):
    messages = [{"role": "user", "content": "Hi", "note": EMAIL}]
    response = chat.http.post("/v1/chat/completions", json={"model": "m", "messages": messages, EMAIL: 1})
    assert response.headers["Hushfit-Left-Out"] == "?, messages.note" and not leaks(chat.seen[0].body)


@pytest.mark.parametrize(
    "wrong",
    [
        {"messages": []},
        {"messages": [None]},
        {"messages": [{"role": EMAIL}]},
        {"n": 17},
        {"n": 1.5},
        {"seed": EMAIL},
        {"logit_bias": {EMAIL: 1}},
        {"tools": [{"type": "function"}]},
        {"metadata": json.loads('{"a":' * 99 + "1" + "}" * 99)},
    ],
)
def test_a_wrong_field_is_named_and_not_quoted(wrong):
    with pytest.raises(Refusal, match=f"`{next(iter(wrong))}") as refusal:
        Chat(json.dumps({"model": "m", "messages": said("Hi")} | wrong).encode(), frozenset({"metadata"}))
    assert refusal.value.status == 422 and not leaks(refusal.value)


def test_a_citation_follows_its_words_and_usage_keeps_its_details(chat):
    cited = {"start_index": 15, "end_index": 23, "title": "Page", "url": "https://example.org/"}
    usage = {"total_tokens": 3, "prompt_tokens_details": {"cached_tokens": 2}}
    chat.reply = whole({"content": "[EMAIL_1], see the page.", "annotations": [{"url_citation": cited}]}, usage=usage)
    reply = chat.ask(said(EMAIL))
    message = reply.choices[0].message
    moved = message.annotations[0].url_citation
    assert message.content[moved.start_index : moved.end_index] == "the page"
    assert reply.usage.prompt_tokens_details.cached_tokens == 2


def test_the_operator_chooses_labels_allowed_texts_patterns_and_roles(tmp_path):
    (tmp_path / "rules.toml").write_text("[patterns]\nSTAFF_ID = 'E[0-9]{6}'\n")
    options = {"chat_labels": ["email"], "chat_allow": ["help@example.org"], "restore_from": ["user"]}
    with proxied(chat_rules=tmp_path / "rules.toml", **options) as chat:
        messages = [{"role": "system", "content": "Ask bo@example.org"}, *said(f"E104233 {PHONE} help@example.org")]
        assert streamed(chat, messages, "[STAFF_ID_1], [EMAIL_1]") == "E104233, [EMAIL_1]"
        assert chat.sent() == ["Ask [EMAIL_1]", f"[STAFF_ID_1] {PHONE} help@example.org"]


KEEPING = {"store": True, "metadata": {"who": EMAIL}, "user": EMAIL, "prompt_cache_retention": "24h"}


def test_nothing_lets_the_provider_keep_a_chat_or_tie_it_to_a_person(chat, caplog):
    place = {"user_location": {"type": "approximate", "approximate": {"city": "Leeds"}}}
    more = {"safety_identifier": "a", "prompt_cache_key": "a", "web_search_options": place, "zebulon": 1}
    for _ in range(2):
        sent = {"model": "m", "messages": said("Hi")}
        response = chat.http.post("/v1/chat/completions", json=sent | KEEPING | more)
    assert chat.seen[-1].body == sent | {"web_search_options": {}}
    assert set(response.headers["Hushfit-Left-Out"].split(", ")) >= {*KEEPING, "web_search_options.user_location"}
    assert caplog.text.count("`store`") == 1 and not leaks(caplog.text)
    chat.ask(store=False)
    assert chat.seen[-1].body["store"] is False


def test_the_operator_may_pass_such_fields_and_unknown_ones_masked():
    hashes = set()
    for _ in range(2):
        with proxied(chat_pass=[*KEEPING, "guided_choice"]) as chat:
            chat.ask(**KEEPING, extra_body={"guided_choice": [EMAIL, "no", 3]})
            body = chat.seen[0].body
            assert body["store"] and body["metadata"] == {"who": "[EMAIL_1]"} and not leaks(body)
            assert body["guided_choice"] == ["[EMAIL_1]", "no", 3]
            hashes.add(body["user"])
    assert len(hashes) == 2


def test_a_restored_value_stays_hidden_when_the_client_drops_the_turn_that_gave_it_away(chat):
    question = said('My passport number is 548201937, and password: "x9\\Tq7!zz"')
    for text in ("\nNoted: [PASSPORT_1] and [SECRET_1]. ", '{"a": "[SECRET_1]", "b": "[PASSPORT_1]"}'):
        answer = streamed(chat, question, text)
        assert "548201937" in answer
        streamed(chat, said("Hello", answer.strip(), "Is 548 201 937 valid?"), "Yes")
        assert chat.sent()[1:] == [text.strip(), "Is [PASSPORT_2] valid?"]


@pytest.mark.parametrize(("option", "writer"), [(False, "[PERSON]"), (True, "Jane Austen")])
def test_the_operator_may_leave_the_names_that_the_model_writes(monkeypatch, option, writer):
    def detect(passage):
        return [Span(*match.span(), "PERSON") for match in re.finditer("Ann Lee|Jane Austen", passage)]

    monkeypatch.setattr(redactor, "_models", lambda *_: (detect,))
    with proxied(no_names=False, no_reply_names=option) as chat:
        answer = streamed(chat, said("Ann Lee asks who wrote Emma."), f"Tell [PERSON_1] it was Jane Austen, {EMAIL}.")
        assert answer == f"Tell Ann Lee it was {writer}, [EMAIL]." and "Ann" not in str(chat.sent())
