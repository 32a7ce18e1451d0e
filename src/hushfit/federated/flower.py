"""Bytes between a coordinator and its sites, over Flower's Fleet API. No other file touches Flower.

The hub is made of SuperLink's link state, fleet handlers and node authentication. Its control, runtime, app-bundle
and object routes are never mounted, and a site's client never calls them, so neither side can be sent code.
Payloads ride inside the messages, and the hub holds an empty poll open: a request and its reply cost two calls.
"""

import asyncio
import contextlib
import functools
import importlib.metadata
import logging
import os
import secrets
import ssl
import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from types import SimpleNamespace
from typing import Any, cast

from hushfit.errors import InputError, ProtocolError, VerificationError
from hushfit.federated.deployment import SITE_KEYS, HubFolder, SiteFolder, sole_user
from hushfit.federated.deployment_files import node_public_key
from hushfit.federated.hub_door import LARGEST_MESSAGE, FlowerLink
from hushfit.federated.node import HubAway, answer_requests
from hushfit.io.certificates import client_context

__all__ = ["FlowerLink", "run_hub", "serve"]

_VERSION = "1.42.0"
_INSTALL = 'Run `pip install ".[federated]"` in Hushfit\'s folder.'
try:
    if (_installed := importlib.metadata.version("flwr")) != _VERSION:
        raise InputError(f"Federation across machines needs Flower {_VERSION}, not {_installed}. {_INSTALL}")
except importlib.metadata.PackageNotFoundError:
    raise InputError(f"Federation across machines needs Flower. {_INSTALL}") from None
os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")

# ruff: noqa: E402
import httpx
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.common import constant
from flwr.common.serde import message_from_proto, recorddict_from_proto, recorddict_to_proto
from flwr.proto import fleet_pb2 as fleet
from flwr.proto import message_pb2
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.node_pb2 import Node
from flwr.server.superlink.linkstate import InMemoryLinkState
from flwr.supercore.constant import (
    FLEET_HTTP_PUBLIC_KEY_HEADER,
    FLEET_HTTP_SIGNATURE_HEADER,
    NOOP_FEDERATION_ID,
    TaskType,
)
from flwr.supercore.error import FlowerError
from flwr.supercore.heartbeat import HeartbeatSender
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.supercore.primitives.asymmetric import public_key_to_bytes, sign_message
from flwr.supercore.protobuf.client import ProtobufCall, ProtobufRequestContext
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.routers.fleet.node_auth import authenticate_node
from flwr.superlink.servicer.fleet import fleet_handlers
from flwr.supernode.fleet_http_client import FleetHttpClient
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from hushfit.federated import hub

logging.getLogger("flwr").disabled = True

_ENVELOPE_BYTES = 4096
_MOST_WAITING = 16
_POLL_SECONDS = 20
_TEN_YEARS = 3.2e8
_HEARTBEAT = constant.HEARTBEAT_DEFAULT_INTERVAL


def run_hub(folder: HubFolder, listen: str | None) -> None:
    """Relays until Ctrl-C or SIGTERM. Only this machine can connect, unless `listen` names another address."""
    hub.run(folder, listen, _SuperLink(folder))


def serve(
    folder: SiteFolder, handle: Callable[[bytes], bytes], done: Callable[[], bool], note: Callable[[str], None]
) -> None:
    """Answers the hub's requests in order, each at most once, until `done()` after a reply.

    What `handle` returns is all that the hub gets from it. Its exceptions go to the caller alone.
    """
    refusal = f"This site has already joined from {folder.path}. Stop that process first."
    with sole_user(folder.path / SITE_KEYS, refusal), _Node(folder) as node:
        answer_requests(node, handle, done, note)


def _pack(payload: bytes, **metadata: Any) -> message_pb2.Message:
    return message_pb2.Message(
        metadata=message_pb2.Metadata(
            message_id=secrets.token_hex(32), message_type="query", ttl=_TEN_YEARS, **metadata
        ),
        content=recorddict_to_proto(RecordDict({"hushfit-1": ConfigRecord({"payload": payload})})),
    )


