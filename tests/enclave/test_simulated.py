import pytest

from hushfit.enclave.attestation import verify
from hushfit.enclave.attestation.claims import Evidence, Expected
from hushfit.enclave.attestation.simulated import MEASUREMENT, SimulatedAttester, read
from hushfit.errors import InputError, VerificationError

DATA = bytes(range(64))
EVIDENCE = SimulatedAttester().attest(DATA)


def test_evidence_says_what_was_attested_and_that_it_protects_nothing():
    attested = verify(EVIDENCE, Expected(kind="simulated", measurement=MEASUREMENT, report_data=DATA))
    assert (attested.kind, attested.debug) == ("simulated", False)
    assert "no protection" in attested.root
    other = read(SimulatedAttester(b"m" * 48, debug=True).attest(DATA), 0)
    assert (other.measurement, other.debug) == (b"m" * 48, True)


def test_every_flipped_or_missing_byte_is_refused():
    document = EVIDENCE.document
    for at in range(len(document)):
        for altered in (document[:at], document[:at] + bytes([document[at] ^ 1]) + document[at + 1 :]):
            with pytest.raises(VerificationError):
                read(Evidence(kind="simulated", document=altered), 0)


@pytest.mark.parametrize("kind", ["nitro", "sev-snp", "tdx", "sgx"])
def test_no_real_kind_accepts_it_even_relabelled(kind):
    for evidence in (EVIDENCE, Evidence(kind=kind, document=EVIDENCE.document, collateral=b"{}")):
        with pytest.raises(VerificationError):
            verify(evidence, Expected(kind=kind, measurement=MEASUREMENT, allow_debug=True))


def test_values_are_never_cut_or_padded_to_fit():
    with pytest.raises(InputError, match="not 49"):
        SimulatedAttester(bytes(49))
    with pytest.raises(InputError, match="not 65"):
        SimulatedAttester().attest(bytes(65))
