import json
import re
import subprocess
import sys

import pytest

from hushfit import InputError
from hushfit.redact import Redactor, Span, redact


def model(pattern):
    return lambda text: [Span(*match.span(), "PLACE") for match in re.finditer(pattern, text)]


def failures(redactor, file):
    for line in file.read_text("utf-8").splitlines():
        case = json.loads(line)
        masked = redactor.redact(case["text"]).text
        if any(part in masked for part in case["must_hide"]) or not all(part in masked for part in case["must_keep"]):
            yield masked


def test_shared_cases(shared_data):
    assert not list(failures(Redactor(english=model("^$")), shared_data.parent / "cases/redact.jsonl"))


def test_shared_cases_of_every_kind_with_the_real_models(shared_data, english):
    redactor, cases = Redactor(english=english), shared_data.parent / "cases"
    assert not [*failures(redactor, cases / "redact.jsonl"), *failures(redactor, cases / "redact_kinds.jsonl")]
    log = redactor.redact((cases / "files/app_log.jsonl").read_text("utf-8")).text
    records = [json.loads(line) for line in log.splitlines()]
    assert not re.search("example|贺|青荇|Cedar|1981|Tobias|Wrenfield|Moss", str(records))


def test_offsets_point_into_the_original():
    text = "\ufeff😀İ\u200b 电话１３９\u200d００４７１８２６\u200b。"
    [(start, end, label)] = redact(text, names=False).spans
    assert (text[start:end], label) == ("１３９\u200d００４７１８２６", "PHONE")


def test_a_city_stays_only_inside_an_address():
    text = "Denver is far. Ship it to 4172 Larkmoor Lane, Denver, CO 80219 today."
    masked = redact(text, english=model("Denver|Larkmoor")).text
    assert masked.startswith("[PLACE] is far. Ship it to [ADDRESS], Denver,")


def test_a_name_gives_way_to_a_pattern_and_keeps_the_rest_hidden():
    assert redact("Ann, ann@example.org", english=model("Ann, ann")).text == "[PLACE], [EMAIL]"


def test_placeholders_are_not_masked_again():
    redactor = Redactor(english=model(r"(?:Ann )?\[?[A-Z]{4,}"))
    once = redactor.redact("Ann [PHONE], [SMITH], password: x1y2z3, 13900471826").text
    assert once == "[PLACE] [PHONE], [PLACE]], password: [SECRET], [PHONE]"
    assert redactor.redact(once).text == once


def test_own_patterns_match_whole_lines_and_full_width_text():
    patterns = {"STAFF": r"工号：(?P<hide>[A-Z]+)", "NOTE": "^note.*$"}
    assert redact("工号：ＡＢ\r\nnote this\r\n", names=False, patterns=patterns).text == "工号：[STAFF]\r\n[NOTE]\r\n"


def test_an_allowed_text_must_cover_the_whole_find():
    masked = redact("Help@example.org, selfhelp@example.org", names=False, allow=["help@example.org"])
    assert masked.text == "Help@example.org, [EMAIL]"


def test_labels_limit_what_is_masked():
    assert redact("a@example.org 13900471826", names=False, labels=["PHONE"]).text == "a@example.org [PHONE]"


@pytest.mark.parametrize(
    "options", [{"labels": ["PHOEN"]}, {"patterns": {"A": "("}}, {"patterns": {"KEEP": "a"}}, {"english": "x"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        Redactor(names=False, **options)


def test_a_missing_model_is_refused_at_once(tmp_path):
    with pytest.raises(InputError, match="`names=False`"):
        Redactor(english=str(tmp_path))


def test_patterns_need_no_torch():
    code = "import sys, hushfit; hushfit.redact.redact('1', names=False); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
