"""The options that the command line and Python share, each with its type, default and help.

A Python function takes a group as `**options: Unpack[Group]`, and a command as one parameter that is annotated with it.
`header_line` in Python is `--header-line` on the command line. Where an option takes a list, one string will do.
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Required, TypedDict

from hushfit.system.option_groups import Option

Names = str | Sequence[str] | None
Place = str | PathLike[str]


def _switch(text: str, rare: bool = False) -> Option:
    return Option(None, text, default=False, rare=rare)


def _list(metavar: str, text: str) -> Option:
    return Option(metavar, text, default=(), typed=list[str])


# Single options that stand in more than one group.

Target = Annotated[str, Option("COL", "The column to predict.")]
Epsilon = Annotated[float, Option("E", "What the run may spend; smaller is safer. Default: 1.", 1.0)]
Delta = Annotated[float | None, Option("D", "Default: the budget's, or 1e-6.")]
Distinct = Annotated[bool, _switch("These aren't the people that the ledger suspects.", rare=True)]
Where = Annotated[str | Sequence[str], _list("TEST", "Read only such rows, as in 'age >= 18'.")]
Cohort = Annotated[str | Sequence[str], _list("NAME", "Read and charge only these cohorts. Newcomers join the last.")]
Sensitive = Annotated[Sequence[str], _list("COL", "A column for the audit to guess.")]
# In Python it may also be a dict, or a run's `schema`.
Declared = Annotated[Any, Option("FILE", "Declared facts, or a run's schema.json.", typed=Path)]
Encoding = Annotated[str | None, Option("NAME", "The file's encoding, such as utf-8, gbk or cp1252.", rare=True)]
Identity = Annotated[
    Place | None, Option("FILE", "The age identity or SSH key that opens a sealed run. Default: your own.", typed=Path)
]
Patience = Annotated[float, Option("SECONDS", "How long to wait for a silent partner.", 300.0)]
KeyHolder = Annotated[str | None, Option("SITE", "Who decrypts homomorphic sums.")]
TrustNobody = Annotated[bool, _switch("Add the full noise, not a share of it.")]
Abandon = Annotated[bool, _switch("Give up an unfinished run instead of resuming it.")]
JobPath = Annotated[Place | None, Option("FILE", "The agreed job: purpose, target, ε and data dictionary.", typed=Path)]
ColumnMapping = Annotated[
    Place | None, Option("FILE", "How this table's names, codes and formats map to the agreed ones.", typed=Path)
]
FiguresFile = Annotated[
    Place | None, Option("FILE", "A new .csv, .tsv, .xlsx or .parquet file for the figures.", typed=Path)
]
PlotFile = Annotated[Place | None, Option("FILE", "A new .svg file for a plot with error bars.", typed=Path)]
DriftOnly = Annotated[bool, _switch("Ignore the target; spend it all on drift.")]
DateOrder = Annotated[str | None, Option("ORDER", "dmy or mdy, for dates like 01/02/2024.")]


# The groups that many jobs share.


class ReadingOptions(TypedDict, total=False):
    """How a table is read: which of a database's, or what replaces a guess about a file."""

    table: Annotated[str | None, Option("NAME", "The table or view to read, if DATA is a database's URL.")]
    query: Annotated[str | None, Option("SQL", "Or the SELECT whose rows to read.")]
    encoding: Encoding
    separator: Annotated[str | None, Option("MARK", "What separates cells: one character, or 'tab'.", rare=True)]
    header_line: Annotated[
        int | None, Option("N", "The line that names the columns, from 1. Names are published.", rare=True)
    ]
    sheet: Annotated[str | None, Option("NAME", "The sheet of an xlsx workbook.", rare=True)]


class ClusterOptions(TypedDict, total=False):
    """Where a large table is worked on."""

    scheduler: Annotated[str | None, Option("ADDRESS", "A Dask cluster to work on. Default: this process.", rare=True)]


class SourceOptions(ReadingOptions, ClusterOptions, total=False):
    """How a table is read, and where it is worked on."""


class PrivacyOptions(TypedDict, total=False):
    """What a run may spend."""

    epsilon: Epsilon
    delta: Delta


class BudgetOptions(TypedDict, total=False):
    """Which budget a job is charged to, or recorded in."""

    budget: Annotated[str | None, Option("NAME", "Default: the one that knows these people.")]
    distinct: Distinct


