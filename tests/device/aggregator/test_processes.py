"""Real aggregator processes, with the collector and devices over HTTP."""

import concurrent.futures
import dataclasses
import time

import httpx
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from hushfit.device import calls, messages
from hushfit.device.calls import Answer, Close, Collect, Done, Link, Waiting
from hushfit.device.collector import HttpCollector
from hushfit.device.messages import Refusal
from hushfit.device.receipts import check_receipts
from hushfit.device.task import Round
from hushfit.errors import InputError, PeerError, ProtocolError, VerificationError
from hushfit.net.certificates import Authority
from hushfit.privacy.gdp import mu_for
from hushfit.system.signing import private_key

from support import watched_aggregator
from support.aggregators import Site, operator_home, pinned_task
from support.reports import some_integers, uploads
from support.table_sites import at_home, charges
from support.unruly_crowd import enrolled_phones, run_round, send, watched_site, without_noise

ROUNDS = tuple(Round(str(number), "everybody", mu_for(1, 1e-6) ** 2 / 20) for number in range(20))
ROWS = some_integers(3, 5)


@pytest.fixture(scope="module")
def _running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with at_home(folder / "maker"):
        site = watched_site(folder, rounds=ROUNDS)
    with site:
        yield site, iter(range(len(ROUNDS)))


@pytest.fixture
def site(_running):
    with at_home(_running[0].folder / "maker"):
        yield _running[0]


@pytest.fixture
def number(_running):
    return next(_running[1])


def upload_three(site, collector, number):
    phones = enrolled_phones(site, 3)
    for letters in uploads(phones, collector.open(number, b"q", 5), ROWS):
        assert [send(site.task, role, letters[role]) for role in (1, 0)] == [None, None]


def request(site, method, resource, role=0, **options):
    url = messages.url(site.task.aggregators[role].url, site.task.digest, resource)
    return httpx.request(method, url, trust_env=False, **options)


@pytest.mark.parametrize("killed", [0, 1])
def test_an_unruly_crowd_gives_the_exact_sum_through_a_kill(site, number, killed):
    phones = enrolled_phones(site, 200)
    done = run_round(site, number, phones, 8, killed, at_once=20)
    assert done.total.tolist() == done.expected_total.tolist()
    assert (done.count, done.draws) == (done.expected_count, 2)
    with operator_home(site.folder, killed):
        assert len(charges()) == 1
    logs = site.log(0) + site.log(1)
    assert not any(phone.token.device.hex() in logs or phone.token.text in logs for phone in phones)
    assert "Traceback" not in logs


@pytest.mark.parametrize(
    ("role", "moment", "draws"),
    [(1, "before:keep_answer", 3), (1, "after:close", 2), (0, "after:keep_answer", 3), (0, "after:record_release", 2)],
)
def test_a_kill_in_the_middle_of_closing_shows_one_draw(site, number, role, moment, draws):
    """A draw that never reached the disk was never shown, and is made again."""
    usual = site.programs[role]
    site.programs[role] = watched_aggregator.program(usual[1], moment)
    site.restart(role)
    site.programs[role] = usual
    with site.collector(uploads=3) as collector, concurrent.futures.ThreadPoolExecutor(1) as thread:
        upload_three(site, collector, number)
        waiting = thread.submit(collector.collect, number, b"q", 5)
        assert site.processes[role].wait(60) == 9
        site.restart(role)
        result = waiting.result()
    total, count, drawn = without_noise(site, number, result)
    assert (total.tolist(), count, drawn) == (ROWS.sum(axis=0).tolist(), 3, draws)
    with site.collector() as again:
        assert again.collect(number, b"q", 5).total.tolist() == result.total.tolist()


def test_the_leader_closes_by_time_without_the_trainer(site, number):
    with site.collector(seconds=3600) as collector:
        collector.open(number, b"q", 5)
    assert request(site, "GET", messages.ROUND).content.endswith(b"q")
    with site.collector(seconds=0.5) as collector:
        collector.open(number, b"q", 5)
        deadline = time.monotonic() + 60
        while f"Round {number + 1} is closed" not in site.log(0):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        assert request(site, "GET", messages.ROUND).status_code == 204
        assert without_noise(site, number, collector.collect(number, b"q", 5))[1] == 0
        with pytest.raises(ProtocolError, match="asked only once"):
            collector.collect(number, b"another", 5)


