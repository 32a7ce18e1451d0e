"""Devices' letters: enrolments, uploads and withdrawals. Those that arrive together share one write to the disk."""

import hmac
from collections.abc import Sequence
from dataclasses import dataclass

from hushfit.device import messages, sealing, tokens
from hushfit.device.aggregator.rounds import Question, Rounds
from hushfit.device.calls import Verifier
from hushfit.device.messages import ENROL, KEY_BYTES, UPLOAD, Refusal, UploadHeader
from hushfit.errors import ProtocolError

_ROUNDING = 1 + 1e-9


@dataclass(frozen=True, repr=False)
class _Report:
    header: UploadHeader
    header_digest: bytes
    input_share: bytes


class Intake:
    """Takes letters in, and has them on disk before it says yes.

    Privacy claim: a share is used only for the task, round, announcement, device and nonce that it was sealed for.
    A device gets one report a round, whose verifier share is computed once, and no report that would take it past the
    task's μ². No reply depends on what a share holds.
    """

    def __init__(self, rounds: Rounds) -> None:
        self._rounds = rounds
        self._store = rounds.store
        self._task = rounds.task
        self._role = rounds.identity.role
        self._reports: dict[bytes, _Report] = {}

    def receive(self, letters: Sequence[tuple[str, bytes]]) -> list[Refusal | None]:
        """What became of each letter, which is given as its resource and its body."""
        self._reports = {}
        question = self._rounds.taking_uploads()
        with self._store.transaction():
            outcomes = [self._receive(resource, body, question) for resource, body in letters]
            if question is not None and self._reports:
                self._start_verifying(question, list(self._reports.values()))
        self._reports = {}
        return outcomes

    def _receive(self, resource: str, body: bytes, question: Question | None) -> Refusal | None:
        try:
            if resource == UPLOAD:
                return self._upload(body, question)
            device, header, sealed = messages.split_letter(body)
            key_digest, content = self._unseal(resource, header, sealed)
        except ProtocolError:
            return Refusal.MALFORMED
        if resource == ENROL:
            return self._enrol(device, key_digest, content)
        return self._withdraw(device, key_digest, question)

    def _enrol(self, device: bytes, key_digest: bytes, shown: bytes) -> Refusal | None:
        maker = bytes.fromhex(self._task.trainer_key)
        if not tokens.admits(shown, device, task=self._task.digest, aggregator=self._role, maker=maker):
            return Refusal.BAD_TOKEN
        known = self._store.enrolled(device)
        if known and not hmac.compare_digest(known.key_digest, key_digest):
            return Refusal.TOKEN_USED
        self._store.enrol(device, key_digest)
        return None

    def _withdraw(self, device: bytes, key_digest: bytes, question: Question | None) -> Refusal | None:
        known = self._store.enrolled(device)
        if known is None:  # There is nothing to undo.
            return None
        if not hmac.compare_digest(known.key_digest, key_digest):
            return Refusal.NOT_ENROLLED
        self._store.withdraw(device)
        if question is not None:
            self._reports.pop(device, None)
            self._store.drop_report(device, tell_peer=True)
        return None

    def _upload(self, body: bytes, question: Question | None) -> Refusal | None:
        header, header_bytes, sealed = UploadHeader.split(body)
        digest = messages.digest(body)[:16]
        earlier = self._store.upload_of(header.device, header.round)
        if earlier == digest:
            return None
        key_digest, input_share = self._unseal(UPLOAD, header_bytes, sealed)
        known = self._store.enrolled(header.device)
        if known is None or known.is_withdrawn or not hmac.compare_digest(known.key_digest, key_digest):
            return Refusal.NOT_ENROLLED
        if earlier is not None:
            return Refusal.OTHER_REPORT
        if question is None or question.number != header.round:
            return Refusal.ROUND_CLOSED if self._store.round(header.round) else Refusal.ROUND_NOT_OPEN
        if header.announcement != question.digest:
            return Refusal.OTHER_ANNOUNCEMENT
        cost = self._task.rounds[header.round].mu_squared
        if known.spent + cost > self._task.mu_squared * _ROUNDING:
            return Refusal.BUDGET_SPENT
        self._store.note_upload(header.device, header.round, digest, cost)
        self._reports[header.device] = _Report(header, messages.digest(header_bytes), input_share)
        return None

    def _unseal(self, resource: str, header: bytes, sealed: bytes) -> tuple[bytes, bytes]:
        """The digest of the key by which a letter's sender proves itself, and the rest of the letter."""
        info = messages.letter_info(resource, self._task.digest, self._role, header)
        plaintext = sealing.unseal(self._rounds.identity.sealing_key, info, sealed)
        if len(plaintext) < KEY_BYTES:
            raise ProtocolError("A letter is cut short.")
        return messages.digest(plaintext[:KEY_BYTES]), plaintext[KEY_BYTES:]

    def _start_verifying(self, question: Question, reports: list[_Report]) -> None:
        """Keeps each report's verifier share and output share. The input share, with its proof, is never stored."""
        verifiers, outputs = question.vdaf.verify_init(
            self._role,
            self._rounds.identity.verify_key,
            question.digest,
            [each.header.nonce for each in reports],
            [each.header.public_share for each in reports],
            [each.input_share for each in reports],
        )
        for report, verifier, output in zip(reports, verifiers, outputs, strict=True):
            own = Verifier(device=report.header.device, header=report.header_digest, share=verifier)
            self._store.add_report(own, question.vdaf.encode_share(output))
