"""A forward proxy on loopback that keeps every request of a browser, its workers' included.

It passes on only what is meant for the servers that it was given, and drops the rest.
"""

import contextlib
import http.client
import http.server
import threading
from typing import NamedTuple
from urllib.parse import urlsplit


class Request(NamedTuple):
    method: str
    url: str
    headers: str
    body: bytes

    @property
    def server(self):
        return self.url if self.method == "CONNECT" else urlsplit(self.url).netloc

    @property
    def whole(self):
        return f"{self.url}\n{self.headers}".encode() + self.body


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, str(self.headers), body)
        self.server.requests.append(request)
        if self.command == "CONNECT" or request.server not in self.server.servers or self.server.drops(request):
            return
        with contextlib.closing(http.client.HTTPConnection(request.server)) as onward, contextlib.suppress(OSError):
            onward.request(self.command, urlsplit(self.path).path, body, dict(self.headers))
            reply = onward.getresponse()
            content = reply.read()
            self.send_response_only(reply.status)
            for header in reply.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content)

    do_CONNECT = do_HEAD = do_OPTIONS = do_POST = do_PUT = do_GET


class _Proxy(http.server.ThreadingHTTPServer):
    """`drops` says which requests get no answer, as when the network is down."""

    request_queue_size = 64

    def __init__(self, urls):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.servers = {urlsplit(url).netloc for url in urls}
        self.requests = []
        self.drops = lambda request: False

    @contextlib.contextmanager
    def holding(self, ending, then_drop=False):
        """Keeps requests whose addresses end so waiting, until the block is over."""
        over = threading.Event()
        self.drops = lambda request: request.url.endswith(ending) and over.wait() and then_drop
        try:
            yield
        finally:
            over.set()

    def sent_to(self, url):
        return [request for request in self.requests if request.server == urlsplit(url).netloc]


@contextlib.contextmanager
def recording_proxy(*urls):
    with _Proxy(urls) as proxy:
        thread = threading.Thread(target=proxy.serve_forever, args=(0.05,))
        thread.start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
            thread.join()
