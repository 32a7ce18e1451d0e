import contextlib
import io
from pathlib import Path

import pyrage
import pytest

from hushfit import HushfitError, VerificationError
from hushfit.compliance.assessment.answers import read_answers
from hushfit.redact import Redactor, files
from hushfit.redact.masking import Policy
from hushfit.redact.rules import pattern_detector
from hushfit.redact.rules_file import read_rules
from hushfit.runs.archive import open_sealed, seal_files
from hushfit.runs.statement.facts import ReleaseFacts, open_signed

from support.mutations import mutations

STATEMENT = Path(__file__).parents[1] / "stored/table-run-1/release/statement.dsse.json"
ROUNDS = 100
WRITTEN_BY_HAND = [
    (
        read_answers,
        'format = 1\ndpo = "张三，个人信息保护负责人"\npurpose = "预测再次入院"\nassessed_on = 2025-01-31\n',
    ),
    (Policy.read, 'format = 1\n[columns]\n"年龄" = {action = "band", width = 10}\n"手机号" = {action = "partial"}\n'),
    (read_rules, "format = 1\nallow = ['人民医院']\n[patterns]\nSTAFF = '工号\\d{6}'\n"),
]


@pytest.mark.parametrize(("read", "text"), WRITTEN_BY_HAND)
def test_a_toml_file_reads_the_same_however_it_was_saved(tmp_path, read, text):
    (path := tmp_path / "file.toml").write_text(text)
    expected = read(path)
    for encoding in ("utf-8-sig", "utf-16", "gbk"):
        path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert read(path) == expected
    path.write_text(text + "more = “curly”\n")
    with pytest.raises(HushfitError, match=r"line 5.*straight"):
        read(path)


@pytest.mark.parametrize(("read", "text"), WRITTEN_BY_HAND)
def test_a_damaged_toml_file_raises_only_our_errors(tmp_path, read, text):
    for content in [*mutations(text.encode(), ROUNDS), b"format = " + b"9" * 5000, b"a = " + b"[" * 5000]:
        (tmp_path / "file.toml").write_bytes(content)
        with contextlib.suppress(HushfitError):
            read(tmp_path / "file.toml")


@pytest.mark.parametrize("pattern", ["a{99999999999999999999}", "(" * 5000])
def test_an_impossible_pattern_is_refused(pattern):
    with pytest.raises(HushfitError, match="regular expression"):
        pattern_detector({"X": pattern})


def test_damaged_json_lines_raise_only_our_errors():
    redactor = Redactor(names=False)
    for content in mutations(b'{"text": "ann@example.org, 415-555-0142", "n": 1}\n' * 2, ROUNDS):
        with contextlib.suppress(HushfitError):
            list(files.redact_json_lines(redactor, files.read_text(io.BufferedReader(io.BytesIO(content)), None)))


def test_no_changed_statement_opens():
    signed = STATEMENT.read_bytes()
    for content in set(mutations(signed, ROUNDS)) - {signed}:
        with pytest.raises(VerificationError):
            open_signed(content, ReleaseFacts, "here")


def test_a_damaged_sealed_run_or_archive_raises_only_our_errors(tmp_path):
    identity, path = pyrage.x25519.Identity.generate(), tmp_path / "run.age"
    sealed = seal_files({"release/label.json": b"{}", "internal/" + "é" * 90: b"x"}, [identity.to_public()])
    archive = pyrage.decrypt(sealed, [identity]).rstrip(b"\0") + b"\0" * 511
    resealed = (pyrage.encrypt(content, [identity.to_public()]) for content in mutations(archive, ROUNDS))
    for content in [*mutations(sealed, ROUNDS), *resealed]:
        path.write_bytes(content)
        with contextlib.suppress(HushfitError):
            open_sealed(path, [identity])
