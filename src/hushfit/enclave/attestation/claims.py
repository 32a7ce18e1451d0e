"""Evidence, what it is expected to show, and what it did show."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal, Protocol

from pydantic import Field

from hushfit.io.wire import Message

Kind = Literal["nitro", "sev-snp", "tdx", "sgx", "simulated"]
Blob = Annotated[bytes, Field(max_length=1 << 20)]


class Evidence(Message):
    """`chain` holds certificates and `revocations` CRLs, each as PEM or DER. `collateral` is Intel's, as JSON."""

    kind: Kind
    document: Blob
    chain: Annotated[tuple[Blob, ...], Field(max_length=8)] = ()
    revocations: Annotated[tuple[Blob, ...], Field(max_length=8)] = ()
    collateral: Blob | None = None


@dataclass(frozen=True, kw_only=True)
class Expected:
    """The verifier's own demands. `at` is a Unix time, and None means now.

    `report_data` is the field that the code inside fills: Nitro's user data, and the others' 64 bytes, which a shorter
    value matches if zeros follow it. `nonce` and `public_key` are Nitro's own fields. `registers` are further
    measurements by name, such as "pcr1" or "rtmr2". `least_patch` has the lowest level of each named component.
    """

    kind: Kind
    measurement: bytes
    at: float | None = None
    report_data: bytes | None = None
    nonce: bytes | None = None
    public_key: bytes | None = None
    registers: Mapping[str, bytes] = field(default_factory=dict)
    least_patch: Mapping[str, int] = field(default_factory=dict)
    allow_status: Collection[str] = ()
    allow_debug: bool = False


@dataclass(frozen=True, kw_only=True)
class Attested:
    """What a vendor's root vouches for. `status` is "UpToDate", a degraded one, or None where the vendor gives none."""

    kind: Kind
    measurement: bytes
    debug: bool
    report_data: bytes | None
    nonce: bytes | None = None
    public_key: bytes | None = None
    registers: Mapping[str, bytes] = field(default_factory=dict)
    patch: Mapping[str, int] = field(default_factory=dict)
    status: str | None = None
    advisories: tuple[str, ...] = ()
    revocation_checked: bool = False
    root: str = ""

    def cautions(self, expected: Expected) -> list[str]:
        unchecked_patch = self.status is None and self.patch and not expected.least_patch
        cautions = {
            "This evidence is simulated, and gives no protection.": self.kind == "simulated",
            "The enclave is in debug mode: its host can read its memory.": self.debug,
            "The platform's patch status is degraded.": self.status not in (None, "UpToDate"),
            "No nonce was checked, so this evidence may be a replay.": not (expected.nonce or expected.report_data),
            "No revocation list was checked.": not self.revocation_checked,
            "No patch level was checked. Give the lowest that you accept with --least-patch.": unchecked_patch,
            "MRTD covers only the initial image, usually firmware. Check the RTMRs with --register.": (
                self.kind == "tdx" and not expected.registers
            ),
        }
        return [caution for caution, applies in cautions.items() if applies]


class Attester(Protocol):
    def attest(self, report_data: bytes) -> Evidence:
        """Fresh evidence that this machine's code chose these 64 bytes."""