def _unpack(content: RecordDict) -> bytes:
    payload = content.config_records.get("hushfit-1", ConfigRecord()).get("payload")
    if not isinstance(payload, bytes) or len(payload) > LARGEST_MESSAGE:
        raise ValueError("not a Hushfit message")
    return payload


@dataclass
class _Site:
    number: int
    node_id: int
    unanswered: list[Message] = field(default_factory=list)
    wake: asyncio.Event = field(default_factory=asyncio.Event)


class _SuperLink:
    """Runs on one thread, so nothing changes between two awaits."""

    def __init__(self, folder: HubFolder) -> None:
        self.deliver: Callable[[int, bytes], None] | None = None
        self._state = state = InMemoryLinkState(NoOpFederationManager(), InMemoryObjectStore())
        keys = [public_key_to_bytes(node_public_key(key)) for key in folder.federation.node_keys]
        self._sites = [
            _Site(number, state.create_node(constant.NOOP_FLWR_AID, constant.NOOP_ACCOUNT_NAME, key, 0))
            for number, key in enumerate(keys)
        ]
        self._site_of_key = dict(zip(keys, self._sites, strict=True))
        for site in self._sites:  # Flower keeps messages only for nodes that have been online.
            state.activate_node(site.node_id, 0)
        # Messages must belong to a running run. This one has no app and, with its token gone, never times out.
        self._run = state.create_run(None, None, None, {}, NOOP_FEDERATION_ID, None, None, TaskType.SERVER_APP)
        [task] = state.task_store
        state.claim_task(task)
        state.activate_task(task)
        state.task_token_store.clear()
        calls = {
            "activate-node": (self._activate, _ENVELOPE_BYTES),
            "send-node-heartbeat": (self._heartbeat, _ENVELOPE_BYTES),
            "pull-messages": (self._pull, _ENVELOPE_BYTES),
            "push-messages": (self._push, _ENVELOPE_BYTES + LARGEST_MESSAGE),
        }
        app = Starlette(
            routes=[
                Route(f"/v1/fleet/{name}", functools.partial(self._answer, *call), methods=["POST"])
                for name, call in calls.items()
            ]
        )
        app.state.linkstate_factory = SimpleNamespace(state=lambda: state)
        self.app: ASGIApp = app

    def post(self, site: int, request: bytes) -> None:
        target = self._sites[site]
        route = {"src_node_id": constant.SUPERLINK_NODE_ID, "dst_node_id": target.node_id}
        message = message_from_proto(_pack(request, run_id=self._run, created_at=time.time(), **route))
        self._state.object_store.preregister(self._run, message_pb2.ObjectTree(object_id=message.metadata.message_id))
        self._state.store_message_ins(message)
        waiting = target.unanswered
        waiting.append(message)
        while len(waiting) > _MOST_WAITING or sum(len(_unpack(each.content)) for each in waiting) > LARGEST_MESSAGE:
            self._drop_oldest(target)
        target.wake.set()

    def forget_requests(self) -> None:
        for site in self._sites:
            while site.unanswered:
                self._drop_oldest(site)

    def _drop_oldest(self, site: _Site) -> None:
        name = site.unanswered.pop(0).metadata.message_id
        self._state.delete_messages({name})
        self._state.object_store.delete(name)

    async def _answer(self, handler: Callable[..., Any], largest: int, request: Request) -> Response:
        try:
            site = self._authenticate(request)
            if not 0 <= int(request.headers.get("content-length", -1)) <= largest:
                return Response(status_code=HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
            call: Any = PROTOBUF_REQUEST_TYPES["POST", request.scope["path"]].FromString(await request.body())
            if not isinstance(call, fleet.ActivateNodeRequest) and call.node.node_id != site.node_id:
                return Response(status_code=HTTPStatus.CONFLICT)
            answer = await handler(site, call, request)
        except (DecodeError, FlowerError, ClientDisconnect, ValueError, TypeError, LookupError):
            return Response(status_code=HTTPStatus.BAD_REQUEST)
        return Response(answer.SerializeToString(), media_type=PROTOBUF_MEDIA_TYPE)

    def _authenticate(self, request: Request) -> _Site:
        """From the headers alone, so that a stranger's body is never read."""
        key = b64decode(request.headers.get(FLEET_HTTP_PUBLIC_KEY_HEADER, ""))
        if key not in self._site_of_key:
            raise HTTPException(HTTPStatus.UNAUTHORIZED)
        request.state.protobuf_request = fleet.ActivateNodeRequest(public_key=key)
        authenticate_node(cast(Any, request))
        return self._site_of_key[key]

    async def _activate(self, site: _Site, call: fleet.ActivateNodeRequest, request: Request) -> object:
        if call.public_key != request.state.protobuf_request.public_key:
            raise HTTPException(HTTPStatus.UNAUTHORIZED)
        # This is a new process. What the last one took may be what ended it, and a past run is not its business.
        while site.unanswered and (site.unanswered[0].metadata.delivered_at or self.deliver is None):
            self._drop_oldest(site)
        site.wake.set()
        site.wake = asyncio.Event()
        self._state.deactivate_node(site.node_id)
        return fleet_handlers.activate_node(call, self._state)

    async def _heartbeat(self, site: _Site, call: SendNodeHeartbeatRequest, request: Request) -> object:
        return fleet_handlers.send_node_heartbeat(call, self._state)

    async def _pull(self, site: _Site, call: fleet.PullMessagesRequest, request: Request) -> object:
        site.wake.set()  # Ends this site's earlier poll, whose connection may have died unnoticed.
        site.wake = wake = asyncio.Event()
        if not site.unanswered:
            hang_up = asyncio.ensure_future(request.receive())
            waits = [hang_up, asyncio.ensure_future(wake.wait())]
            ended, _ = await asyncio.wait(waits, timeout=_POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            for each in waits:
                each.cancel()
            if hang_up in ended or site.wake is not wake or not site.unanswered:
                return fleet.PullMessagesResponse()
        # A node polls only when it owes no reply, so a request that is marked as delivered was lost on the way.
        site.unanswered[0].metadata.delivered_at = ""
        return fleet_handlers.pull_messages(call, self._state, self._state.object_store)

    async def _push(self, site: _Site, call: fleet.PushMessagesRequest, request: Request) -> object:
        [message] = call.messages_list
        if message.metadata.src_node_id != site.node_id:  # Flower takes the sender's word for this.
            raise HTTPException(HTTPStatus.FORBIDDEN)
        name = message.metadata.reply_to_message_id
        if not site.unanswered or site.unanswered[0].metadata.message_id != name:
            return fleet.PushMessagesResponse()  # Answered before, or no longer wanted.
        del call.message_object_trees[:]
        call.message_object_trees.add(object_id=name)  # Or a site could fill the object store.
        self._state.acknowledge_node_heartbeat(site.node_id, _HEARTBEAT)
        try:
            answer = fleet_handlers.push_messages(call, self._state)
            [reply] = self._state.get_message_res({name}, self._run)
            if self.deliver is not None:
                self.deliver(site.number, _unpack(reply.content))
            return answer
        finally:
            self._state.delete_sessions_in_run(self._run)
            self._drop_oldest(site)


class _Node(FleetHttpClient):
    """Flower's client, bound to the pinned hub: it uses no proxy, follows no redirect and reads no endless answer."""

    def __init__(self, folder: SiteFolder) -> None:
        self.address = folder.federation.hub
        self._base_url, self._interceptors, self._retry_invoker = f"https://{self.address}", (self,), None
        self._client = httpx.Client(
            verify=client_context(folder.federation.authority),
            trust_env=False,
            timeout=httpx.Timeout(3 * _POLL_SECONDS, connect=10),
            limits=httpx.Limits(keepalive_expiry=hub.KEEP_ALIVE_SECONDS / 2),
            event_hooks={"response": [_check_length]},
        )
        self._key = folder.keys.node_key
        self._public_key = public_key_to_bytes(self._key.public_key())
        self._hub_time = datetime.now(UTC)
        self._node: Node | None = None
        self._heartbeats = HeartbeatSender(self._beat)

    def close(self) -> None:
        if self._heartbeats.is_running:
            self._heartbeats.stop()
        super().close()

    def pull(self) -> bytes | None:
        with self._translated_errors():
            if self._node is None:
                call = fleet.ActivateNodeRequest(public_key=self._public_key, heartbeat_interval=_HEARTBEAT)
                self._node = Node(node_id=self.ActivateNode(call).node_id)
                if not self._heartbeats.is_running:
                    self._heartbeats.start()
            elif messages := self.PullMessages(fleet.PullMessagesRequest(node=self._node)).messages_list:
                asked = messages[0].metadata
                self._reply_metadata = {
                    "run_id": asked.run_id,
                    "src_node_id": self._node.node_id,
                    "dst_node_id": constant.SUPERLINK_NODE_ID,
                    "reply_to_message_id": asked.message_id,
                    "created_at": asked.created_at,
                }
                return _unpack(recorddict_from_proto(messages[0].content))
        return None

    def push(self, reply: bytes) -> None:
        message = _pack(reply, **self._reply_metadata)
        with self._translated_errors():
            self.PushMessages(fleet.PushMessagesRequest(node=self._node, messages_list=[message]))

    def intercept(self, context: ProtobufRequestContext, call_next: ProtobufCall) -> httpx.Response:
        """Signs the hub's own time, since Flower refuses a node whose clock is five seconds ahead."""
        context.request.stream = _Pieces(context.request.content)
        for _ in range(2):
            stamp = self._hub_time.isoformat()
            context.request.headers[constant.TIMESTAMP_HEADER] = stamp
            for header, value in (
                (FLEET_HTTP_PUBLIC_KEY_HEADER, self._public_key),
                (FLEET_HTTP_SIGNATURE_HEADER, sign_message(self._key, stamp.encode())),
            ):
                context.request.headers[header] = b64encode(value).decode()
            response = call_next(context)
            if "date" in response.headers:
                self._hub_time = parsedate_to_datetime(response.headers["date"])
            if response.status_code != HTTPStatus.UNAUTHORIZED:
                break
        return response

    def _beat(self) -> bool:
        # Whatever is wrong, the next pull or push reports it.
        with contextlib.suppress(httpx.HTTPError, ValueError):
            self.SendNodeHeartbeat(SendNodeHeartbeatRequest(node=self._node, heartbeat_interval=_HEARTBEAT))
        return True

    @contextlib.contextmanager
    def _translated_errors(self) -> Iterator[None]:
        foreign = f"The server at {self.address} doesn't answer as a Hushfit hub. Check that both run the same Hushfit."
        try:
            yield
        except httpx.TransportError as error:
            cause: BaseException | None = error
            while cause is not None and not isinstance(cause, ssl.SSLCertVerificationError):
                cause = cause.__cause__ or cause.__context__
            if cause is None:
                raise HubAway from None
            raise VerificationError(
                f"The server at {self.address} isn't the hub that this site accepted ({cause.verify_message}). "
                "Check this machine's date, and ask the coordinator whether the federation was set up anew."
            ) from None
        except httpx.HTTPStatusError as error:
            if error.response.status_code == HTTPStatus.UNAUTHORIZED:
                raise VerificationError(
                    f"The hub at {self.address} doesn't know this site's key. Ask the coordinator to run it with the "
                    "federation.json that this site accepted."
                ) from None
            if error.response.status_code != HTTPStatus.CONFLICT or self._node is None:
                raise ProtocolError(foreign) from None
            self._node = None  # The hub was restarted, and has numbered its nodes afresh.
        except (ValueError, TypeError, LookupError):
            raise ProtocolError(foreign) from None


def _check_length(response: httpx.Response) -> None:
    unbounded = {"content-encoding", "transfer-encoding"} & response.headers.keys()
    if unbounded or not 0 <= int(response.headers.get("content-length", -1)) <= LARGEST_MESSAGE + _ENVELOPE_BYTES:
        raise ValueError("an answer of unknown or excessive length")


class _Pieces(httpx.SyncByteStream):
    """A body in pieces, so that the timeout means a stall and not a slow line."""

    def __init__(self, body: bytes) -> None:
        self._body = body

    def __iter__(self) -> Iterator[bytes]:
        return (self._body[start : start + (1 << 16)] for start in range(0, len(self._body), 1 << 16))
