"""`Device` as the browser's worker calls it: JSON in and out, over JavaScript's storage, WebCrypto and `fetch`."""

import contextlib
import inspect
import json
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from hushfit.device.client.device import Device
from hushfit.device.client.pace import Pace
from hushfit.device.task import Task
from hushfit.errors import BudgetError, HushfitError, InputError, PeerError, PolicyError

METHODS = (
    *("status", "consent", "withdraw", "set_token", "set_language"),
    *("add_record", "records", "set_outcome", "delete_record", "predict"),
    *("log", "export", "erase", "budget", "take_part"),
)
_KINDS = {InputError: "input", PolicyError: "policy", BudgetError: "budget", PeerError: "network"}


def consent_name(task: Task) -> str:
    """The name that is in storage while consent to the task stands."""
    return f"consent-{task.digest.hex()}"


class Bridge:
    """One task's device. It keeps nothing between calls, since another tab may change the storage."""

    def __init__(self, task: str) -> None:
        self._task = Task.from_json(task)
        Device(self._task, _Storage(None)).warm_up()

    async def call(self, method: str, values: str, storage: Any, transport: Any) -> str:
        try:
            function = getattr(_Device(self._task, storage, transport), method)
            arguments = json.loads(values)
            try:
                inspect.signature(function).bind(*arguments)
            except TypeError as error:
                raise InputError(f"Wrong arguments for {method}: {error}.") from None
            result = function(*arguments)
            return json.dumps({"result": await result if inspect.isawaitable(result) else result}, allow_nan=False)
        except HushfitError as error:
            kind = next((kind for cause, kind in _KINDS.items() if isinstance(error, cause)), "internal")
            return json.dumps({"error": {"kind": kind, "message": str(error), "fields": getattr(error, "fields", {})}})


def compile_imported() -> None:
    """Writes bytecode for the modules that Pyodide imported before it allowed that."""
    import py_compile

    for module in list(sys.modules.values()):
        spec = vars(module).get("__spec__") if isinstance(module, type(sys)) else None
        if spec and spec.origin and spec.cached and not Path(spec.cached).exists():
            py_compile.compile(spec.origin, spec.cached, quiet=2)


def _to_js(content: bytes) -> Any:
    return import_module("pyodide.ffi").to_js(content)


class _Device(Device):
    def __init__(self, task: Task, storage: Any, transport: Any) -> None:
        super().__init__(task, _Storage(storage), _Transport(transport))
        self._host = transport

    def _pace(self) -> Pace:
        return _Pace(self._host)


class _Pace(Pace):
    """The worker reads all of the storage before Python goes on, so it is the worker that knows when a reply came."""

    def __init__(self, host: Any) -> None:
        self._host = host
        super().__init__()

    def restart(self) -> None:
        self._since = self._host.lastHeard()

    def now(self) -> float:
        return self._host.now()

    async def sleep(self, seconds: float, *, is_long: bool) -> None:
        await self._host.sleep(seconds, is_long)


class _Storage:
    def __init__(self, storage: Any) -> None:
        self._storage = storage

    def read(self, name: str) -> bytes | None:
        content = self._storage.read(name)
        return None if content is None else content.to_bytes()

    def write(self, name: str, content: bytes) -> None:
        self._storage.write(name, _to_js(content))

    def remove(self, name: str) -> None:
        self._storage.remove(name)

    def names(self) -> list[str]:
        return list(self._storage.names())

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """The worker holds a Web Lock whenever Python runs, so this only makes one change of a block's changes."""
        self._storage.begin()
        try:
            yield
        finally:
            self._storage.end()


class _Transport:
    def __init__(self, transport: Any) -> None:
        self._transport = transport

    async def seal(self, public_key: bytes, info: bytes, plaintext: bytes) -> bytes:
        return (await self._transport.seal(_to_js(public_key), _to_js(info), _to_js(plaintext))).to_bytes()

    async def verify(self, public_key: bytes, signature: bytes, message: bytes) -> bool:
        return await self._transport.verify(_to_js(public_key), _to_js(signature), _to_js(message)) is True

    async def fetch(self, method: str, url: str, body: bytes | None, limit: int) -> tuple[int, bytes]:
        answer = await self._transport.fetch(url, _to_js(body or b"") if method == "POST" else None, limit)
        if answer is None:
            raise PeerError(f"No answer came from {url}. Check the connection.")
        return answer.status, answer.body.to_bytes()
