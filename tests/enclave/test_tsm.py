import errno
import shutil
import struct
from pathlib import Path
from uuid import UUID

import pytest

from hushfit.enclave.attestation.tsm import TsmAttester
from hushfit.errors import HushfitError, InputError

DATA = bytes(range(64))
VCEK, ARK = "63da758d-e664-4564-adc5-f4b93be8accd", "c0b406a4-a803-4952-9743-3fb6014cd0ae"
PLATFORM_INFO = "ecae0c0f-9502-43b1-afa2-0ae2e0d565b6"


def fake_configfs(folder, provider="sev_guest", auxblob=b"", floor=0, raced=False, failing=None):
    """A real folder whose paths act as the kernel's ABI describes."""

    class Configfs(type(Path())):
        def mkdir(self):
            super().mkdir()
            attributes = {"provider": f"{provider}\n".encode(), "generation": b"0\n", "inblob": b""}
            if provider == "sev_guest":
                attributes |= {"privlevel": b"unset", "privlevel_floor": b"%d\n" % floor, "auxblob": auxblob}
            for name, value in attributes.items():
                Path(self, name).write_bytes(value)

        def rmdir(self):
            shutil.rmtree(Path(self))

        def write_bytes(self, data):
            if not self.exists():
                raise OSError(errno.EACCES, "Permission denied")
            super().write_bytes(data)
            generation = Path(self.parent, "generation")
            generation.write_text(f"{int(generation.read_text()) + 1}\n")

        def read_bytes(self):
            if self.name == failing:
                raise OSError(errno.EIO, "Input/output error")
            if self.name != "outblob":
                return super().read_bytes()
            if raced:
                self.with_name("inblob").write_bytes(bytes(64))
            return b"|".join(Path(path).read_bytes() for path in sorted(self.parent.glob("*")) if is_input(path))

    return Configfs(folder)


def is_input(path):
    return path.name in ("inblob", "privlevel")


def table(entries):
    rows, blobs = b"", b""
    for guid, blob in entries.items():
        rows += UUID(guid).bytes + struct.pack("<II", 24 * (len(entries) + 1) + len(blobs), len(blob))
        blobs += blob
    return rows + bytes(24) + blobs


def test_amd_evidence_is_asked_for_at_vmpl_0_and_carries_the_hosts_certificates(tmp_path):
    auxblob = table({VCEK: b"vcek" * 20, PLATFORM_INFO: b"no certificate", ARK: b"ark"})
    evidence = TsmAttester(root=fake_configfs(tmp_path, auxblob=auxblob)).attest(DATA)
    assert (evidence.kind, evidence.document, evidence.chain) == ("sev-snp", DATA + b"|0", (b"vcek" * 20, b"ark"))
    assert not list(tmp_path.iterdir())


def test_a_host_may_supply_no_certificates(tmp_path):
    assert TsmAttester(root=fake_configfs(tmp_path)).attest(DATA).chain == ()


def test_a_given_chain_replaces_the_hosts(tmp_path):
    root = fake_configfs(tmp_path, auxblob=table({VCEK: b"stale"}))
    assert TsmAttester([b"mine"], root=root).attest(DATA).chain == (b"mine",)


def test_intel_evidence_carries_the_collateral(tmp_path):
    evidence = TsmAttester(collateral=b"{}", root=fake_configfs(tmp_path, "tdx_guest")).attest(DATA)
    assert (evidence.kind, evidence.document, evidence.collateral) == ("tdx", DATA, b"{}")


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        ({"raced": True}, "Another process"),
        ({"provider": "arm_cca_guest"}, "arm_cca_guest"),
        ({"floor": 2}, "VMPL 0"),
        ({"failing": "outblob"}, "Input/output error"),
        ({"auxblob": table({VCEK: b"vcek"})[:-1]}, "malformed"),
    ],
)
def test_a_failed_request_names_its_cause_and_leaves_nothing_behind(tmp_path, kernel, cause):
    with pytest.raises(HushfitError, match=cause):
        TsmAttester(root=fake_configfs(tmp_path, **kernel)).attest(DATA)
    assert not list(tmp_path.iterdir())


def test_an_ordinary_machine_is_pointed_to_the_simulator(tmp_path):
    with pytest.raises(InputError, match="simulator"):
        TsmAttester(root=tmp_path / "absent")
    with pytest.raises(InputError, match="simulator"):
        TsmAttester(root=tmp_path).attest(DATA)


def test_report_data_is_never_cut_to_fit(tmp_path):
    with pytest.raises(InputError, match="not 65"):
        TsmAttester(root=fake_configfs(tmp_path)).attest(bytes(65))
