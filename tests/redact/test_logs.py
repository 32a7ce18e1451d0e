import io
import logging

import pytest

from hushfit import InputError
from hushfit.redact.logs import install
from hushfit.runs.log import RunLog


@pytest.fixture
def logged():
    logger, output = logging.Logger("app"), io.StringIO()
    handler = logging.StreamHandler(output)
    handler.setFormatter(logging.Formatter("%(message)s %(user)s", defaults={"user": "-"}))
    logger.addHandler(handler)
    install(logger)
    return logger, output


def test_message_arguments_and_extras(logged):
    logger, output = logged
    logger.info("100%% sure: phone %d", 4155550142, extra={"user": "ann@example.org"})
    assert output.getvalue() == "100% sure: phone [PHONE] [EMAIL]\n"


def test_extras_and_named_arguments_are_cued_by_their_keys(logged):
    logger, output = logged
    user = {"last_name": "Quade", "phones": (4155550142,), "visits": 3}
    logger.info("Quade has %(passport)s", {"passport": "548201937"}, extra={"user": user})
    masked = {"last_name": "[PERSON]", "phones": ["[PHONE]"], "visits": 3}
    assert output.getvalue() == f"[PERSON] has [PASSPORT] {masked}\n"
    assert user["last_name"] == "Quade"


def test_exception_and_stack(logged):
    logger, output = logged
    try:
        raise ValueError("ann@example.org")
    except ValueError:
        logger.exception("bob@example.org", stack_info=True)
    assert "ValueError: [EMAIL]" in output.getvalue()
    assert "Stack (most recent" in output.getvalue()
    assert "example.org" not in output.getvalue()


def test_a_record_that_cannot_be_formatted_is_withheld(logged, capsys):
    logger, output = logged
    logger.info("%d", "ann@example.org")
    assert "withheld" in output.getvalue()
    assert "example" not in output.getvalue() + capsys.readouterr().err


def test_installing_on_nothing_is_refused():
    with pytest.raises(InputError, match="no handlers"):
        install(logging.Logger("bare"))


def test_our_own_log_is_masked_and_its_figures_stay():
    log = RunLog(silent=True)
    log.note("Read ann@example.org/data.csv: ε = 0.9999871, δ = 1e-06, 1200 steps, run 20240302-101500")
    assert log.text().endswith("Z Read [EMAIL]/data.csv: ε = 0.9999871, δ = 1e-06, 1200 steps, run 20240302-101500\n")