class UnitOptions(TypedDict, total=False):
    """Whom the guarantee protects: each row, or each person."""

    unit: Annotated[str | None, Option("COL", "The column that says whose a row is, or 'row'.")]


class ConsentOptions(TypedDict, total=False):
    """Who has agreed to the use of their data."""

    consent: Annotated[Names, Option("COL", "Read only the rows that say yes here.", typed=list[str])]
    ignore_consent: Annotated[bool, _switch("Use people although a column says that they refuse. It is recorded.")]


class _Where(TypedDict, total=False):
    where: Where


class ScopeOptions(_Where, ConsentOptions, total=False):
    """Which rows a job reads."""


class ColumnOptions(TypedDict, total=False):
    """What a model predicts, and from which columns."""

    positive: Annotated[Any, Option("CLASS", "Predict this class against all others.", typed=str)]
    task: Annotated[
        Literal["classification", "regression", "count", "amount"] | None,
        Option("KIND", "classification, regression, count or amount. Default: learned.", typed=str),
    ]
    drop: Annotated[Sequence[str], _list("COL", "Leave a column out. May be repeated.")]
    keep: Annotated[Sequence[str], _list("COL", "Use a column that looks like an identifier.")]
    categorical: Annotated[Sequence[str], _list("COL", "Its numbers are codes.")]


class OutcomeOptions(TypedDict, total=False):
    """The columns that qualify a target, and the inputs whose effect on it has a known direction."""

    exposure: Annotated[str | None, Option("COL", "What a count or an amount grows with, such as years insured.")]
    weight: Annotated[str | None, Option("COL", "How much each row matters.")]
    event: Annotated[str | None, Option("COL", "The target is a time, and this says whether its event was seen.")]
    increasing: Annotated[Sequence[str], _list("COL", "The prediction never falls as this rises.")]
    decreasing: Annotated[Sequence[str], _list("COL", "The prediction never rises as this rises.")]


class _AllColumnOptions(ColumnOptions, OutcomeOptions, total=False):
    # A hub stores these in this order, and resumes only a run whose stored text is the same.
    prefix: Annotated[Sequence[str] | Mapping[str, int], _list("COL=N", "Group codes by their first N characters.")]
    schema: Declared


class IdRuleOptions(TypedDict, total=False):
    """Which spellings of an ID are the same person."""

    region: Annotated[str | None, Option("CC", "The country of phone numbers that have no +.")]
    match_case: Annotated[bool, _switch("Letter case tells IDs apart.")]
    ignore_zeros: Annotated[bool, _switch("007 and 7 are one ID.")]
    ignore_punctuation: Annotated[bool, _switch("A-1, A 1 and A1 are one ID.")]


class PartnerOptions(TypedDict, total=False):
    """How a partner is reached and recognised. One side listens, and the other connects."""

    peer_key: Required[Annotated[Place, Option("FILE", "What the partner's `hushfit key` prints.", typed=Path)]]
    listen: Annotated[
        str | int | None,
        Option("[HOST:]PORT", "Wait for the partner here. A port alone means this machine only.", typed=str),
    ]
    connect: Annotated[str | None, Option("HOST:PORT", "Where the partner listens.")]
    patience: Patience


class OwnRowsOptions(BudgetOptions, ConsentOptions, ReadingOptions, total=False):
    """How an owner reads its table for a job with other organisations."""


# Tables on one machine.


class TargetOptions(TypedDict):
    """What is predicted."""

    target: Required[Target]


class _TableRows(BudgetOptions, UnitOptions, _AllColumnOptions, ScopeOptions, ReadingOptions, total=False):
    sensitive: Sensitive


class TableRunOptions(PrivacyOptions, _TableRows, total=False):
    """The options of a run on a table that hold wherever its rows are."""


class TrainOptions(ClusterOptions, TableRunOptions, total=False):
    """The options of `hushfit.train` and `hushfit.explore`."""

    holdout: Annotated[str | None, Option("TEST", "Measure on such rows: 'day >= 2024-07-01'.")]
    cohort: Cohort
    # In Python these may also be a `Run` and a frame.
    warm_start: Annotated[Any, Option("RUN", "Carry on from an earlier run's model.", typed=Path)]
    public: Annotated[Any, Option("DATA", "Start from a table that anybody may see.", typed=str)]


