"""Rendering pages: the model card, which is released, and the report, the audit and the curve, which aren't."""

import functools
import re
from collections.abc import Collection, Sequence
from typing import Any

import jinja2

from hushfit.ledger import Charge
from hushfit.privacy.gdp import mu_for
from hushfit.runs.accounting import AccountingPoint
from hushfit.runs.figures import metrics_of
from hushfit.runs.label import Label
from hushfit.runs.report import audit_wording, charts, device_wording, trust_wording, wording
from hushfit.system.terminal import plain
from hushfit.table_model.schema import Schema
from hushfit.table_model.thresholds import Thresholds


def model_card(label: Label, schema: Schema | None, files: Collection[str] = ()) -> str:
    """A run's model card, in Markdown. It is made from released facts alone, so the label covers it."""
    return render("card.md.j2", files=files, **_run_facts(label, schema))


def report(
    label: Label, schema: Schema | None, charge: Charge | None, accounting: Sequence[AccountingPoint], **more: Any
) -> str:
    """A run's report, as one HTML page that needs no other file and no network."""
    if charge is not None:
        cap = mu_for(charge.cap_epsilon, charge.delta) ** 2
        more["this_run"] = this_run = charge.allowance.mu_squared / cap
        more["earlier_runs"] = max(0, mu_for(charge.spent_epsilon, charge.delta) ** 2 / cap - this_run)
    return render(
        "report.html.j2",
        **_run_facts(label, schema),
        charge=charge,
        steps_chart=charts.epsilon_over_steps(accounting),
        attack_chart=charts.best_attack(label.mu),
        **more,
    )


def audit_page(audit: dict[str, Any]) -> str:
    return render("audit.html.j2", audit=audit)


def curve_page(curve: dict[str, Any]) -> str:
    return render("curve.html.j2", curve=curve)


def _run_facts(label: Label, schema: Schema | None) -> dict[str, Any]:
    estimates = metrics_of(label, schema)
    return {
        "label": label,
        "schema": schema,
        "metrics": wording.metric_lines(estimates, schema),
        "metric_notes": wording.metric_notes(estimates, schema),
        "federation": label.federation and " ".join(trust_wording.federation_sentences(label.federation)),
        "devices": label.devices and " ".join(device_wording.sentences(label.devices)),
        "by_site": trust_wording.algorithm_of(label) == "site_averaging",
        "thresholds": "auc" in estimates and label.score_histogram and Thresholds(label.score_histogram),
    }


def render(template: str, package: str = __package__, **facts: Any) -> str:
    compiled = _environment(package, ".html" in template).get_template(template)
    return compiled.render(words=wording, tests=audit_wording, charts=charts, **facts)


@functools.cache  # An environment keeps its compiled templates.
def _environment(package: str, is_html: bool) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(each) for each in (package, __package__)]),
        autoescape=is_html,
        finalize=None if is_html else _as_markdown_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def _as_markdown_text(value: Any) -> str:
    """Escapes a value for the card, so that no name can become a link, an image, HTML or a table cell."""
    text = plain(value).replace("\n", " ")
    text = re.sub(r"[\\`*\[\]|#~$@]|(?<!\w)_|_(?!\w)|:(?=//)|(?<=www)\.", r"\\\g<0>", text)
    return text.replace("&", "&amp;").replace("<", "&lt;")
