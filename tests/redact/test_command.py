import errno
import json
import os

import pytest

from hushfit import HushfitError
from hushfit.cli.redaction.redact import redact

from support.command_line import run_command

TEXT = "我的手机号是１３９００４７１８２６，请尽快联系我。\r\n邮箱是 ann@example.org\r没有别的事情了\n"
MASKED = "我的手机号是[PHONE]，请尽快联系我。\r\n邮箱是 [EMAIL]\r没有别的事情了\n"


def run(*arguments, given=b""):
    reading, writing = os.pipe()
    os.write(writing, given)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        return run_command("redact", "--no-names", *arguments, stdin=pipe)


def test_standard_input_keeps_its_line_endings():
    assert run(given=TEXT.encode()).out == MASKED


@pytest.mark.parametrize(
    ("encoding", "copies"), [("utf-8-sig", 1), ("utf-16", 1800), ("gb18030", 1), ("gb18030", 1800)]
)
def test_a_file_in_any_encoding_is_masked(tmp_path, encoding, copies):
    (path := tmp_path / "notes.txt").write_bytes((TEXT * copies).encode(encoding))
    assert run(path, "--out", out := tmp_path / "out.txt").status == 0
    assert out.read_bytes().decode("utf-8-sig").split("\n") == (MASKED * copies).split("\n")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("我的手機號是{}，請盡快跟我聯繫。", "big5"), ("私の電話番号は{}です。ご連絡ください。", "shift_jis")],
)
def test_wide_digits_in_a_legacy_encoding_do_not_leak(tmp_path, text, encoding):
    (path := tmp_path / "notes.txt").write_bytes(text.format("１３９００４７１８２６").encode(encoding))
    assert run(path).out == text.format("[PHONE]")


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_the_input_is_never_replaced(tmp_path, link):
    (path := tmp_path / "notes.txt").write_bytes(TEXT.encode())
    out = tmp_path / ".." / tmp_path.name / ("link.txt" if link else "notes.txt")
    if link:
        link(path, out)
    for result in (run(path, "--out", out), run(out, "--out", path)):
        assert result.status == 2 and "is being read" in result.err
    assert path.read_bytes() == out.read_bytes() == TEXT.encode()


def test_a_file_on_standard_input_is_never_replaced(tmp_path, monkeypatch):
    (path := tmp_path / "notes.txt").write_bytes(TEXT.encode())
    with path.open() as given, pytest.raises(HushfitError, match="is being read"):
        monkeypatch.setattr("sys.stdin", given)
        redact(no_names=True, out=path)
    assert path.read_bytes() == TEXT.encode()


def test_escapes_in_a_json_log_hide_nothing():
    def log(email, phone, secret):
        records = [{"msg": f"From:\n{email}"}, {"msg": f"😀手机{phone}"}, {"body": json.dumps({"password": secret})}]
        return f"started by {email}\n" + "".join(json.dumps(record) + "\n" for record in records) + "done"

    result = run(given=log("ann@example.org", "１３９００４７１８２６", "Birch7Comet").encode())
    assert result.out == log("[EMAIL]", "[PHONE]", "[SECRET]")


@pytest.mark.parametrize("given", [TEXT.encode("gb18030"), "ann@example.org".encode("utf-16-le")])
def test_undecodable_text_is_an_error_and_writes_nothing(tmp_path, given):
    result = run("--out", tmp_path / "out.txt", given=given)
    assert (result.status, list(tmp_path.iterdir())) == (2, [])
    assert "--encoding" in result.err


def test_a_full_disk_leaves_an_earlier_output_as_it_was(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    (path := tmp_path / "out.txt").write_text("earlier")
    result = run("--out", path, given=TEXT.encode())
    assert result.status == 2 and "No space" in result.err
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"


def test_json_lines_stop_at_a_bad_line_without_quoting_it():
    result = run("--jsonl", given=b'{"text": "\\ud83d ann@example.org", "who": "ann"}\n{"text": bob@example.org}\n')
    assert json.loads(result.out) == {"text": "\ud83d [EMAIL]", "spans": [{"start": 2, "end": 17, "label": "EMAIL"}]}
    assert result.status == 2
    assert "Line 2" in result.err
    assert "bob" not in result.err


def test_rules_and_options_add_up(tmp_path):
    rules = tmp_path / "rules.toml"
    rules.write_text("format = 1\nallow = ['a@example.org']\n[patterns]\nSTAFF = 'E\\d+'\n")
    given = b"a@example.org b@example.org c@example.org E12 k=v"
    result = run("--rules", rules, "--allow", "b@example.org", "--pattern", "PAIR=k=.", given=given)
    assert result.out == "a@example.org b@example.org [EMAIL] [STAFF] [PAIR]"


def test_long_work_on_a_file_shows_progress_beside_the_output(tmp_path, monkeypatch):
    monkeypatch.setattr("hushfit.redact.progress._FIRST_SECONDS", 0)
    (path := tmp_path / "notes.txt").write_text("some words\n" * 30_000)
    result = run(path)
    assert result.out == path.read_text() and "Redacted 40%" in result.err
