"""`hushfit train`."""

from typing import TYPE_CHECKING, Annotated, Any

from hushfit.cli.console import out as show
from hushfit.cli.console import print_json, say
from hushfit.cli.loading import importing
from hushfit.cli.parameters import DataArgument, DryRunOption, JsonOption, NoAuditOption, OptionalRunOutOption, option
from hushfit.errors import InputError, PolicyError
from hushfit.options import Target, TrainOptions

if TYPE_CHECKING:
    from hushfit.runs.run import Run
    from hushfit.table_model.estimates import NoisyFigure
    from hushfit.table_model.quality import Metrics
    from hushfit.table_model.schema import Schema
    from hushfit.tabular.training.train import Exploration, Preview


def train(
    data: DataArgument,
    target: Target,
    *,
    out: OptionalRunOutOption = None,
    options: TrainOptions,
    dry_run: DryRunOption = False,
    explore: Annotated[bool, option("--explore", None, "Show the quality; keep no model, spend nothing.")] = False,
    no_audit: NoAuditOption = False,
    as_json: JsonOption = False,
) -> None:
    """Train a private model on a table, charge its budget, and write a report."""
    if dry_run and explore:
        raise InputError("Choose one of --dry-run and --explore.")
    if out is None and not (dry_run or explore):
        raise InputError("Name a new folder for the run with --out, or look first with --dry-run or --explore.")

    with importing():
        from hushfit.tabular.training import train as workflow

    if dry_run:
        preview = workflow.dry_run(data, target, out=out, **options)
        _show_preview(preview, as_json)
        if preview.quote.needs_approval:
            raise PolicyError("The run needs a second person's approval. Run it without --dry-run to ask for that.")
    elif explore:
        _show_exploration(workflow.explore(data, target, **options), as_json)
    else:
        show_run(workflow.train(data, target, out=out, audit=not no_audit, **options), as_json)


def show_run(run: "Run", as_json: bool) -> None:
    from hushfit.runs.report.audit_wording import headline
    from hushfit.runs.report.wording import scope_sentences, task_sentence, who

    label = run.label
    if as_json:
        print_json({"path": str(run.path), **label.model_dump(mode="json")})
        return
    show(f"Trained a private model. {task_sentence(run.schema)}")
    show(f"Guarantee: ε = {label.epsilon:g}, δ = {label.delta:g}, for {who(label.unit)}.")
    if label.reused:
        show(f"That counts the earlier runs that it builds on. This one was charged ε = {label.charged_epsilon:g}.")
    for sentence in scope_sentences(label):
        show(sentence)
    show_metrics(run.estimates, run.schema, "Quality on held-out data, with noise")
    if run.audit is not None:
        show(f"Audit: {headline(run.audit.document)}")
    if label.federation is not None:
        show(f"Sites:  {', '.join(site.name for site in label.federation.sites)}")
        for heading, text in label.federation.in_words():
            show(f"{heading + ':':<7} {text}")
    if label.devices is not None:
        for heading, text in label.devices.in_words():
            show(f"{heading + ':':<7} {text}")
    if all(record is None or record.simulated for record in (label.federation, label.devices)):
        show(f"Budget: {label.budget} (see `hushfit budget show {label.budget}`)")
    show(f"Model:  {run.path}/release")
    show(f"Report: {run.path}/internal/report.html")


def _show_exploration(exploration: "Exploration", as_json: bool) -> None:
    from hushfit.runs.report.wording import task_sentence

    if as_json:
        print_json({"budget": exploration.budget, **exploration.metrics.as_fields(), **_columns(exploration.schema)})
    else:
        show(f"Explored; no model was kept. {task_sentence(exploration.schema)}")
        show_metrics(exploration.metrics, exploration.schema, "Quality that this run would have")
    say("These figures weren't charged, so they are for you alone: don't publish them.")


def _show_preview(preview: "Preview", as_json: bool) -> None:
    quote = preview.quote
    columns = _columns(preview.schema)
    for notice in quote.notices:
        say(notice)
    if as_json:
        budget = {
            name: getattr(quote, name) for name in ("budget", "cap_epsilon", "spent_epsilon", "remaining_epsilon")
        }
        budget["cohorts"] = list(quote.cohorts.names) if quote.cohorts else []
        terms = {"epsilon": preview.epsilon, "delta": quote.delta, "unit": preview.unit}
        print_json({**terms, **budget, **columns, "likely_task": preview.task and preview.task.kind})
        return
    show(f"The run would be labelled ε = {preview.epsilon:g}, δ = {quote.delta:g}, with the unit {preview.unit!r}.")
    show(
        f"{quote.budget or 'A new budget'} would then have spent ε = {quote.spent_epsilon:g} of {quote.cap_epsilon:g}, "
        f"and the largest run to fit would be ε = {quote.remaining_epsilon:g}."
    )
    if preview.task is not None and preview.schema.task is not None:
        show(f"By its exact values, {preview.task.sentence(preview.schema.task.target)}")
        show("The run itself chooses from noisy counts, so in a close case it may choose otherwise.")
    show(f"Columns to profile and use: {', '.join(columns['used'])}")
    for name, reason in columns["dropped"].items():
        show(f"Dropped: {name} ({reason})")
    show("Nothing was charged or written.")


def show_metrics(metrics: "Metrics[NoisyFigure]", schema: "Schema", heading: str) -> None:
    from hushfit.runs.report.wording import metric_lines, metric_notes

    lines = metric_lines(metrics, schema)
    if lines:
        show(f"{heading} (95% interval):")
    width = max([24, *(len(line.name) + 1 for line in lines)])
    for line in lines:
        show(f"  {line.name:<{width}}{line.value:>9}  ({line.interval})")
    for note in metric_notes(metrics, schema):
        show(note)


def _columns(schema: "Schema") -> dict[str, Any]:
    return {
        "used": [column.name for column in schema.features],
        "dropped": {column.name: column.reason for column in schema.columns if column.kind == "dropped"},
    }
