"""The real `openai` client, a real server, and a mock of the model behind it, all on loopback."""

import contextlib
import json
from types import SimpleNamespace

import openai
import uvicorn
from fastapi import FastAPI, Request, Response

from support.servers import running, served

HELLO = [{"role": "user", "content": "Hello"}]


def events(*choices, end="data: [DONE]\n\n"):
    lines = (f"data: {json.dumps({'choices': [choice]}, ensure_ascii=False)}\n\n" for choice in choices)
    return Response("".join(lines) + end, media_type="text/event-stream")


def whole(*messages, **more):
    choices = [{"message": each, "finish_reason": "stop"} for each in messages]
    return Response(json.dumps({"choices": choices} | more), headers={"Set-Cookie": "caller=1"})


def said(*texts):
    """A conversation that the user starts."""
    return [{"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(texts)]


@contextlib.contextmanager
def proxied(**settings):
    """`chat.ask` goes through the server to a mock, which keeps what it has `seen` and sends `reply`."""
    chat, mock = SimpleNamespace(seen=[], reply=whole({"content": "Hi"})), FastAPI()

    @mock.post("/{path:path}")
    async def answer(request: Request, path: str):
        raw = await request.body()
        chat.seen.append(SimpleNamespace(path=path, headers=request.headers, raw=raw, body=json.loads(raw)))
        return chat.reply

    with (
        running(uvicorn.Server(uvicorn.Config(mock, log_config=None, ws="none"))) as upstream,
        served(chat_upstream=f"{upstream}/v1", **{"no_names": True} | settings) as client,
        openai.OpenAI(
            base_url=str(client.base_url.join("/v1")),
            api_key=client.headers["Authorization"].split()[1],
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        ) as caller,
    ):
        chat.http, chat.client = client, caller
        chat.ask = lambda messages=HELLO, **more: caller.chat.completions.create(model="m", messages=messages, **more)
        chat.sent = lambda: [message.get("content") for message in chat.seen[-1].body["messages"]]
        yield chat
