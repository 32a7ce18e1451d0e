import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from hushfit.io.certificates import Authority, client_context, server_context


@pytest.fixture
def meet(tmp_path):
    """Shakes hands, and returns the client's certificate as the server saw it."""

    def stored(name, identity):
        (tmp_path / name).write_text(identity)
        return tmp_path / name

    def meet(authority, server, client):
        serving = server_context(stored("server", server), authority.certificate)
        calling = client_context(authority.certificate, client and stored("client", client))
        near, far = socket.socketpair()
        with ThreadPoolExecutor(1) as pool, near, far:
            served = pool.submit(serving.wrap_socket, far, server_side=True)
            with calling.wrap_socket(near, server_hostname="party.test"), served.result() as accepted:
                return accepted.getpeercert()

    return meet


def test_both_parties_prove_who_they_are(meet):
    ours = Authority.create()
    seen = meet(ours, ours.issue_server("party.test"), ours.issue_client("guest"))
    assert seen["subject"] == ((("commonName", "guest"),),)


def test_any_other_identity_is_refused(meet):
    ours, theirs = Authority.create(), Authority.create()
    server, client = ours.issue_server("party.test"), ours.issue_client("party.test")
    for pair in (
        (theirs.issue_server("party.test"), client),
        (ours.issue_server("other.test"), client),
        (client, client),
        (server, theirs.issue_client("guest")),
        (server, server),
        (server, None),
    ):
        with pytest.raises(ssl.SSLError):
            meet(ours, *pair)
