import contextlib
import json
import os
import pickle
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
import time

import pytest

import hushfit
from hushfit import InputError, PolicyError, VerificationError
from hushfit.io.table import read_table
from hushfit.ledger import ChargeRequest, Ledger, fingerprint
from hushfit.system.signing import own_key

from support.clinic import clinic, train
from support.command_line import run_command
from support.servers import ROW, STORED_RUN, served

TABLE = clinic()[0]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("revoked")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HUSHFIT_HOME", str(folder / "home"))
        train(TABLE, target="readmitted", budget="clinic", out=folder / "runs/a")
    return folder


@pytest.fixture
def run(original, home, tmp_path):
    shutil.copytree(original / "home", home)
    return hushfit.load(shutil.copytree(original / "runs", tmp_path / "runs") / "a")


def revocations(budget):
    with Ledger.open() as ledger:
        ledger.verify(budget)
        return [entry.details["reason"] for entry in ledger.history(budget) if entry.action == "revoke"]


def test_a_revoked_run_is_refused_but_can_be_examined(run, tmp_path):
    later = train(TABLE, target="readmitted", schema=run.path / "release/schema.json", out=tmp_path / "runs/b")
    copy = shutil.copytree(run.path / "release", tmp_path / "copy")
    TABLE.write_csv(data := tmp_path / "data.csv")
    assert hushfit.verify_run(copy).revocation_checked
    hushfit.record_recipient(run.path, "North <Clinic>")
    with Ledger.open() as ledger:
        spent = ledger.status("clinic").spent_epsilon

    done = json.loads(run_command("revoke", run.path, "--reason", "Wrong labels", "--json")[1])
    assert (done["recipients"], done["built_on_it"]) == (["North <Clinic>"], [later.label.run])
    for refused, status in ((run_command("predict", copy, data), 3), (run_command("verify", copy), 4)):
        assert (refused[0], refused[1]) == (status, "")
        assert f"revoked on {done['day']}: 'Wrong labels'" in refused[2]
    with pytest.raises(PolicyError, match="Wrong labels"):
        hushfit.load(copy)
    assert hushfit.load(later.path).label.run == later.label.run
    with Ledger.open() as ledger:
        assert ledger.status("clinic").spent_epsilon == spent

    hushfit.audit_run(run.path, data, references=2, canaries=1000)
    assert (run.path / "internal/audit.json").exists()
    for lang, word in (("en", "revoked on"), ("zh", "撤回")):
        assessment = hushfit.report(run.path, lang=lang)
        assert [item.key for item in assessment.items if item.state == "failed"] == ["recipients"]
        assert word in assessment.to_html() and "North &lt;Clinic&gt;" in assessment.to_html()


def test_an_id_reaches_every_payer_and_repeating_adds_nothing(run, tmp_path):
    others, joint = clinic(seed=1)[0], "joint"
    with Ledger.open() as ledger:
        for table, budget, name in ((others, "annex", "alone"), (TABLE.vstack(others), None, joint)):
            request = ChargeRequest(1, None, "row", budget, fingerprint(read_table(table), None), "train", name)
            ledger.charge(request, ledger.quote(request).allowance)
    assert hushfit.revoke(joint, "First").budgets == ("clinic", "annex")
    again = hushfit.revoke(joint, "Second")
    assert again.already and again.reason == "First"
    assert revocations("clinic") == revocations("annex") == ["First"]
    for name, reason in (("20200101-0000000000", "Why"), (run.path, " "), (run.path, "a\x1b[2J")):
        with pytest.raises(InputError):
            hushfit.revoke(name, reason)
    assert hushfit.verify_run(run.path).revocation_checked
    hushfit.revoke(run.path / "release", "Now")
    with pytest.raises(VerificationError, match="Now"):
        hushfit.verify_run(run.path)


def test_only_a_spender_revokes_a_teams_run(run, home, tmp_path, monkeypatch):
    with monkeypatch.context() as colleague:
        colleague.setenv("HUSHFIT_HOME", str(tmp_path / "approver"))
        approver = own_key()
    with Ledger.open() as ledger:
        ledger.governance.add_member("clinic", approver, "dpo", "approver")
    with monkeypatch.context() as colleague, pytest.raises(PolicyError, match="may revoke"):
        colleague.setenv("HUSHFIT_HOME", str(tmp_path / "approver"))
        colleague.setenv("HUSHFIT_LEDGER", f"sqlite:///{home}/ledger.db")
        hushfit.revoke(run.path, "Not mine")
    hushfit.revoke(run.path, "Mine")
    assert revocations("clinic") == ["Mine"]


