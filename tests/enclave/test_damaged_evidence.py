"""Seeded damage to genuine evidence. It is refused cleanly, or shows just what the genuine evidence does."""

import contextlib
import random

import cbor2
import pytest

from hushfit.enclave.attestation import Evidence, intel, nitro, sev_snp, tsm
from hushfit.errors import InputError, VerificationError

from support.damaged_messages import SCALE, damaged_cbor, damaged_json
from support.mutations import mutations

COUNT = 40 * SCALE


def check(reader, evidence, at, **damaged):
    genuine = reader.read(evidence, at)
    for field, values in damaged.items():
        for value in values:
            with contextlib.suppress(VerificationError):
                assert reader.read(evidence.model_copy(update={field: value}), at) == genuine


def test_nitro(shared_data):
    document = (shared_data / "attestation/nitro/evervault_prod.cose").read_bytes()
    protected, unprotected, payload, signature = cbor2.loads(document)
    inside = (cbor2.dumps([protected, unprotected, each, signature]) for each in damaged_cbor(payload, COUNT))
    at = cbor2.loads(payload)["timestamp"] / 1000
    check(nitro, Evidence(kind="nitro", document=document), at, document=[*damaged_cbor(document, COUNT), *inside])


def test_sev_snp(shared_data):
    files = {path.stem: path.read_bytes() for path in (shared_data / "attestation/sev-snp").iterdir()}
    report, vcek, issuers = bytes.fromhex(files["virtee_report"].decode()), files["virtee_vcek"], files["ask_ark_milan"]
    check(
        sev_snp,
        Evidence(kind="sev-snp", document=report, chain=(vcek, issuers)),
        1_700_000_000,
        document=mutations(report, COUNT),
        chain=[
            *((each, issuers) for each in mutations(vcek, COUNT)),
            *((vcek, each) for each in mutations(issuers, COUNT)),
        ],
        revocations=((each,) for each in mutations(vcek, COUNT // 4)),
    )


@pytest.mark.parametrize("kind", ["tdx", "sgx"])
def test_intel(shared_data, kind):
    quote = (shared_data / f"attestation/{kind}/{kind}_quote").read_bytes()
    collateral = (shared_data / f"attestation/{kind}/{kind}_quote_collateral.json").read_bytes()
    evidence = Evidence(kind=kind, document=quote, collateral=collateral)
    check(intel, evidence, 1750416971, document=mutations(quote, COUNT), collateral=damaged_json(collateral, COUNT))


def test_a_hosts_table_of_certificates():
    table = tsm._TABLE_ROW.pack(min(tsm._CERTIFICATE_GUIDS), 48, 20) + bytes(24) + random.Random(0).randbytes(20)
    for each in mutations(table, COUNT):
        with contextlib.suppress(InputError):
            assert all(certificate in each for certificate in tsm._host_certificates(each))
