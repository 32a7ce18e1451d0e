"""The one outside address that the server talks to."""

import os
import ssl
from collections.abc import AsyncIterator

import httpx

from hushfit.errors import InputError
from hushfit.net.address import is_loopback
from hushfit.serving.refusals import Refusal

KEY_VARIABLE = "HUSHFIT_CHAT_KEY"
_ROUTE = "/chat/completions"
_MOST_REPLY_BYTES = 64 << 20


def upstream_failure() -> Refusal:
    return Refusal(502, "upstream_failed", "The upstream model can't be reached, or its reply broke off. Try again.")


class Upstream:
    """The client for the chat model.

    It follows no redirect, reads no proxy variable, and sends no header or cookie but its own key.
    """

    def __init__(self, url: str, key_variable: str | None) -> None:
        self._url = _endpoint(url)
        key = os.environ.get(key_variable or KEY_VARIABLE, "").strip()
        if (key_variable and not key) or not (key.isascii() and key.isprintable()):
            raise InputError("The variable for the upstream's key is unset, or holds no key. Export it first.")
        self._headers = {"Accept-Encoding": "identity", "Content-Type": "application/json"}
        self._headers |= {"Authorization": f"Bearer {key}"} if key else {}
        self._client = httpx.AsyncClient(verify=ssl.create_default_context(), trust_env=False, follow_redirects=False)

    async def send(self, body: bytes) -> httpx.Response:
        """The reply, still unread. Close it."""
        # A request built apart from the client carries no cookie from another caller's reply.
        timeout = {"timeout": httpx.Timeout(300, connect=10).as_dict()}
        request = httpx.Request("POST", self._url, content=body, headers=self._headers, extensions=timeout)
        try:
            response = await self._client.send(request, stream=True)
        except httpx.HTTPError:
            raise upstream_failure() from None
        if (status := response.status_code) == 200:
            return response
        await response.aclose()
        message = f"The upstream model answered with status {status}. Its message is withheld, since it is unfiltered."
        raise Refusal(status if status in (400, 404, 413, 422, 429) else 502, "upstream_refused", message)

    async def close(self) -> None:
        await self._client.aclose()


async def chunks_of(response: httpx.Response) -> AsyncIterator[bytes]:
    size = 0
    async for chunk in response.aiter_bytes():
        if (size := size + len(chunk)) > _MOST_REPLY_BYTES:
            raise ValueError("The reply is too long.")
        yield chunk


async def events_of(response: httpx.Response) -> AsyncIterator[bytes]:
    """The data of each server-sent event. httpx's own lines also break at U+2028, which JSON text may hold."""
    pending = bytearray()
    async for chunk in chunks_of(response):
        pending += chunk
        if b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            for line in lines:
                if line.startswith(b"data:"):
                    yield bytes(line[5:].strip())


def _endpoint(address: str) -> httpx.URL:
    remedy = "Give --chat-upstream as https://HOST/v1, or as http:// for this machine alone."
    try:
        url = httpx.URL(address)
    except httpx.InvalidURL:
        raise InputError(f"That isn't a URL. {remedy}") from None
    if not url.host or not (url.scheme == "https" or (url.scheme == "http" and is_loopback(url.host))):
        raise InputError(f"Prompts travel only over TLS. {remedy}")
    if url.userinfo:
        raise InputError(f"Other users can see a command's arguments. Put the upstream's key in ${KEY_VARIABLE}.")
    return url.copy_with(path=(url.path.rstrip("/").removesuffix(_ROUTE) or "/v1") + _ROUTE)