def test_a_running_server_stops_predicting(run, monkeypatch):
    monkeypatch.setattr("hushfit.serving.revocation.SECONDS_BETWEEN_LOOKS", 0.05)
    with served(run=run.path, detail="exact", encrypted=True) as client:
        assert client.post("/v1/predict", json={"row": ROW}).status_code == 200
        assert client.get("/health").json() == {"status": "ok"}
        hushfit.revoke(run.path, "Drifted")
        deadline = time.monotonic() + 30
        while (answer := client.post("/v1/predict", json={"row": ROW})).is_success and time.monotonic() < deadline:
            time.sleep(0.05)
        assert answer.status_code == 410 and "Drifted" in answer.json()["error"]["message"]
        assert ((health := client.get("/health")).status_code, health.json()) == (503, {"status": "revoked"})
        assert client.post("/v1/encrypted/predict", content=b"").status_code == 410
        assert client.post("/v1/predict", headers={"Authorization": "Bearer no"}).status_code == 401
    with pytest.raises(PolicyError, match="Drifted"), served(run=run.path):
        pass


def test_checking_makes_no_home_and_loads_nothing_heavy(run, tmp_path):
    script = (
        "import sys, hushfit; hushfit.load(sys.argv[1]); "
        "print(*{'torch', 'dp_accounting', 'alembic', 'sqlalchemy'} & set(sys.modules))"
    )
    for home, loaded in ((tmp_path / "none", ""), (os.environ["HUSHFIT_HOME"], "sqlalchemy")):
        environment = os.environ | {"HUSHFIT_HOME": str(home)}
        done = subprocess.run([sys.executable, "-c", script, run.path], env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stdout.strip(), done.stderr) == (0, loaded, "")
    assert not (tmp_path / "none").exists()


def test_a_read_only_ledger_of_another_revision_is_honoured_and_left_alone(run, home):
    hushfit.revoke(run.path, "Old")
    connection = sqlite3.connect(file := home / "ledger.db", isolation_level=None)
    connection.execute("UPDATE hushfit_revision SET version_num = '0003'")
    connection.close()
    file.chmod(0o400)
    before = file.read_bytes()
    with pytest.raises(PolicyError, match="Old"):
        hushfit.load(run.path)
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    "address", ["sqlite:///{folder}/gone/l.db", "postgresql://me:hunter2@127.0.0.1:{port}/db", "?"]
)
def test_verify_says_that_a_ledger_is_out_of_reach(address, tmp_path, monkeypatch, capsys):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("HUSHFIT_LEDGER", address.format(folder=tmp_path, port=silent.getsockname()[1]))
        assert not hushfit.verify_run(STORED_RUN).revocation_checked
    said = capsys.readouterr().err
    assert "Couldn't check" in said and "hunter2" not in said and not any(tmp_path.iterdir())


def test_no_model_is_used_while_its_ledger_is_unreadable(run, home):
    hushfit.revoke(run.path, "Wrong labels")
    for spoil in (lambda file: file.write_bytes(b"not a database" * 100), os.remove):
        spoil(home / "ledger.db")
        with pytest.raises(InputError, match="may have been revoked"):
            hushfit.load(run.path)


def test_a_model_waits_for_a_ledger_that_another_job_is_writing(run, home, monkeypatch):
    monkeypatch.setattr("hushfit.ledger.database._GLANCE_SECONDS", 0)
    with contextlib.closing(sqlite3.connect(home / "ledger.db", check_same_thread=False)) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        assert not hushfit.verify_run(run.path).revocation_checked
        finishing = threading.Timer(0.3, writer.rollback)
        finishing.start()
        try:
            hushfit.load(run.path)
        finally:
            finishing.join()


def test_a_server_pauses_while_its_ledger_is_unreadable(run, home, monkeypatch):
    monkeypatch.setattr("hushfit.serving.revocation.SECONDS_BETWEEN_LOOKS", 0.02)
    monkeypatch.setattr("hushfit.serving.revocation.SECONDS_UNCHECKED", 0.05)
    ledger, away = home / "ledger.db", home / "away"
    with served(run=run.path) as client:
        for source, destination, status in ((ledger, away, 503), (away, ledger, 200)):
            source.rename(destination)
            deadline = time.monotonic() + 30
            while client.get("/health").status_code != status and time.monotonic() < deadline:
                time.sleep(0.02)
            assert client.post("/v1/predict", json={"row": ROW}).status_code == status


def test_a_ledger_that_is_yet_to_be_made_is_as_none(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HUSHFIT_LEDGER", f"sqlite:///{tmp_path}/new.db")
    assert not hushfit.verify_run(STORED_RUN).revocation_checked
    with pytest.raises(InputError, match="no ledger here"):
        hushfit.revoke(STORED_RUN, "Old")
    assert not capsys.readouterr().err and not any(tmp_path.iterdir())


def test_a_pickle_of_a_revoked_run_does_not_open(run):
    kept = pickle.dumps(run)
    assert pickle.loads(kept).label == run.label
    hushfit.revoke(run.path, "Wrong labels")
    with pytest.raises(PolicyError, match="Wrong labels"):
        pickle.loads(kept)
