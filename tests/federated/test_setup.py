"""Setting a federation up by invitation, through a real hub."""

import json
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from hushfit.errors import InputError, PeerError, VerificationError
from hushfit.federated.membership import enrolment, proposals
from hushfit.federated.membership.messages import Invitation
from hushfit.federated.membership.overview import overview_of
from hushfit.federated.transport.deployment import HubFolder, SiteFolder, create_site, create_trial

from support.command_line import run_command
from support.hubs import Hub
from support.ports import free_port

NAMES = ["North Hospital", "south", "east", "west", "南院"]


class Effort:
    """Counts the commands that people type, and what they carry between the coordinator and a site.

    The sites also compare the fingerprint with each other. That is the same both ways, and isn't counted.
    """

    def __init__(self):
        self.commands = self.transfers = 0
        self.processes = []

    def run(self, *words):
        self.commands += 1
        return run_command("federate", *words, check=True).out.strip()

    def start(self, *words):
        self.commands += 1
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-m", "hushfit", "federate", *words]
        self.processes.append(subprocess.Popen(command, encoding="utf-8", **pipes))
        return self.processes[-1]

    def carry(self, what, to=None):
        self.transfers += 1
        return what if to is None else shutil.copy(what, to)


@pytest.fixture
def effort():
    counted = Effort()
    yield counted
    for process in counted.processes:
        process.kill()
        process.communicate()


def wait_for(process, words):
    while words not in (line := process.stderr.readline()):
        assert line, f"It ended without saying {words!r}."


def assert_one_federation(path):
    hub = HubFolder.open(path / "hub")
    assert [site.name for site in hub.roster.sites] == NAMES
    for number, name in enumerate(NAMES):
        site = SiteFolder.open(path / name)
        assert (site.number, site.federation) == (number, hub.federation)
    return hub


def test_five_sites_by_files_take_twelve_commands_and_fifteen_transfers(tmp_path, effort):
    cards = [
        effort.carry(effort.run("init", tmp_path / name, "--site", name), tmp_path / f"{name}.json") for name in NAMES
    ]
    fingerprint = effort.run("init", tmp_path / "hub", "--hub", f"127.0.0.1:{free_port()}", "--card", *cards)
    for name in NAMES:
        file = effort.carry(tmp_path / "hub/federation.json", tmp_path / f"{name}.federation")
        effort.run("init", tmp_path / name, "--accept", file, "--fingerprint", effort.carry(fingerprint))
    wait_for(effort.start("hub", tmp_path / "hub"), "is listening")
    assert_one_federation(tmp_path)
    assert (effort.commands, effort.transfers) == (12, 15)


def test_five_sites_by_invitation_take_six_commands_and_five_transfers(tmp_path, effort):
    hub = effort.start("invite", tmp_path / "hub", *NAMES, "--hub", f"127.0.0.1:{free_port()}", "--start")
    files = [effort.carry(hub.stdout.readline().strip(), tmp_path / f"{name}.json") for name in NAMES]
    sites = [effort.start("enrol", tmp_path / name, file) for name, file in zip(NAMES, files, strict=True)]
    shown = [site.stdout.readline() for site in sites]
    assert not any((tmp_path / name / "federation.json").exists() for name in NAMES)
    for site, from_another in zip(sites, [*shown[1:], shown[0]], strict=True):
        said = site.communicate(from_another, timeout=120)[1]
        assert site.returncode == 0 and "not through the coordinator" in said and all(name in said for name in NAMES)

    assert assert_one_federation(tmp_path).history.fingerprint == shown[0].strip()
    assert (effort.commands, effort.transfers) == (6, 5)
    assert overview_of(tmp_path / "south").notices() == []  # The same hub now knows its members.
    at_hub = "".join(file.read_text() for file in (tmp_path / "hub").rglob("*") if file.is_file())
    keys = SiteFolder.open(tmp_path / "south").keys
    secrets = [keys.signing_secret, keys.node_secret, *(Invitation.read(Path(file)).secret for file in files)]
    assert not any(secret in at_hub for secret in secrets)
    made = [path for name in (*NAMES, "hub") for path in (tmp_path / name).rglob("*")]
    assert all(path.stat().st_mode & 0o077 == 0 for path in made)


class Crash(Exception):
    pass


def crash(_):
    raise Crash


def enrol_and_crash(folder, invitation):
    """Stops as soon as the site has to wait, by when the hub has its card."""
    with pytest.raises(Crash):
        enrolment.enrol(folder, invitation, lambda *_: crash(None), crash)


