"""What a standing site and its hub held after a job, statistics and an evaluation. Never regenerate the sample."""

import shutil
from pathlib import Path

import pytest

from hushfit.data.mapping.file import TableMapping
from hushfit.federated.evaluation.job import unpacked
from hushfit.federated.jobs.job_file import JobFile
from hushfit.federated.measuring.signed import verify_result
from hushfit.federated.protocol.checkpoint import Attendance, CoordinatorCheckpoint
from hushfit.federated.results.store import ResultStore
from hushfit.federated.site_runs import read_record
from hushfit.federated.standing.approvals import Approvals
from hushfit.federated.transport.deployment import SiteFolder
from hushfit.federated.transport.link_log import read_link

STORED = Path(__file__).parents[1] / "stored/federation-jobs-1"
RUN = "20270102-e1c5324ebc"


def test_an_approval_still_holds_its_job_file_and_mapping():
    (approval,), faults = Approvals(STORED / "north").read()
    assert not faults
    assert approval.job_file == JobFile.read(STORED / "job.toml")
    assert (approval.policy.epsilon, approval.job_file.target, approval.unit) == (1, "readmitted", "patient_id")
    mapping = TableMapping.of(STORED / "mapping.toml")
    assert TableMapping.from_text(approval.mapping) == mapping
    assert mapping.columns["unit_ward"].source == "ward"


def test_a_sites_record_is_settled_and_its_job_keeps_its_digest():
    record = read_record(next(STORED.glob(f"home/federation/{RUN}-*.cbor")))
    assert (record.format, record.run, record.state, record.participation.name) == (2, RUN, "settled", "north")
    assert record.tab.terms.job.digest.hex().startswith("0d0600cc7bce6426")


def test_a_site_keeps_its_revocations_and_the_state_of_its_link(tmp_path):
    folder = shutil.copytree(STORED / "north", tmp_path / "north")
    (folder / "site-keys.json").chmod(0o600)
    assert SiteFolder.open(folder).revoked_sites() == {"west"}
    assert read_link(folder).since == "2027-01-02T12:44:13Z"


def test_the_hub_knows_who_missed_a_result_or_a_sum():
    given_up, released = ResultStore(STORED / "hub").awaited()
    assert (given_up.given_up, len(given_up.sites)) == (True, 3)
    assert (released.run, released.given_up, released.sites) == (RUN, False, ("west",))
    attendance = CoordinatorCheckpoint(STORED / "unfinished-run", starts=False).read("attendance", Attendance)
    assert (attendance.sums, attendance.missed) == (2, {2: 1})


@pytest.mark.parametrize(("name", "kind", "epsilon"), [("stats", "stats", 0.2), ("evaluation", "evaluate", 0.5)])
def test_a_signed_result_verifies(name, kind, epsilon):
    facts, _ = verify_result(STORED / name / "release", [])
    assert (facts.kind, facts.charged_epsilon) == (kind, pytest.approx(epsilon))


def test_the_model_that_was_evaluated_opens():
    model = unpacked((STORED / "evaluation/release/model.cbor").read_bytes())
    assert [column.name for column in model.schema.features] == ["age", "unit_ward"]
