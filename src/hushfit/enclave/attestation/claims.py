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


class Attester(Protocol):
    def attest(self, report_data: bytes) -> Evidence:
        """Fresh evidence that this machine's code chose these 64 bytes."""
