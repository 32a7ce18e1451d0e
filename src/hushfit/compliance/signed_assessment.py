"""An assessment's signature, which lies in a file beside it. Its signer need not be the run's author."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hushfit.compliance.verify import KeySource, given_keys, own_keys
from hushfit.errors import InputError, VerificationError
from hushfit.runs.statement.facts import Predicate, Text, digest_of, open_signed, participant, sign
from hushfit.system.paths import expanded
from hushfit.system.signing import private_key

SUFFIXES = (".html", ".md", ".csv")
_SUBJECT = "assessment"  # Not the file's name, so that the pair may be renamed.


class AssessmentFacts(Predicate):
    """The predicate of an assessment's statement."""

    TYPE = "urn:hushfit:assessment:v1"
    run: Text
    standing: Text


@dataclass(frozen=True)
class VerifiedAssessment:
    """An assessment that is as it was signed. Unless `trusted`, anyone could have signed it.

    `standing` is "failed", "unfinished" or "ready", as it was then. `signer` is only a claimed name.
    """

    run: str
    standing: str
    signer: str
    fingerprint: str
    trusted: bool


def signature_path(assessment: Path) -> Path:
    return assessment.with_name(f"{assessment.name}.dsse.json")


def signature_of(content: bytes, run: str, standing: str) -> bytes:
    key = private_key()
    facts = AssessmentFacts(participants=(participant(key),), run=run, standing=standing)
    return sign({_SUBJECT: digest_of(content)}, facts, key)


def verify_assessment(path: str | os.PathLike[str], keys: KeySource | Iterable[KeySource] = ()) -> VerifiedAssessment:
    """Checks who signed an impact assessment, and that it hasn't changed. It works offline and writes nothing.

    Args:
        path: The file that `report` wrote with `sign=True`. Its signature must lie beside it.
        keys: Public keys, or their PEM files, one of which must have signed. Without any, only this user's own key
            counts as trusted.

    Returns:
        A `VerifiedAssessment`, with the `run` and the assessment's `standing`.

    Raises:
        VerificationError: It is unsigned, was changed, or wasn't signed by a key that was given.
        InputError: A file or a key can't be read.

    Guarantee:
        Success shows that the signer vouched for this very file. It checks neither the run nor the answers.

    Example:
        >>> hushfit.verify_assessment("runs/a/internal/assessment-en.html", "dpo.pem").standing
        'ready'
    """
    given = given_keys(keys)
    file = expanded(path)
    beside = signature_path(file)
    if file.is_file() and not beside.is_file():
        raise VerificationError(
            f"{file} has no signature beside it. Ask its author for {beside.name}, from `hushfit report --sign`."
        )
    try:
        content, envelope = file.read_bytes(), beside.read_bytes()
    except OSError as error:
        raise InputError(f"Can't read {error.filename}: {error.strerror}.") from None
    digests, facts = open_signed(envelope, AssessmentFacts, beside)
    if digests != {_SUBJECT: digest_of(content)}:
        raise VerificationError(f"{file} was changed after it was signed. Don't rely on it.")
    signer = facts.signer
    if given and signer.key not in given:
        raise VerificationError(f"{file} was signed by {signer}, and that isn't a key that you gave.")
    trusted = signer.key in (*given, *own_keys())
    return VerifiedAssessment(facts.run, facts.standing, signer.name, signer.key.fingerprint, trusted)
