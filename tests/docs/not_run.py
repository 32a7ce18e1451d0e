"""Every step that `make docs` leaves out, and why. Its `hushfit` commands are still parsed by test_text.py."""

import re

# A pattern for the page's name, a pattern for the start of the step, and the reason.
NOT_RUN = [
    (".*", r"pip install ", "It needs the network. `make venv` installs every extra."),
    ("README", r"make (demo|test|site)\b", "It builds .venv, and takes minutes."),
    (".*", r"python (benchmarks|examples)/(?!invent_)", "It takes minutes, and most need the public data sets."),
    (".*", r"make phone\b", "It runs until it is stopped. tests/device/test_phone_demo.py runs it."),
    ("phone-app", r"<!doctype|import \{", "It needs a browser. tests/device/test_app_runtime.py runs it."),
    ("enclaves", r"hushfit attest verify ", "It needs current evidence that a vendor's hardware signed."),
    ("run-folder", r"score = ", "It is a formula."),
]


def entry_for(step):
    matches = (entry for entry in NOT_RUN if re.fullmatch(entry[0], step.page) and re.match(entry[1], step.text))
    return next(matches, None)
