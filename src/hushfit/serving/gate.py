"""What every guarded route does first, in this order: the key, its rate, its scope, and only then the body."""

import asyncio
import contextlib
import math
import secrets
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fastapi import Request
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from hushfit.serving.api_keys import ApiKey, ApiKeys
from hushfit.serving.inference_log import InferenceEntry, InferenceLog
from hushfit.serving.refusals import Refusal, invalid

WINDOW_SECONDS = 60


class Window:
    """A sliding-window rate limit for one key.

    Only the event loop touches it, so checking and taking are one step.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._uses: deque[tuple[float, int]] = deque()
        self._used = 0

    def take(self, cost: int, limit: int) -> bool:
        """Takes all of `cost` or none."""
        now = self._clock()
        while self._uses and self._uses[0][0] <= now:
            self._used -= self._uses.popleft()[1]
        if self._used + cost > limit:
            return False
        self._uses.append((now + WINDOW_SECONDS, cost))
        self._used += cost
        return True

    def wait(self, cost: int, limit: int) -> float:
        """Seconds until `cost` fits, if nothing else is taken."""
        excess = self._used + cost - limit
        free_at = 0.0
        for expiry, used in self._uses:
            if excess <= 0:
                break
            excess = excess - used
            free_at = expiry
        return max(free_at - self._clock(), 0)


Body = TypeVar("Body", bound=BaseModel)
SECONDS_TO_SEND = 60


@dataclass
class Call:
    """An admitted request, which has paid for one row."""

    request: Request
    key: ApiKey
    window: Window
    limit: int
    rows: int = 1
    id: str = field(default_factory=lambda: secrets.token_hex(12))

    def pay_for(self, rows: int) -> None:
        """Takes a batch's rows from the key's rate limit.

        A batch that doesn't fit is refused whole, and costs what any refused request does: one row.
        """
        if rows > self.limit:
            raise Refusal(413, "too_many_rows", f"This key may send {self.limit:,} rows a minute. Send fewer at once.")
        if rows > 1 and not self.window.take(rows - 1, self.limit):
            raise _over_limit(self.window, rows, self.limit)
        self.rows = rows

    async def body(self, most_bytes: int) -> bytes:
        """The request's body. It stops at the first chunk past the limit, whatever length was declared."""
        too_large = Refusal(413, "body_too_large", f"A request has at most {most_bytes:,} bytes. Send less at once.")
        if int(self.request.headers.get("content-length", 0)) > most_bytes:
            raise too_large
        body = bytearray()
        try:
            async with asyncio.timeout(SECONDS_TO_SEND):
                async for chunk in self.request.stream():
                    body += chunk
                    if len(body) > most_bytes:
                        raise too_large
        except (TimeoutError, ClientDisconnect):
            raise Refusal(408, "body_unfinished", f"Send the whole body within {SECONDS_TO_SEND} seconds.") from None
        return bytes(body)

    async def parsed(self, model: type[Body], most_bytes: int) -> Body:
        body = await self.body(most_bytes)
        try:
            return model.model_validate(from_json(body, allow_inf_nan=False, cache_strings="keys"))
        except ValidationError as error:
            # Past the first step, or for an unknown field, the place of an error can be the caller's own text.
            named = {str(place) for each in error.errors(include_input=False) for place in each["loc"][:1]}
            at = ", ".join(sorted(named & set(model.model_fields))) or "the top level"
            raise invalid(f"The body is wrong at: {at}. {model.__doc__}") from None
        except ValueError:
            raise Refusal(400, "invalid_json", "The body isn't JSON in UTF-8. Write a missing value as null.") from None


class Gate:
    """Admits requests by their API key, its rate and its scope."""

    def __init__(self, keys: ApiKeys, log: InferenceLog, rate_limit: int) -> None:
        self.log = log
        self._keys = keys
        self._rate_limit = rate_limit
        self._windows: defaultdict[str, Window] = defaultdict(Window)

    def admit(self, request: Request, scope: str | None = None) -> Call:
        """Checks a request's key. Call it from the event loop. With no `scope`, any key will do."""
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        key = self._keys.find(token.strip()) if scheme.lower() == "bearer" else None
        if key is None:
            message = "Send a valid API key, as `Authorization: Bearer KEY`."
            raise Refusal(401, "invalid_api_key", message, {"WWW-Authenticate": "Bearer"})
        window = self._windows[key.id]
        limit = key.rate_limit or self._rate_limit
        if not window.take(1, limit):
            raise _over_limit(window, 1, limit)
        if scope is not None and scope not in key.scopes:
            raise Refusal(403, "missing_scope", f"This needs a key with the scope {scope!r}. Ask the operator for one.")
        return Call(request, key, window, limit)

    @contextlib.contextmanager
    def logged(self, request: Request, scope: str) -> Iterator[Call]:
        """Admits the request, and puts its outcome in the inference log."""
        call = self.admit(request, scope)
        status = 500
        try:
            yield call
            status = 200
        except Refusal as refusal:
            status = refusal.status
            raise
        finally:
            self.log.record(InferenceEntry(call.id, call.key.id, time.time(), scope, call.rows, status))


def documented(body: type[BaseModel] | None = None) -> dict[str, Any]:
    """A guarded route's OpenAPI entry. FastAPI would read a declared body whole, before any check."""
    entry: dict[str, Any] = {"security": [{"apiKey": []}]}
    if body is not None:
        schema = body.model_json_schema(ref_template="#/components/schemas/{model}")
        entry["requestBody"] = {"required": True, "content": {"application/json": {"schema": schema}}}
    return entry


def _over_limit(window: Window, cost: int, limit: int) -> Refusal:
    seconds = max(math.ceil(window.wait(cost, limit)), 1)
    message = f"This key may send {limit:,} rows or requests a minute. Try again in {seconds} s."
    return Refusal(429, "rate_limit_exceeded", message, {"Retry-After": str(seconds)})
