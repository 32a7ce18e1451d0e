"""The messages of a table's federated run."""

from typing import Annotated, Literal

import cbor2
from pydantic import Field

from hushfit.federated.protocol.job import LONGEST_NAME
from hushfit.federated.tables.batches import MOST_PARTS
from hushfit.system.wire import Message
from hushfit.table_model.queries import calibration, definitions, gradient, metrics
from hushfit.table_model.queries.definitions import OwnFormat

# Goes up whenever a run's queries or rounds change, since a checkpoint then answers other questions.
QUERIES_VERSION = 4


class Header(Message):
    """What a site with a table tells the coordinator. It is assumed public, as options are."""

    kind: Literal["table"] = "table"
    columns: tuple[str, ...]
    separator: str | None
    where: tuple[str, ...] = ()
    consent: str | tuple[str, ...] | None = None
    queries_version: int = 1


class OwnClass(Message):
    """A request that each site learn for itself, with noise, whether its outcome's values suit the class to predict."""

    kind: Literal["own class"] = "own class"
    column: str
    positive: Annotated[str, Field(max_length=LONGEST_NAME)]
    is_event: bool


# Every unit pays for these, so they can share a sum.
ProfileQuery = (
    definitions.UnitCount
    | definitions.UnitSizes
    | definitions.Shapes
    | definitions.DistinctValues
    | definitions.Levels
    | definitions.Ranges
    | definitions.Spellings
    | definitions.Beginnings
    | definitions.EventTimes
    | definitions.KeyCounts
    | OwnFormat
    | OwnClass
)


class BatchPart(Message):
    """One query of a `Batch`. Its share of the batch's μ² is in proportion to its `weight`."""

    question: Annotated[ProfileQuery, Field(discriminator="kind")]
    weight: Annotated[float, Field(gt=1e-15, lt=1e4)]


class Batch(Message):
    """Several queries in one sum, whose answers a site joins as `batches.joined` says."""

    kind: Literal["batch"] = "batch"
    parts: Annotated[tuple[BatchPart, ...], Field(min_length=1, max_length=MOST_PARTS)]


MOST_SPELLINGS = 100
_ClassName = Annotated[str, Field(max_length=LONGEST_NAME)]


class TableQuery(Message):
    """One query to a site, of a kind that sites answer. `columns` has the run's spelling of the shared names.

    `same_class` has pairs of the target's values, of which the site reads the first as the second.
    """

    columns: tuple[str, ...]
    same_class: Annotated[tuple[tuple[_ClassName, _ClassName], ...], Field(max_length=MOST_SPELLINGS)] = ()
    question: Annotated[
        Batch
        | calibration.ErrorSizes
        | calibration.ShiftErrors
        | calibration.SlopeErrors
        | metrics.Figures
        | metrics.Survey
        | metrics.OutcomesByScore
        | gradient.Covariance
        | gradient.Gradient,
        Field(discriminator="kind"),
    ]

    @property
    def content(self) -> bytes:
        """Its CBOR, with the fields in the order of their definition.

        The schema, the weights and the design then come before all that changes from pass to pass, so `abridged` can
        leave them out.
        """
        return cbor2.dumps(self.model_dump(exclude=None if self.same_class else {"same_class"}))