class _Delta(TypedDict, total=False):
    delta: Delta


class CurveOptions(_Delta, _TableRows, total=False):
    """The options of `hushfit.curve`."""

    cohort: Cohort


class EvaluateOptions(ClusterOptions, PrivacyOptions, BudgetOptions, ScopeOptions, ReadingOptions, total=False):
    """The options of `hushfit.evaluate`."""

    unit: Annotated[str | None, Option("COL", "Whose a row is, or 'row'. Default: the run's.")]
    drift_only: DriftOnly
    no_where: Annotated[bool, _switch("Don't apply the run's own --where.")]
    cohort: Cohort
    decimal: Annotated[Literal[".", ","] | None, Option("MARK", "'.' or ','. Default: the run's.", typed=str)]
    date_order: Annotated[Literal["dmy", "mdy"] | None, Option("ORDER", "dmy or mdy. Default: the run's.", typed=str)]
    mapping: ColumnMapping
    identity: Identity


class StatisticOptions(TypedDict, total=False):
    """How a statistic is grouped, bounded and given its noise."""

    by: Annotated[
        Names | Mapping[str, Any],
        Option("COL", "Group by its values or bands, as in age=18,40,65. May be repeated.", typed=list[str]),
    ]
    also: Annotated[
        Names,
        Option("STATISTIC", "Another for the same charge: 'mean age bounds=0,100'. May be repeated.", typed=list[str]),
    ]
    max_rows: Annotated[int | None, Option("N", "A person's greatest weight. Default: learned.")]
    bounds: Annotated[Sequence[float] | None, Option("LOW HIGH", "Default: learned.", typed=tuple[float, float])]
    bins: Annotated[int | Sequence[float] | None, Option("N|A,B,...", "A number of bins, or their edges.", typed=str)]
    schema: Declared
    mechanism: Annotated[str | None, Option("NAME", "gaussian (the default) or laplace.")]


class OwnStatisticOptions(TypedDict, total=False):
    """The options that only one statistic has, which its Python function takes as arguments."""

    positive: Annotated[Any, Option("VALUE", "What share counts. Default: yes, true or 1.", typed=str)]
    per: Annotated[str | None, Option("COL", "The column whose sum a ratio divides by.")]
    per_bounds: Annotated[
        Sequence[float] | None, Option("LOW HIGH", "The bounds of --per. Default: learned.", typed=tuple[float, float])
    ]
    q: Annotated[
        Sequence[float] | None, Option("Q", "A quantile's level. May be repeated. Default: 0.5.", typed=list[float])
    ]
    k: Annotated[int | None, Option("K", "How many values top gives. Default: 5.")]


class StatsOptions(UnitOptions, StatisticOptions, ScopeOptions, _Delta, BudgetOptions, SourceOptions, total=False):
    """The options of the functions in `hushfit.stats`."""

    epsilon: Required[Annotated[float, Option("E", "What to spend on the whole answer.")]]
    out: FiguresFile
    plot: PlotFile
    cohort: Cohort


# PyTorch.


class TorchRecordOptions(ConsentOptions, total=False):
    """Whose records a PyTorch job reads."""

    budget: Required[Annotated[str, Option("NAME", "The same name for every run on these people. A new one is made.")]]
    unit: Annotated[
        str | Sequence[Any] | None, Option("FIELD", "Whose each record is: a field's name, or one ID for each record.")
    ]
    distinct: Distinct
    cleaned: Annotated[str | None, Option("REQUEST", "The latest erasure request that the records have been rid of.")]


# Federations.


class SumOptions(TypedDict, total=False):
    """How a coordinator has the sites' values summed."""

    min_sites: Annotated[int | None, Option("N", "The fewest in a sum. Default: two thirds.")]
    colluders: Annotated[int | None, Option("N", "How many may collude. Default: a tenth, or 1.")]
    aggregation: Annotated[str, Option("KIND", "masks (default), sparse, homomorphic or unmasked.", "masks")]
    key_holder: KeyHolder


class BufferedSumOptions(SumOptions, total=False):
    """The same, for sums that needn't wait for every site."""

    buffer: Annotated[int | None, Option("N", "Take a step once this many sites have answered.")]


