"""Seeded damage to a chat's request, and to the upstream's reply and stream."""

import asyncio
import contextlib
import json

import httpx
import pytest

from hushfit.errors import InputError
from hushfit.redact import OutputFilter
from hushfit.serving.chat.exact_json import dumps
from hushfit.serving.chat.masking import ChatMasker
from hushfit.serving.chat.policy import ChatPolicy
from hushfit.serving.chat.prompts import Chat
from hushfit.serving.chat.replies import ReplyFilter
from hushfit.serving.chat.upstream import events_of
from hushfit.serving.refusals import Refusal
from hushfit.serving.settings import Settings

from support.damaged_messages import SCALE, damaged_json
from support.mutations import mutations

POLICY = ChatPolicy.of(Settings(chat_upstream="unused"))
CALL = {"id": "c", "type": "function", "function": {"name": "mail", "arguments": '{"to": "[EMAIL_1]"}'}}
REQUEST = {
    "model": "m",
    "n": 1,
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": "Write to ann@example.org"}]},
        {"role": "assistant", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c", "content": '{"sent": true}'},
    ],
    "tools": [{"type": "function", "function": {"name": "mail", "parameters": {"type": "object"}}}],
}
CITED = {"start_index": 3, "end_index": 12, "title": "A page", "url": "https://example.org/a"}
MESSAGE = {"content": "To [EMAIL_1].", "tool_calls": [CALL], "annotations": [{"url_citation": CITED}]}
REST = {"usage": {"total_tokens": 3}, "metadata": {"a": "b"}, "moderation": {"input": {"message": "x"}}}


@pytest.fixture(scope="module")
def masker():
    return ChatMasker(POLICY, names=False)


@pytest.fixture(scope="module")
def new_filter(masker):
    chat = Chat(json.dumps(REQUEST).encode())
    masked, output_filter = masker.mask(chat, "key"), OutputFilter(redactor=masker.redactor)
    return lambda: ReplyFilter(output_filter, POLICY, chat, masked, "id")


def reply(part, message=MESSAGE):
    return json.dumps({"choices": [{"index": 0, part: message, "finish_reason": "stop"}]} | REST).encode()


def test_a_damaged_request_is_masked_or_refused(masker):
    for body in damaged_json(json.dumps(REQUEST).encode(), 80 * SCALE):
        with contextlib.suppress(Refusal, InputError):
            assert b" ann@example.org" not in masker.mask(Chat(body), "key").body


def test_a_damaged_reply_is_filtered_or_refused(new_filter):
    for body in damaged_json(reply("message"), 60 * SCALE):
        with contextlib.suppress(ValueError):
            dumps(new_filter().whole(body))


def test_so_is_a_damaged_stream(new_filter):
    async def read(content):
        replies = new_filter()
        with contextlib.suppress(ValueError):
            async for data in events_of(httpx.Response(200, content=content)):
                json.dumps(replies.chunk(data), allow_nan=False)
            replies.last_chunk()

    first = json.dumps({"choices": [{"delta": {"content": "To [EMA", "tool_calls": [CALL]}}]}).encode()
    with asyncio.Runner() as runner:
        for content in mutations(b"data: %s\n\ndata: %s\n\n" % (first, reply("delta")), 60 * SCALE):
            runner.run(read(content))


@pytest.mark.parametrize("start", [10**400, -(10**400)], ids=["after", "before"])
def test_a_citation_far_outside_the_text_is_moved_inside(new_filter, start):
    message = {"content": "Hello", "annotations": [{"url_citation": CITED | {"start_index": start}}]}
    [annotation] = new_filter().whole(reply("message", message))["choices"][0]["message"]["annotations"]
    assert 0 <= annotation["url_citation"]["start_index"] <= annotation["url_citation"]["end_index"] <= 5
