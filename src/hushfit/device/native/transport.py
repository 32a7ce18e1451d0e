"""A device's cryptography and network in CPython."""

import asyncio
import contextlib
import http.client
import socket
import ssl
import threading
from os import PathLike
from urllib.parse import urlsplit

from hushfit.device import sealing
from hushfit.device.client.host import UntrustedCertificate
from hushfit.errors import InputError, PeerError


class HttpTransport:
    """Connects straight to the address that it is given: it follows no redirect, and uses no proxy or cookie.

    Args:
        timeout: The most seconds that one request may take, however slowly its reply trickles in.
        ca_cert: A certificate authority to trust instead of the system's.
    """

    def __init__(self, timeout: float = 60.0, ca_cert: str | PathLike[str] | None = None) -> None:
        self._timeout = timeout
        self._tls: ssl.SSLContext | None = None
        if ca_cert is not None:
            try:
                self._tls = ssl.create_default_context(cafile=ca_cert)
            except OSError:
                raise InputError(f"{ca_cert} isn't a readable certificate in PEM. Check its path.") from None

    async def seal(self, public_key: bytes, info: bytes, plaintext: bytes) -> bytes:
        try:
            return sealing.seal(public_key, info, plaintext)
        except ValueError:
            raise InputError("An aggregator's key in the task is no real key. Get the task again.") from None

    async def verify(self, public_key: bytes, signature: bytes, message: bytes) -> bool:
        return sealing.verify(public_key, signature, message)

    async def fetch(self, method: str, url: str, body: bytes | None, limit: int) -> tuple[int, bytes]:
        return await asyncio.to_thread(self._request, method, url, body, limit)

    def _request(self, method: str, url: str, body: bytes | None, limit: int) -> tuple[int, bytes]:
        address = urlsplit(url)
        connection = self._connection(address.scheme, address.netloc)
        try:
            connection.connect()
            # A socket's own timeout starts again with every byte.
            is_late = threading.Event()
            deadline = threading.Timer(self._timeout, _cut, [connection.sock, is_late])
            deadline.daemon = True
            deadline.start()
            try:
                connection.request(method, address.path, body)
                with connection.getresponse() as reply:
                    content = reply.read(limit + 1)
                    if len(content) > limit or reply.length or is_late.is_set():
                        raise PeerError(f"The reply from {address.netloc} is too long, or was cut short.")
                    return reply.status, content
            finally:
                deadline.cancel()
        except ssl.SSLCertVerificationError:
            raise UntrustedCertificate(
                f"The certificate of {address.netloc} isn't trusted. Give its issuer as `ca_cert=`."
            ) from None
        except (OSError, http.client.HTTPException):
            raise PeerError(f"Can't reach {address.netloc}. Try again later.") from None
        finally:
            connection.close()

    def _connection(self, scheme: str, host: str) -> http.client.HTTPConnection:
        if scheme == "http":
            return http.client.HTTPConnection(host, timeout=self._timeout)
        self._tls = self._tls or ssl.create_default_context()
        return http.client.HTTPSConnection(host, timeout=self._timeout, context=self._tls)


def _cut(connection: socket.socket, is_late: threading.Event) -> None:
    is_late.set()
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