class SitePolicyOptions(TypedDict, total=False):
    """The least that a site accepts, whatever the coordinator asks."""

    epsilon: Annotated[float, Option("E", "The most that the run may cost. Default: 1.", 1.0)]
    min_sites: Annotated[int, Option("N", "Refuse sums of fewer sites. Default: 2.", 2)]
    colluders: Annotated[int, Option("N", "Refuse noise for fewer colluders. Default: 1.", 1)]
    trust_nobody: TrustNobody
    allow: Annotated[Sequence[str], _list("KIND", "Accept sparse or unmasked sums.")]
    key_holder: KeyHolder


class AgreedJobOptions(TypedDict, total=False):
    """What a federated run is for: its job file or, without one, its purpose."""

    job: JobPath
    purpose: Annotated[str | None, Option("TEXT", "What the run is for, if it has no job file.")]


class SimulateOptions(TableRunOptions, SumOptions, AgreedJobOptions, total=False):
    """The options of `hushfit.federate.simulate`."""


class SubsetOptions(TypedDict, total=False):
    """Which of a federation's sites take part in a run."""

    sites: Annotated[Sequence[str], _list("NAME...", "Run on these sites only. Default: all.")]


class CoordinatorOptions(SubsetOptions, PrivacyOptions, _AllColumnOptions, SumOptions, AgreedJobOptions, total=False):
    """The options of `hushfit.federate.train`."""


class MeasuringOptions(SubsetOptions, _Delta, SumOptions, AgreedJobOptions, total=False):
    """How a coordinator runs a job that gives figures, and no model."""

    signed: Annotated[Place | None, Option("DIR", "A new folder for the signed result, as sites get it.", typed=Path)]


class _FederatedStatistics(StatisticOptions, OwnStatisticOptions, total=False):
    epsilon: Annotated[float | None, Option("E", "What to spend on the whole answer. Default: the job file's.")]
    out: FiguresFile
    plot: PlotFile


class FederatedStatsOptions(_FederatedStatistics, MeasuringOptions, total=False):
    """The options of `hushfit.federate.stats`."""


class SimulateStatsOptions(
    _FederatedStatistics,
    _Delta,
    SumOptions,
    AgreedJobOptions,
    BudgetOptions,
    UnitOptions,
    ScopeOptions,
    ReadingOptions,
    total=False,
):
    """The options of `hushfit.federate.simulate_stats`."""


class FederatedEvaluateOptions(MeasuringOptions, total=False):
    """The options of `hushfit.federate.evaluate`."""

    epsilon: Annotated[float | None, Option("E", "What each site spends. Default: the job file's, or 1.")]
    drift_only: DriftOnly
    no_where: Annotated[bool, _switch("Go on although a site doesn't apply the run's own --where.")]
    identity: Identity


class LinkToHubOptions(TypedDict, total=False):
    """How a site reaches its hub."""

    proxy: Annotated[str | None, Option("URL", "The HTTP proxy through which to reach the hub. Default: none.")]


class SiteTableOptions(BudgetOptions, UnitOptions, ScopeOptions, ReadingOptions, total=False):
    """How a site reads its table."""

    mapping: ColumnMapping
    drop: Annotated[Sequence[str], _list("COL", "Neither name nor use a column.")]


class _Purposes(TypedDict, total=False):
    purpose: Annotated[Names, _list("TEXT", "Allow only these purposes. Default: the job file's, or any.")]


class PinOptions(_Purposes, total=False):
    """Which jobs a site takes. Each replaces what its job file says."""

    target: Annotated[Names, _list("COL", "Allow only these targets. Default: the job file's, or any.")]
    kind: Annotated[Names, _list("KIND", "Allow train, stats or evaluate. Default: the job file's, or any.")]


class SiteOptions(SitePolicyOptions, PinOptions, _Delta, SiteTableOptions, total=False):
    """What a site's operator decides about a table: how it is read, and which runs may use it."""


class _JobFile(TypedDict, total=False):
    job: JobPath


class OwnQualityOptions(_JobFile, SiteTableOptions, total=False):
    """The options of `hushfit.federate.quality`."""

    identity: Identity


class JoinOptions(_JobFile, SiteOptions, LinkToHubOptions, total=False):
    """The options of `hushfit.federate.join`."""

    positive: Annotated[Any, Option("CLASS", "Check before connecting that --target has this class.", typed=str)]