def test_the_trainer_sees_only_tenths_and_gets_receipts(site, number):
    with site.collector(uploads=20) as collector:
        upload_three(site, collector, number)
    link = Link(site.task, 0, calls.TRAINER, private_key(), None)
    assert link.call(Collect(round=number), Answer | Waiting).model_dump() in [
        {"kind": "waiting", "tenths": tenths, "seconds_left": None, "trouble": None} for tenths in (0, 1)
    ]
    link.close()
    with site.collector(uploads=3) as collector:
        collector.collect(number, b"q", 5)
    leaders, helpers = collector.receipts
    assert check_receipts(site.task, [leaders, helpers]) == [number]
    for forged in ([leaders], [helpers, leaders], [leaders, helpers | {"answer": "0"}], [leaders, helpers] * 2):
        with pytest.raises(VerificationError):
            check_receipts(site.task, forged)
    with pytest.raises(VerificationError):
        check_receipts(dataclasses.replace(site.task, epsilon=2), [leaders, helpers])


def test_callers_and_aggregators_must_hold_the_pinned_keys(site):
    stranger, closing = Ed25519PrivateKey.generate(), Close(round=0, checksum=b"")
    with operator_home(site.folder, 0):
        leader = private_key()
    for role, caller, key, message in (
        (0, calls.TRAINER, stranger, Collect(round=0)),
        (1, calls.TRAINER, leader, Collect(round=0)),
        (1, calls.TRAINER, private_key(), closing),
        (1, calls.LEADER, private_key(), closing),
        (0, calls.LEADER, leader, closing),
    ):
        link = Link(site.task, role, caller, key, None)
        with pytest.raises(ProtocolError, match="not-allowed"):
            link.call(message, Done)
        link.close()
    link = Link(site.task, 0, calls.TRAINER, private_key(), None)
    link._peer = dataclasses.replace(link._peer, signing_key=site.task.trainer_key)
    with pytest.raises(ProtocolError, match="didn't prove"):
        link.call(Collect(round=19), Done)
    link.close()
    another = dataclasses.replace(site.task, id="1")
    with HttpCollector(another, uploads=1) as collector, pytest.raises(ProtocolError, match="another task"):
        collector.open(0, b"q", 5)


def test_any_origin_may_call_and_bodies_are_bounded(site):
    with site.collector() as collector:
        collector.publish(0, b"weights")
    replies = [
        request(site, "GET", messages.MODEL, role=1),
        request(site, "OPTIONS", messages.UPLOAD),
        request(site, "POST", messages.UPLOAD, content=b"\1"),
        request(site, "GET", messages.UPLOAD),
        request(site, "POST", messages.ENROL, content=bytes(2000)),
        request(site, "POST", messages.ENROL, content=iter([bytes(600)] * 3)),
    ]
    assert replies[0].content.endswith(b"weights")
    expected = [None, None, Refusal.MALFORMED, Refusal.MALFORMED, Refusal.TOO_LARGE, Refusal.TOO_LARGE]
    assert [Refusal.of(each.status_code, each.content) for each in replies] == expected
    for reply in replies:
        assert (reply.headers["access-control-allow-origin"], reply.headers["cache-control"]) == ("*", "no-store")


def test_a_round_over_tls(tmp_path):
    authority = Authority.create()
    (tmp_path / "ca.pem").write_text(authority.certificate)
    (tmp_path / "own.pem").write_text(authority.issue_server("127.0.0.1"))
    options = ("--tls-cert", tmp_path / "own.pem", "--tls-key", tmp_path / "own.pem", "--ca-cert", tmp_path / "ca.pem")
    with Site(tmp_path, pinned_task(tmp_path, scheme="https"), options=options) as site:
        with site.collector() as untrusting, pytest.raises(ProtocolError, match="isn't trusted"):
            untrusting.open(0, b"q", 5)
        with site.collector(seconds=0.01, ca_cert=tmp_path / "ca.pem") as collector:
            assert collector.collect(0, b"q", 5).total.any()


def test_the_collector_names_what_it_lacks(tmp_path):
    task = pinned_task(tmp_path)
    for rule in ({}, {"seconds": float("nan")}, {"uploads": 0}):
        with pytest.raises(InputError, match="round"):
            HttpCollector(task, **rule)
    with HttpCollector(task, uploads=1, patience=0) as collector, pytest.raises(PeerError, match="Nothing is lost"):
        collector.open(0, b"q", 5)
