"""A front for an OpenAI-compatible model, which masks prompts, and filters and restores replies."""

import asyncio
import contextlib
import functools
import json
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from starlette.background import BackgroundTask

from hushfit.redact import OutputFilter, RecordIndex
from hushfit.serving.chat.exact_json import dumps
from hushfit.serving.chat.fields import REQUEST
from hushfit.serving.chat.masking import ChatMasker
from hushfit.serving.chat.policy import ChatPolicy
from hushfit.serving.chat.prompts import Chat
from hushfit.serving.chat.replies import ReplyFilter
from hushfit.serving.chat.upstream import Upstream, chunks_of, events_of, upstream_failure
from hushfit.serving.gate import Gate, documented
from hushfit.serving.settings import Settings

_log = logging.getLogger(__name__)
_THREADS = 4
_SCHEMA = {"type": "object", "required": ["model", "messages"], "properties": {name: {} for name in REQUEST}}
_BODY = {"requestBody": {"required": True, "content": {"application/json": {"schema": _SCHEMA}}}}


def chat_routes(gate: Gate, url: str, settings: Settings) -> APIRouter:
    upstream = Upstream(url, settings.chat_key_env)
    policy = ChatPolicy.of(settings)
    masker = ChatMasker(policy, names=not settings.no_names)
    index = None if settings.index is None else RecordIndex.load(settings.index, identity=settings.identity)
    output_filter = OutputFilter(index=index, redactor=masker.quick if settings.no_reply_names else masker.redactor)
    # Replies have their own threads, so that a long prompt doesn't stall the streams of others.
    prompt_threads, reply_threads = ThreadPoolExecutor(_THREADS), ThreadPoolExecutor(_THREADS)

    async def off_loop(work: Callable[..., Any], *arguments: Any, threads: ThreadPoolExecutor = reply_threads) -> Any:
        return await asyncio.get_running_loop().run_in_executor(threads, work, *arguments)

    @functools.cache
    def warn_once(field: str) -> None:
        _log.warning("A chat request went upstream without %s. See --chat-pass.", field)

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        await upstream.close()

    async def stream(response: httpx.Response, replies: ReplyFilter) -> AsyncIterator[str]:
        """The filtered events. After a failure, whatever was held back is dropped: it may be the start of a detail."""
        try:
            async for data in events_of(response):
                if data == b"[DONE]":
                    if not replies.finished:
                        yield _event(await off_loop(replies.last_chunk))
                    break
                yield _event(await off_loop(replies.chunk, data))
            complete = replies.finished
        except (httpx.HTTPError, ValueError):
            complete = False
        finally:
            await response.aclose()
        yield "data: [DONE]\n\n" if complete else _event(upstream_failure().body())

    router = APIRouter(lifespan=lifespan)

    @router.post("/v1/chat/completions", openapi_extra=documented() | _BODY)
    async def chat_completions(request: Request) -> Response:
        """OpenAI's chat completions, streamed or not, with placeholders upstream in place of personal details."""
        with gate.logged(request, "chat") as call:
            body = await call.body(settings.max_body_bytes)
            chat = await off_loop(Chat, body, policy.passed, threads=prompt_threads)
            for name in chat.left_out:  # An unknown field's name is the caller's text, so it stays out of the log.
                warn_once(f"`{name}`" if name in REQUEST else "a field, named in the reply's Hushfit-Left-Out header")
            call.pay_for(chat.choices)
            masked = await off_loop(masker.mask, chat, call.key.id, threads=prompt_threads)
            response = await upstream.send(masked.body)
            replies = ReplyFilter(output_filter, policy, chat, masked, call.id)
            headers = {"Hushfit-Left-Out": ", ".join(sorted(chat.left_out)[:32])} if chat.left_out else {}
            if chat.stream:
                closing = BackgroundTask(response.aclose)  # for a caller who hangs up
                return StreamingResponse(stream(response, replies), 200, headers, "text/event-stream", closing)
            try:
                data = b"".join([chunk async for chunk in chunks_of(response)])
                return Response(dumps(await off_loop(replies.whole, data)), 200, headers, "application/json")
            except (httpx.HTTPError, ValueError):
                raise upstream_failure() from None
            finally:
                await response.aclose()

    return router


def _event(data: dict[str, Any]) -> str:
    return f"data: {json.dumps(data)}\n\n"