def test_invitations_are_used_once_and_enrolment_outlasts_crashes(tmp_path):
    path = tmp_path / "hub"
    files = proposals.invite(path, ["a", "b", "late", "never"], f"127.0.0.1:{free_port()}")
    sent = {name: Path(shutil.copy(file, tmp_path)) for name, file in files.items()}
    registry = json.loads((path / "registry.json").read_text())
    registry["invitees"][2]["expires"] = (datetime.now(UTC) - timedelta(seconds=1)).isoformat()
    (path / "registry.json").write_text(json.dumps(registry))
    hub = Hub(SimpleNamespace(path=path), [])

    def refused(folder, invitation, words):
        with pytest.raises(PeerError, match=words):
            enrolment.enrol(tmp_path / folder, invitation, None, crash)

    try:
        hub.start()
        enrol_and_crash(tmp_path / "a", sent["a"])
        refused("second", sent["a"], "has been used, with other keys")
        refused("late", sent["late"], "expired")
        assert "Its invitation expired" in overview_of(path).notices()[2]
        with pytest.raises(InputError, match="every invited site has enrolled"):
            HubFolder.open(path)

        # The coordinator repeats its command: only what has expired is made anew.
        again = proposals.invite(path, ["A", "b", "late"])
        assert again["a"] is None and again["b"].read_bytes() == sent["b"].read_bytes()
        refused("late", sent["late"], "doesn't know this invitation")
        enrol_and_crash(tmp_path / "late", again["late"])
        hub.stop(kill=True)
        hub.start()
        enrol_and_crash(tmp_path / "wrong-b", sent["b"])
        new = Path(shutil.copy(proposals.invite(path, ["b"], replace=True)["b"], tmp_path / "new.json"))
        refused("wrong-b", sent["b"], "doesn't know this invitation")
        proposals.remove(path, ["never"])
        refused("never", sent["never"], "doesn't know this invitation")

        # A site that sees a roster of its own, with the coordinator in a place, finds out from the others.
        with pytest.raises(VerificationError, match="another fingerprint"):
            enrolment.enrol(tmp_path / "b", new, lambda *_: "0" * 64, print)
        unconfirmed = run_command("federate", "enrol", tmp_path / "a", sent["a"])
        assert unconfirmed.status == 2 and "Nothing is confirmed" in unconfirmed.err
        assert not list(tmp_path.glob("[ab]/federation.json"))
        sent["a"].unlink()  # As the hub does with its own copy.
        for name, file in (("a", sent["a"]), ("b", new), ("b", new)):
            run_command("federate", "enrol", tmp_path / name, file, "--fingerprint", unconfirmed.out, check=True)
    finally:
        hub.stop()
    assert SiteFolder.open(tmp_path / "b").federation == HubFolder.open(path).federation
    assert [site.name for site in SiteFolder.open(tmp_path / "a").roster.sites] == ["a", "b", "late"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["a", "b"],
        ["alone", "--hub", "127.0.0.1:9092"],
        ["a", "A", "--hub", "127.0.0.1:9092"],
        ["a", "b\x1b", "--hub", "127.0.0.1:9092"],
        ["a", "b", "--hub", "0.0.0.0:9092"],
        ["a", "b", "--hub", "127.0.0.1:9092", "--days", "nan"],
        ["a", "b", "--hub", "127.0.0.1:9092", "--listen", "127.0.0.1"],
        ["a", "b", "--hub", "127.0.0.1:9092", "--start", "--listen", "no such place"],
    ],
)
def test_a_bad_invitation_writes_nothing(tmp_path, arguments):
    assert run_command("federate", "invite", tmp_path / "hub", *arguments).status == 2
    assert not any(tmp_path.iterdir())


def test_a_sites_name_never_chooses_where_its_invitation_goes(tmp_path):
    names = ["../up", "/up", "…", "St. Mary's"]
    files = proposals.invite(tmp_path / "hub", names, "127.0.0.1:9092")
    assert [file.name for file in files.values()] == ["up.json", "up-2.json", "site.json", "st-mary-s.json"]
    assert [Invitation.read(file).name for file in files.values()] == names


def test_a_folder_enrols_only_as_itself(tmp_path):
    invitation = proposals.invite(tmp_path / "hub", ["a", "b"], "127.0.0.1:9092")["a"]
    create_site(tmp_path / "c", "c")
    create_trial(tmp_path / "trial", ["a", "b"], "127.0.0.1:9092")
    for folder, words in (("c", "the folder of 'c'"), ("trial/a", "another federation"), ("hub", "isn't empty")):
        with pytest.raises(InputError, match=words):
            enrolment.enrol(tmp_path / folder, invitation, None, crash)
