"""A two-way channel of bounded messages between parties that know each other's keys."""

import contextlib
import itertools
import selectors
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from hushfit.errors import InputError, PeerError, PolicyError, ProtocolError, VerificationError
from hushfit.net.address import Address
from hushfit.net.certificates import pinned_context, pinned_issuer
from hushfit.net.framing import HEAD_BYTES, frame, read_head
from hushfit.system.signing import PublicKey
from hushfit.system.terminal import say

PATIENCE = 300.0
_LONGEST_PATIENCE = 7 * 86400
_HANDSHAKE_SECONDS = 10
_PARTING_SECONDS = 2
_DATA = 0
_REFUSAL = 1
_AT_WORK = frame(2, b"")
_AT_WORK_SECONDS = 1.0
_LONGEST_WORK = 24  # In patiences.
_BUSY = 0.02  # The least share of a core that counts as work.
_LEAST_PROGRESS = 1 << 14
_LONGEST_REASON = 1000
_PIECE = 1 << 20
_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Stalled(PeerError):
    """The peer's connection is open, but too little has come through it."""


@dataclass
class Traffic:
    """The bytes that a channel has moved, and its rounds: waits for the peer after sending something to it."""

    sent: int = 0
    received: int = 0
    rounds: int = 0


class Channel:
    """One end of a connection that carries length-prefixed messages.

    `peer` names the other side in errors. It has stalled if `patience` seconds bring neither the end of a message,
    nor 16 KiB of one, nor a sign that it is at work.
    """

    def __init__(
        self, connection: socket.socket, peer: str, patience: float = PATIENCE, key: PublicKey | None = None
    ) -> None:
        self._connection = connection
        self.peer = peer
        self.patience = patience
        self.key = key
        connection.setblocking(False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(connection, selectors.EVENT_READ)
        self.traffic = Traffic()
        self._has_sent = False
        self._outgoing = memoryview(b"")
        self._head = bytearray()
        self._shows_work = False
        self._unsent_sign = memoryview(b"")
        self._in_use = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._selector.close()
        self._connection.close()

    @contextlib.contextmanager
    def showing_work(self) -> Iterator[None]:
        """A block in which this side's long computations aren't taken for a stall, nor the peer's. Both must enter it.

        A sign goes out about once a second while this process is busy, so one that hangs still counts as stalled.
        The block should end with an exchange: closing with a sign unread could lose the last message sent.
        """
        has_ended = threading.Event()
        thread = threading.Thread(target=self._send_signs, args=[has_ended], daemon=True)
        self._shows_work = True
        thread.start()
        try:
            yield
        finally:
            has_ended.set()
            thread.join()

    def _send_signs(self, has_ended: threading.Event) -> None:
        seconds = min(_AT_WORK_SECONDS, self.patience / 4)
        worked, moved = time.process_time(), self.traffic.sent
        while not has_ended.wait(seconds):
            is_due = time.process_time() - worked > _BUSY * seconds and moved == self.traffic.sent
            worked, moved = time.process_time(), self.traffic.sent
            if is_due and self._in_use.acquire(blocking=False):
                try:
                    if not self._outgoing:
                        sign = self._unsent_sign or memoryview(_AT_WORK)
                        self._unsent_sign = sign[self._attempt(self._connection.send, sign) :]
                except PeerError:  # The next message will meet it too.
                    return
                finally:
                    self._in_use.release()

    def send(self, message: bytes) -> None:
        self._move(frame(_DATA, message), None)

    def receive(self, most: int) -> bytes:
        """The next message. One of more than `most` bytes is refused unread."""
        return self._move(b"", most)

    def exchange(self, message: bytes, most: int) -> bytes:
        """Sends and receives at once, so that both sides may do so with messages of any size."""
        return self._move(frame(_DATA, message), most)

    def refuse(self, reason: str) -> None:
        """Tells the peer why this side stops. Owed by the caller: `reason` doesn't depend on its data."""
        # Inside a message that was cut off, the reason would be read as the rest of it.
        if self._outgoing:
            return
        self.patience = min(self.patience, _PARTING_SECONDS)
        with contextlib.suppress(PeerError, ProtocolError, PolicyError):
            self._move(frame(_REFUSAL, reason.encode()[:_LONGEST_REASON]), None)
            # Closing with unread bytes would reset the connection, and the reason could be lost.
            self._move(b"", _PIECE)

    def _move(self, framed: bytes, most: int | None) -> bytes:
        with self._in_use:
            self._outgoing = memoryview(framed)
            self._has_sent |= bool(framed)
            body = self._transfer(most)
        self.traffic.sent += len(framed)
        if body is None:
            return b""
        self.traffic.received += HEAD_BYTES + len(body)
        if self._has_sent:
            self.traffic.rounds += 1
        self._has_sent = False
        head, self._head = self._head, bytearray()
        if read_head(head)[0] == _REFUSAL:
            raise PolicyError(f"{self.peer.capitalize()} has stopped: {body.decode(errors='replace')}")
        return bytes(body)

    def _transfer(self, most: int | None) -> bytearray | None:
        """Sends what is outgoing and, unless `most` is None, reads a message's body."""
        body = None
        incoming = memoryview(b"")
        clock = _Clock(self.peer, self.patience)
        while self._outgoing or incoming or (most is not None and body is None):
            sent = self._send_some()
            # A peer that is too busy to read is heard from only if the sender reads too.
            is_listening = most is not None or (self._shows_work and not sent)
            wants_head = is_listening and len(self._head) < HEAD_BYTES
            received = self._read_head() if wants_head else self._attempt(self._connection.recv_into, incoming)
            incoming = incoming[received:]
            clock.count(sent + received)
            if self._shows_work and self._head == _AT_WORK:
                self._head.clear()
                clock.allow_for_work()
            elif most is not None and body is None and len(self._head) == HEAD_BYTES:
                incoming = memoryview(body := bytearray(self._length(self._head, most)))
            elif not sent and not received:
                writing = selectors.EVENT_WRITE if self._outgoing or self._unsent_sign else 0
                reading = selectors.EVENT_READ if incoming or wants_head else 0
                self._selector.modify(self._connection, writing | reading)
                if not self._selector.select(clock.left):
                    raise clock.stall()
        return body

    def _send_some(self) -> int:
        if self._unsent_sign:
            sent = self._attempt(self._connection.send, self._unsent_sign)
            self._unsent_sign = self._unsent_sign[sent:]
        else:
            sent = self._attempt(self._connection.send, self._outgoing[:_PIECE])
            self._outgoing = self._outgoing[sent:]
        return sent

    def _read_head(self) -> int:
        rest = memoryview(bytearray(HEAD_BYTES - len(self._head)))
        received = self._attempt(self._connection.recv_into, rest)
        self._head += rest[:received]
        return received

    def _attempt(self, move: Callable[[memoryview], int], view: memoryview) -> int:
        try:
            if (moved := move(view) if view else 0) or not view:
                return moved
        except _NOT_READY:
            return 0
        except OSError:
            pass
        raise PeerError(f"The connection to {self.peer} broke off. Ask its operator why, and start again.")

    def _length(self, head: bytearray, most: int) -> int:
        kind, length = read_head(head)
        if kind not in (_DATA, _REFUSAL) or length > (most if kind == _DATA else _LONGEST_REASON):
            raise ProtocolError(f"A message from {self.peer} isn't what is due. Check that both run the same command.")
        return length


class _Clock:
    """How much longer one message may take."""

    def __init__(self, peer: str, patience: float) -> None:
        self._peer = peer
        self._patience = patience
        self._began = self._renewed = self._moved_at = time.monotonic()
        self._moved = 0

    @property
    def left(self) -> float:
        return max(self._renewed + self._patience - time.monotonic(), 0)

    def count(self, moved: int) -> None:
        if moved:
            self._moved += moved
            self._moved_at = time.monotonic()
            if self._moved >= _LEAST_PROGRESS:
                self._renewed, self._moved = self._moved_at, 0

    def allow_for_work(self) -> None:
        self._renewed, self._moved = time.monotonic(), 0
        if self._renewed - self._began > _LONGEST_WORK * self._patience:
            raise Stalled(
                f"{self._peer.capitalize()} has been at work on one step for {_LONGEST_WORK * self._patience:g} s. "
                "Try again, or raise --patience."
            )

    def stall(self) -> Stalled:
        if time.monotonic() - self._moved_at < self._patience / 2:
            fault = f"The link to {self._peer} has carried only a trickle"
        else:
            fault = f"Nothing has come from {self._peer}"
        return Stalled(f"{fault} for {self._patience:g} s. Try again, or raise --patience.")


def check_patience(patience: float) -> None:
    if not 0 < patience <= _LONGEST_PATIENCE:
        raise InputError(f"--patience is a number of seconds above 0, and at most {_LONGEST_PATIENCE:,}.")


def pair(patience: float = PATIENCE) -> tuple[Channel, Channel]:
    """Both ends of a channel inside this process, for two threads."""
    one, other = socket.socketpair()
    return Channel(one, "the peer", patience), Channel(other, "the peer", patience)


@contextlib.contextmanager
def listening(address: Address, keys: Sequence[PublicKey], peer: str, patience: float) -> Iterator[Iterator[Channel]]:
    """Channels to whoever proves one of `keys`, over TLS 1.3, one for each `next`. Others are turned away."""
    context = pinned_context(ssl.PROTOCOL_TLS_SERVER, keys)

    def accept(listener: socket.socket) -> Iterator[Channel]:
        due = time.monotonic() + patience
        while (left := due - time.monotonic()) > 0:
            listener.settimeout(left)
            try:
                plain = _prompt(listener.accept()[0])
                connection = context.wrap_socket(plain, server_side=True)
                connection.sendall(b"\0")
            except TimeoutError:
                continue
            except OSError:
                say("Turned away a connection that didn't prove an expected key, or didn't accept ours.")
                continue
            yield Channel(connection, peer, patience, pinned_issuer(connection, keys))
            due = time.monotonic() + patience
        raise PeerError(f"No connection came from {peer} within {patience:g} s. Try again, or raise --patience.")

    with address.listen() as listener:
        say(f"Waiting for {peer} on {address}.")
        yield accept(listener)


def connect(address: Address, key: PublicKey, peer: str, patience: float) -> Channel:
    """Waits for the holder of `key` to listen at `address`. Each side proves its key, over TLS 1.3."""
    context = pinned_context(ssl.PROTOCOL_TLS_CLIENT, [key])
    due = time.monotonic() + patience
    for attempt in itertools.count():
        try:
            plain = _prompt(socket.create_connection(address, _HANDSHAKE_SECONDS))
            break
        except OSError as error:
            if time.monotonic() > due or isinstance(error, socket.gaierror):
                raise PeerError(f"Can't reach {peer} at {address}: {error.strerror or 'no answer'}.") from None
            if not attempt:
                say(f"Nothing answers at {address} yet. Trying to reach {peer} there for up to {patience:g} s.")
            time.sleep(0.2)
    plain.settimeout(patience)
    try:
        connection = context.wrap_socket(plain)
    except ssl.SSLCertVerificationError:
        raise VerificationError(f"Whoever is at {address} doesn't hold the key given for {peer}. Check both.") from None
    except OSError:
        raise PeerError(
            f"Whatever is at {address} isn't a Hushfit that waits for a partner. Check the address."
        ) from None
    # In TLS 1.3 a client hears only afterwards whether it was accepted.
    with contextlib.suppress(OSError):
        if connection.recv(1):
            return Channel(connection, peer, patience, key)
    connection.close()
    raise VerificationError(f"{peer.capitalize()} didn't accept this side's key. Send it the output of `hushfit key`.")


def _prompt(connection: socket.socket) -> socket.socket:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.settimeout(_HANDSHAKE_SECONDS)
    return connection
