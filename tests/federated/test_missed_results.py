"""A site that is down at the end of a run gets its result when it returns, and then blocks nothing."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from hushfit import federate
from hushfit.errors import InputError, PeerError, VerificationError
from hushfit.federated.protocol.messages import Farewell, SiteRequest
from hushfit.federated.protocol.roster import RosterSite
from hushfit.federated.results import store
from hushfit.federated.results.checks import checked_result
from hushfit.federated.results.store import ResultStore, missed_result
from hushfit.federated.session import Session
from hushfit.federated.site_runs import SiteRuns
from hushfit.runs.folder import Destination
from hushfit.system.wire import decode

from support.brief_training import few_steps
from support.clinic import release_bytes
from support.federations import Federation
from support.hubs import running_hub
from support.standing_sites import Crash, Standing, patients, without_waits, write_job
from support.table_sites import at_home, charges

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def _missed(tmp_path_factory):
    """A run whose farewell the first site never heard, and a copy of all its folders."""
    with without_waits(), few_steps(2):
        sites = Standing(tmp_path_factory.mktemp("missed") / "now").start_all()
        handle = sites._handlers[0]

        def deaf(request):
            is_last = any(isinstance(part, Farewell) for part in decode(request, SiteRequest).parts)
            return b"" if is_last else handle(request)

        sites._handlers[0] = deaf
        sites.trained = sites.run()
    shutil.copytree(sites.path, sites.path.with_name("then"))
    return sites


@pytest.fixture
def sites(_missed):
    shutil.rmtree(_missed.path)
    shutil.copytree(_missed.path.with_name("then"), _missed.path)
    with without_waits():
        yield _missed


def rejoin(sites, data=None, is_hub_up=True, **options):
    """`join` at the first site, over a hub that has no coordinator. It gives None if the join would wait."""

    def serve(folder, handle, done, note, when_idle, *_):
        assert is_hub_up
        when_idle(sites.ask_of(0))
        if not done():
            raise Crash

    with sites.home(0), pytest.MonkeyPatch.context() as patch, contextlib.suppress(Crash):
        patch.setattr("hushfit.federated.transport.flower.serve", serve)
        return federate.join(sites.folders[0].path, data or sites.data[0], job=sites.job, **options)


def is_the_release(sites, folder):
    return release_bytes(folder / "release") == release_bytes(sites.trained.path / "release")


def replace_kept(sites, release):
    with sites.home(0):
        (record,) = SiteRuns(sites.folders[0].identity).unsettled()
    (sites.hub.path / "results" / f"{record.run}.cbor").unlink()
    if release is not None:
        ResultStore(sites.hub.path).keep(record.tab.terms, sites.hub.roster, release)
    return record


def files_of(sites):
    return {file.name: file.read_bytes() for file in (sites.trained.path / "release").iterdir()}


@pytest.mark.parametrize("has_changed", [False, True])
def test_a_join_collects_its_model_and_the_next_is_for_a_new_run(sites, has_changed):
    if has_changed:
        patients(0)[1:].write_csv(sites.data[0])
    assert is_the_release(sites, rejoin(sites, out=sites.path / "copy"))
    assert rejoin(sites, out=sites.path / "next") is None
    assert sites.charges()[0] == [sites.trained.label.run]


def test_other_data_cannot_join_a_run_that_has_not_ended(sites):
    replace_kept(sites, None)
    patients(0)[1:].write_csv(sites.data[0])
    with pytest.raises(InputError, match="other data"):
        rejoin(sites)


@pytest.mark.parametrize("has_changed", [False, True])
def test_a_service_collects_its_model(sites, has_changed):
    if has_changed:
        patients(0)[1:].write_csv(sites.data[0])
    sites.start(0)
    sites.idle(0)
    assert is_the_release(sites, sites.results(0) / sites.trained.label.run)
    with sites.home(0):
        assert SiteRuns(sites.folders[0].identity).unsettled() == []


@pytest.mark.parametrize(("fate", "error"), [("abandoned", PeerError), ("changed", VerificationError)])
def test_an_abandoned_run_or_a_changed_release_ends_the_wait_with_no_model(sites, fate, error):
    replace_kept(sites, {} if fate == "abandoned" else files_of(sites) | {"model.safetensors": b"other"})
    with pytest.raises(error):
        rejoin(sites, out=sites.path / "copy")
    assert not (sites.path / "copy").exists() and rejoin(sites) is None


@pytest.mark.parametrize("killed_in", [(Destination, "publish_files"), (SiteRuns, "settle")], ids=["before", "after"])
@pytest.mark.parametrize("is_standing", [False, True])
def test_a_kill_around_the_writing_loses_nothing_even_if_the_hub_is_gone(sites, monkeypatch, killed_in, is_standing):
    def kill(*_, **__):
        raise Crash

    run = sites.trained.label.run
    with monkeypatch.context() as patch:
        patch.setattr(*killed_in, kill)
        if is_standing:
            sites.start(0)
            with pytest.raises(Crash):
                sites.tell(0, run, Farewell(release=files_of(sites)))
        else:
            assert rejoin(sites, out=sites.path / "copy") is None
    if is_standing:
        sites.start(0)
        assert is_the_release(sites, sites.results(0) / run)
    else:
        with pytest.raises(InputError, match="hasn't been written"):
            rejoin(sites)
        assert is_the_release(sites, rejoin(sites, out=sites.path / "copy", is_hub_up=False))
    assert rejoin(sites) is None


@pytest.mark.parametrize("change", [{"full_noise": True}, {"members": b"others"}, {"key_holder": "site-1"}])
def test_a_label_must_say_truly_who_took_part(sites, change):
    record = replace_kept(sites, None)
    assert checked_result(record, files_of(sites) | {"../extra": b""}).files == files_of(sites)
    with pytest.raises(VerificationError, match="isn't that of the terms"):
        checked_result(record.changed(participation=record.participation.model_copy(update=change)), files_of(sites))


def test_a_table_s_label_may_not_say_that_every_site_added_the_full_noise(sites, monkeypatch):
    record = replace_kept(sites, None)
    assert checked_result(record, files_of(sites)).label.federation.noise_shared_among == 1
    monkeypatch.setattr(type(record.tab.terms.protection), "honest", 2)
    with pytest.raises(VerificationError, match="isn't that of the terms"):
        checked_result(record, files_of(sites))


def test_the_hub_keeps_a_bounded_number_of_results_for_their_own_sites(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MOST_KEPT", 3)
    monkeypatch.setattr(store, "_MOST_BYTES", 10_000)
    federation, kept = Federation(3), ResultStore(tmp_path)
    runs = [f"20300101-{number:010x}" for number in range(5)]

    def keep(run, release):
        terms = federation.terms.model_copy(update={"run": run, "nonces": {0: b"", 2: b""}})
        kept.keep(terms, federation.roster, release)
        os.utime(tmp_path / "results" / f"{run}.cbor", (0, 1 + runs.index(run)))

    def held_for(name):
        site = RosterSite(name=name, signing_key="0" * 64)
        found = (missed_result(lambda _, request: kept.answer(site, request), [run]) for run in runs)
        return {result.run: result.release for result in found if result}

    for run in runs[:4]:
        keep(run, {"a": b"x"})
    keep(runs[3], {})
    assert held_for("site 2") == {run: {"a": b"x"} for run in runs[1:4]} and held_for("site 1") == {}
    keep(runs[4], {"a": bytes(20_000)})
    assert [*held_for("site 0")] == runs[4:]


# The padding of a site's timing has tests of its own.
HURRIED = """
import contextlib
from hushfit.cli.main import main
from hushfit.federated import serving
from hushfit.federated.evaluation import own_quality
serving.Pacer, own_quality.QUIET_SECONDS = lambda: contextlib.nullcontext, 0.5
main()
"""


class Service:
    """`hushfit federate serve`, as a process with a home of its own."""

    def __init__(self, site, home, log):
        self.log = log
        command = [sys.executable, "-c", HURRIED, "federate", "serve", site]
        with log.open("a") as file:
            self.process = subprocess.Popen(command, env=os.environ | {"HUSHFIT_HOME": str(home)}, stderr=file)


def wait_for(condition):
    due = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < due
        time.sleep(0.05)


@few_steps(2)
def test_real_services_outlast_a_kill_and_the_hub_and_take_a_second_job(tmp_path, monkeypatch):
    job, finish, services = write_job(tmp_path / "job.toml"), Session.finish, {}

    def start(site):
        services[site] = Service(hub.sites[site].path, tmp_path / f"home-{site}", tmp_path / f"{site}.log")

    def kill_and_finish(session, release):
        services[1].process.kill()
        services[1].process.wait()
        finish(session, release)

    def kept(site, run):
        return hub.sites[site].path / "results" / run.label.run

    with running_hub(tmp_path / "federation", 2) as hub:
        try:
            for site in (0, 1):
                start(site)
                patients(site).write_csv(tmp_path / f"{site}.csv")
                wait_for(lambda site=site: "No job is approved" in services[site].log.read_text())
                with at_home(tmp_path / f"home-{site}"):
                    federate.approve(hub.sites[site].path, tmp_path / f"{site}.csv", job=job)
            with monkeypatch.context() as patch:
                patch.setattr(Session, "finish", kill_and_finish)
                first = federate.train(hub.folder.path, job=job, out=tmp_path / "first")
            assert not kept(1, first).exists()
            hub.stop(kill=True)
            hub.start()
            start(1)
            wait_for(kept(1, first).exists)
            second = federate.train(hub.folder.path, job=job, out=tmp_path / "second")
            wait_for(lambda: kept(0, second).exists() and kept(1, second).exists())
            for service in services.values():
                service.process.send_signal(signal.SIGTERM)
            assert [service.process.wait(120) for service in services.values()] == [0, 0]
        finally:
            for service in services.values():
                service.process.kill()

    for site in (0, 1):
        for run in (first, second):
            assert release_bytes(kept(site, run) / "release") == release_bytes(run.path / "release")
        with at_home(tmp_path / f"home-{site}"):
            assert charges() == [first.label.run, second.label.run]
        lines = services[site].log.read_text().splitlines()
        assert "Stopped" in lines[-1] and all(line[:4].isdigit() and line[19:21] == "Z " for line in lines)
    print(services[1].log.read_text())