class ApproveOptions(SiteOptions, total=False):
    """The options of `hushfit.federate.approve`."""

    job: Required[JobPath]
    name: Annotated[str | None, Option("NAME", "Replaces an approval of this name. Default: from the job.")]
    runs: Annotated[int | None, Option("N", "Allow only so many runs. Default: as many as the budget fits.")]


class JoinModelOptions(SitePolicyOptions, _Purposes, _Delta, TorchRecordOptions, LinkToHubOptions, total=False):
    """The options of `hushfit.federate.join_model`."""


class TrainModelOptions(BufferedSumOptions, total=False):
    """The options of `hushfit.federate.train_model`."""

    batch_size: Required[Annotated[int, Option("N", "The units in a step on average, at all sites together.")]]
    steps: Annotated[int | None, Option("N", "The number of steps. Give this or `epochs`.")]
    epochs: Annotated[float | None, Option("N", "The number of passes over the units. Give this or `steps`.")]
    clip: Annotated[Any, Option("NORM", "The bound on each unit's gradient, as for `hushfit.Training`.", "auto")]
    count: Annotated[float | None, Option("N", "The public number of units at all sites. Default: learned.")]
    algorithm: Annotated[
        Literal["steps", "fedavg"], Option("NAME", "Sum every step's gradients, or average local updates.", "steps")
    ]
    protect: Annotated[Literal["unit", "site"], Option("WHOM", "Protect each unit or, with fedavg, each site.", "unit")]
    local_steps: Annotated[int | None, Option("N", "With fedavg: a site's steps between two averages.")]
    local_lr: Annotated[float | None, Option("RATE", "With fedavg: the learning rate of those steps.")]
    compression: Annotated[Any, Option("HOW", "A `hushfit.federate.Compression`, to send fewer bytes.")]


class SimulateModelOptions(TrainModelOptions, TorchRecordOptions, total=False):
    """The options of `hushfit.federate.simulate_model`."""


# Two organisations.


class PsiOptions(PartnerOptions, IdRuleOptions, OwnRowsOptions, total=False):
    """The options of `hushfit.psi`."""


class SharedSumOptions(_Delta, _Where, total=False):
    """What a noisy sum over the shared people needs. `epsilon` and `bounds` must be given, alike on both sides."""

    epsilon: Annotated[float | None, Option("E", "With --sum: what each side spends.")]
    bounds: Annotated[
        Sequence[float] | None,
        Option("LOW HIGH", "With --sum: the range of one person's total.", typed=tuple[float, float]),
    ]
    holder: Annotated[
        Literal["me", "partner"] | None,
        Option("me|partner", "With --sum: whose column it is, if both tables have one of that name.", typed=str),
    ]
    unit: Annotated[str | None, Option("COL", "With --sum: the budget's unit, or 'row'. Default: the ID's column.")]
    decimal: Annotated[Literal[".", ","] | None, Option("MARK", "With --sum: '.' (the default) or ','.", typed=str)]
    plot: PlotFile
    abandon: Abandon


class PsiSumOptions(SharedSumOptions, PsiOptions, total=False):
    """The options of `hushfit.psi_sum`."""


class LinkOptions(OwnRowsOptions, IdRuleOptions, total=False):
    """How a table is read and linked to a partner's, which holds other columns of the same people."""

    id: Required[Annotated[str, Option("COL", "The column that says whose each row is.")]]
    kind: Annotated[str | None, Option("text|phone|email", "What --id holds. Default: text.")]
    max_partner_ids: Annotated[int | None, Option("N", "Refuse a partner who brings more IDs.")]


class _JointModel(PrivacyOptions, ColumnOptions, total=False):
    schema: Annotated[Any, Option("FILE", "Declared, public facts about the columns.", typed=Path)]


class _OwnSide(TypedDict, total=False):
    target: Annotated[str | None, Option("COL", "The column to predict, on the side that has it.")]
    unit: Annotated[str | None, Option("COL", "Your budget's unit, a column or 'row', if it isn't --id.")]
    keep_shared: Annotated[bool, _switch("Open no model: each side keeps a share.")]


class JointRunOptions(_OwnSide, _JointModel, LinkOptions, total=False):
    """One side's part in training on both sides' columns."""


class VerticalTrainOptions(PartnerOptions, JointRunOptions, total=False):
    """The options of `hushfit.vertical.train`."""


class VerticalSimulateOptions(_JointModel, LinkOptions, TargetOptions, total=False):
    """The options of `hushfit.vertical.simulate` and `hushfit.vertical.explore`."""


