"""What a vertical run leaves behind: the usual run folder, or one party's share of a model that stays secret."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors.numpy

from hushfit.runs.label import PartyRecord, ScopeRecord, Stage, VerticalRecord
from hushfit.runs.log import RunLog
from hushfit.runs.receipt import Receipt
from hushfit.runs.release import UnsavedRun, make_label
from hushfit.runs.run import Run
from hushfit.system.signing import PublicKey
from hushfit.system.versioned import StoredFile
from hushfit.system.wire import Array, Message, digest_of_fields, encode, parse
from hushfit.table_model.encoding import terms_of
from hushfit.table_model.profile.preparation import LARGEST_SHARE
from hushfit.table_model.queries.definitions import CompleteSchema
from hushfit.table_model.schema import Schema, SchemaOrigin
from hushfit.tabular.training.release import warnings_for
from hushfit.vertical.protocol import VerticalOutcome
from hushfit.vertical.regression.descent import LEAD
from hushfit.vertical.regression.features import Features

_PUBLIC = (
    "The table's column names, separator and encoding.",
    "The options of the run, and whatever either party's schema declares.",
)
_CHEATING = "A party that departs from the protocol."
_COLLUSION = "A party that departs from the protocol, or that colludes with the dealer."
_LIMITS = (
    "Between the two parties: who is in both tables, and how many people each holds.",
    "What a joint score reveals about the columns of the person who is scored.",
    "Between the two parties: whether the other's table passed its checks.",
)


def vertical_run(
    outcome: VerticalOutcome,
    receipt: Receipt,
    keys: tuple[PublicKey, PublicKey],
    started: str,
    log: RunLog,
    consent: str | Sequence[str] | None,
) -> Run:
    """The unsaved run, with its label.

    `keys` are the lead's and the other party's. In a simulation they are the same. `consent` is this side's.
    """
    assert outcome.model is not None
    paid = receipt.guarantee
    most = paid.allowance.share(LARGEST_SHARE)
    share = outcome.schemas.share
    terms = outcome.terms
    noise = outcome.schemas.precision
    source = SchemaOrigin(run=paid.run, unit=paid.unit, mu_squared=most.mu_squared, slack=most.slack, precision=noise)
    schema = outcome.model.schema.model_copy(update={"learned_by": (source,)})
    model = dataclasses.replace(outcome.model, schema=schema)
    parties = (
        PartyRecord(name="The target's holder", public_key=keys[0].hex, columns=terms.lead.columns),
        PartyRecord(name="Its partner", public_key=keys[1].hex, columns=terms.other.columns),
    )
    dealer = terms.lead.dealer
    looks = max(paid.looks, terms.lead.looks, terms.other.looks)
    label = make_label(
        dataclasses.replace(receipt, guarantee=dataclasses.replace(paid, looks=looks)),
        outcome.plan,
        outcome.recipe.sensitivity,
        started=started,
        model="table",
        model_type="Distributed",
        vertical=VerticalRecord(
            parties=parties, simulated=keys[0] == keys[1], has_dealer=dealer is not None, dealer_key=dealer
        ),
        scope=ScopeRecord.of(consent=consent, ignore_consent=terms.lead.ignores_consent or terms.other.ignores_consent),
        stages=(
            Stage(name="profile", units="all", share=share),
            Stage(name="training", units="training", share=1 - share),
            Stage(name="metrics", units="held out", share=1 - share),
        ),
        **outcome.metrics.as_fields(),
        score_histogram=outcome.histogram,
        assumed_public=_PUBLIC,
        pre_processing_eda_hyperparameter_tuning=(
            "Kinds, formats, bins, categories, classes and the count were declared, or learned with noise inside ε. "
            "Training settings follow from ε and from noisy values alone."
        ),
        mechanisms=(
            "Discrete Gaussian histograms at each party; full-batch descent and Gaussian sums on secret shares, with "
            "the full noise added by each party. The plan's clip is twice a gradient's bound, to cover replacement."
        ),
    )
    label = label.model_copy(
        update={"not_covered": (*label.not_covered, _COLLUSION if dealer else _CHEATING, *_LIMITS)}
    )
    warnings = warnings_for(schema, outcome.metrics)
    if schema.features and not all(any(each.name in party.columns for each in schema.features) for party in parties):
        warnings.append("One party's columns were all dropped at this ε, so the model uses only the other's.")
    for warning in warnings:
        log.note(warning)
    weights = safetensors.numpy.save(model.tensors())
    return Run(label, model, unsaved=UnsavedRun(label, schema, weights, receipt, outcome.plan, log, warnings))


class ModelShare(Message):
    """One party's half of a model. `weights` alone is uniformly random, so only `digest` can show damage to it."""

    format: Literal[1] = 1
    run: str
    epsilon: float
    delta: float
    number: Literal[0, 1]
    described: CompleteSchema
    columns: tuple[str, ...]
    tables: list[Array]
    widths: tuple[int, int]
    offset: float
    weights: Array
    digest: bytes | None = None

    @classmethod
    def of(cls, outcome: VerticalOutcome) -> "ModelShare":
        terms = outcome.terms
        is_lead = outcome.weights.number == LEAD
        return cls(
            run=terms.lead.run,
            epsilon=terms.lead.epsilon,
            delta=terms.lead.delta,
            number=0 if is_lead else 1,
            described=outcome.schemas.joint,
            columns=(terms.lead if is_lead else terms.other).columns,
            tables=outcome.features.tables,
            widths=outcome.widths,
            offset=outcome.recipe.offset,
            weights=outcome.weights.words,
        )

    def to_bytes(self) -> bytes:
        return encode(self.model_copy(update={"digest": digest_of_fields(self.model_dump())}))

    @classmethod
    def read(cls, path: Path) -> "ModelShare":
        stored = StoredFile(path, "Copy it again.")
        with stored.reading():
            content = path.read_bytes()
        share = stored.read(content, parse, cls)
        if share.digest is not None and share.digest != digest_of_fields(parse(content)):
            raise stored.damaged()
        if not all(table.dtype == np.float64 and (np.abs(table) < 1e30).all() for table in share.tables):
            raise stored.damaged()
        levels = [(len(term.shares),) for term in terms_of(share.own_schema)]
        if [table.shape[:-1] for table in share.tables] != levels or share.features.width != share.widths[share.number]:
            raise stored.damaged()
        if (share.weights.shape, share.weights.dtype) != ((sum(share.widths),), np.uint64):
            raise stored.damaged()
        return share

    @property
    def own_schema(self) -> Schema:
        return Schema(columns=tuple(column for column in self.described.features if column.name in self.columns))

    @property
    def features(self) -> Features:
        return Features(self.tables, has_intercept=self.number == LEAD, bound=0)
