"""Training inside the enclave: pool the tables in memory, fit once, and sign the release."""

import base64
import dataclasses
import importlib
import os
import secrets
from collections.abc import Mapping

import numpy as np
import polars as pl

from hushfit.enclave.identity import Identity
from hushfit.errors import ProtocolError
from hushfit.evidence import enclave_wording
from hushfit.evidence.label import EnclaveRecord
from hushfit.evidence.statement import EnclaveFacts, commitment_to, sign_release
from hushfit.io.cells import category_keys
from hushfit.io.run_folder import STATEMENT
from hushfit.io.wire import decode, encode
from hushfit.ledger import Request
from hushfit.privacy.purse import Purse
from hushfit.privacy.units import Units
from hushfit.tables.central import CentralSurvey
from hushfit.tables.holding import Holding
from hushfit.workflows.enclave.paying import JointCharge, Payment, run_id_of, within_all
from hushfit.workflows.enclave.train_messages import ReleaseFiles, TableUpload
from hushfit.workflows.enclave.train_policy import TrainPolicy
from hushfit.workflows.journal import Journal, now
from hushfit.workflows.release import Draft
from hushfit.workflows.table_fit import fit_table
from hushfit.workflows.table_run import table_run


class TrainJob:
    """The release, and whether there is one, is (ε, δ)-DP for adding or removing one unit of the pooled table.

    The policy fixes the header, the options and δ. The allowance is within every owner's charge. Nothing here refuses
    a well-formed table: the exact checks are each owner's. The host still sees sizes, timing and memory accesses.
    """

    def __init__(self, policy: TrainPolicy) -> None:
        self._policy, self._brief, self._columns = policy, policy.brief(), policy.sent_columns()
        _load_optimizers()

    def accept(self, owner: str, content: bytes) -> tuple[Payment, pl.DataFrame]:
        upload: TableUpload = decode(content, TableUpload)
        if len(upload.cells) != len(self._columns) or len({*map(len, upload.cells)}) != 1:
            raise ProtocolError("It doesn't have the policy's columns. Check that both sides run the same Hushfit.")
        return upload.payment, pl.DataFrame(upload.cells, dict.fromkeys(self._columns, pl.String), orient="col")

    def run(self, uploads: Mapping[str, tuple[Payment, pl.DataFrame]], identity: Identity) -> dict[str, bytes]:
        policy, journal, started = self._policy, Journal(silent=True), now()
        payments, tables = zip(*uploads.values(), strict=True)
        allowance = within_all(payments, policy.epsilon, policy.delta)
        paid = JointCharge(policy.delta, allowance, sum(payment.looks for payment in payments))
        unit, run_id = policy.unit_column() or "row", run_id_of(identity.standing.binding)
        request = Request(policy.epsilon, policy.delta, unit, paid.budget, None, "enclave", run_id)
        result = fit_table(CentralSurvey(self.pool(pl.concat(tables))), self._brief, Purse(allowance), journal)
        draft = table_run(result, self._brief, request, paid, journal, started, None).draft
        assert draft is not None
        return dict.fromkeys(policy.recipients, encode(ReleaseFiles(files=_signed(draft, identity))))

    def pool(self, cells: pl.DataFrame) -> Holding:
        """The same ID at two owners is one person."""
        unit = self._policy.unit_column()
        units = Units.of_keys(category_keys(cells[unit]).fill_null("")) if unit else Units.of_rows(cells.height)
        # The split is drawn once, under a key that nothing else uses, so a row's number serves as its identity.
        numbers = np.arange(2 * cells.height, dtype=np.uint64).reshape(-1, 2)
        table = dataclasses.replace(self._policy.header(), cells=cells)
        return Holding(table, units, lambda: numbers, secrets.token_bytes(32))


def _load_optimizers() -> None:
    """Torch's optimizers import its compiler, which makes a cache folder. Nothing is compiled, so it's shown one that
    exists. On a read-only disk the run would otherwise fail, after the charges.
    """
    name = "TORCHINDUCTOR_CACHE_DIR"
    unset = name not in os.environ
    os.environ.setdefault(name, os.sep)
    importlib.import_module("torch._dynamo")
    if unset:
        del os.environ[name]


def _signed(draft: Draft, identity: Identity) -> dict[str, bytes]:
    owners = tuple(owner.name for owner in identity.policy.roster)
    record = EnclaveRecord(kind=identity.standing.evidence.kind, simulated=identity.simulated, owners=owners)
    limits = (*enclave_wording.limits_of(record), *draft.label.not_covered)
    label = draft.label.model_copy(update={"enclave": record, "not_covered": limits})
    files = dataclasses.replace(draft, label=label).unsigned_release()
    facts = EnclaveFacts(policy=identity.policy.text(), proof=base64.b64encode(encode(identity.standing)).decode())
    no_entry = commitment_to("", secrets.token_hex(32))
    return {**files, STATEMENT: sign_release(files, label, no_entry, identity.signing_key, facts)}