class ScoreTermsOptions(TypedDict, total=False):
    """What joint scoring opens of each person, and how often."""

    above: Annotated[
        float | None, Option("P", "Open only whether the probability, or number, is at least P. Both sides give it.")
    ]
    exact: Annotated[bool, _switch("Round and refuse nothing, which can give away the sender's rows. Both give it.")]
    most_scores: Annotated[
        int | None, Option("N", "On the side without --out: how often a year one person may be scored. Default: 3.")
    ]


class VerticalScoreOptions(PartnerOptions, ScoreTermsOptions, LinkOptions, total=False):
    """The options of `hushfit.vertical.score`."""


# Enclaves' policies.


class PoolOptions(UnitOptions, total=False):
    """What the owners agree on before they pool their tables."""

    separate_ids: Annotated[bool, _switch("With --unit: no person is at two owners. It halves the noise.")]
    delta: Annotated[float, Option("D", "The δ of every owner's budget.", 1e-6)]
    decimal: Annotated[Literal[".", ","], Option("MARK", "The decimal mark that all owners write.", ".", str)]


class _Epsilon(TypedDict, total=False):
    epsilon: Epsilon


class TrainPolicyOptions(_Epsilon, PoolOptions, ColumnOptions, OutcomeOptions, total=False):
    """The options of `hushfit.enclaves.train_policy`."""

    schema: Declared
    date_order: Annotated[
        Literal["dmy", "mdy"], Option("ORDER", "How they all mean 03/04/2020: dmy or mdy.", "dmy", str)
    ]


class StatsPolicyOptions(StatisticOptions, OwnStatisticOptions, PoolOptions, total=False):
    """The options of `hushfit.enclaves.stats_policy`."""

    epsilon: Required[Annotated[float, Option("E", "What every owner spends on the answer.")]]


# Learning on devices.


class DevicePlanOptions(TypedDict, total=False):
    """Who adds a task's noise, and how its ε is shared among rounds."""

    noise: Annotated[
        Literal["aggregators", "local"],
        Option("WHO", "aggregators, or local to trust neither, which needs far more devices.", "aggregators", str),
    ]
    rounds: Annotated[int | None, Option("N", "How many rounds the task has. Default: 14.")]
    devices: Annotated[int | None, Option("N", "How many devices you expect. It tunes how ε is shared out.")]


class DeviceTaskOptions(_Epsilon, DevicePlanOptions, OutcomeOptions, total=False):
    """The options of `hushfit.device.init`."""

    maker: Annotated[str | None, Option("NAME", "Who is asking, as the consent text names them.")]
    purpose: Annotated[Any, Option("TEXT", "What the model is for, in a sentence.", typed=str)]
    title: Annotated[Any, Option("TEXT", "The app's name. Default: the target's.", typed=str)]
    labels: Annotated[Any, Option("FILE", "Those three and the form's labels, in English and Chinese.", typed=Path)]
    delta: Annotated[float, Option("D", "The δ of each device's guarantee.", 1e-6)]
    positive: Annotated[Any, Option("CLASS", "Predict this class against all others.", typed=str)]
    task: Annotated[
        Literal["classification", "regression", "count", "amount"] | None,
        Option("KIND", "classification, regression, count or amount. Default: by the target's kind.", typed=str),
    ]
    drop: Annotated[Sequence[str], _list("COL", "Leave a column out. May be repeated.")]


class DeviceRoundOptions(TypedDict, total=False):
    """The options of `hushfit.device.train`."""

    round_seconds: Annotated[
        float | None, Option("SECONDS", "Close a round after so long. Default: a day, unless --round-uploads is given.")
    ]
    round_uploads: Annotated[
        int | None, Option("N", "Close a round once its side's part of so many devices has uploaded.")
    ]
    ca_cert: Annotated[
        Place | None, Option("FILE", "The authority of the aggregators' certificates.", typed=Path, rare=True)
    ]


class DeviceSimulationOptions(DevicePlanOptions, TableRunOptions, total=False):
    """The options of `hushfit.device.simulate`."""

    dropout: Annotated[float, Option("SHARE", "The chance that a device misses a round. Default: 0.", 0.0)]
    all_proofs: Annotated[bool, _switch("Make and check every device's shares and proof, not a few. It is slow.")]
