"""Each party's private profile of its own columns, and the schema that the two make together."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, TypeAdapter

from hushfit.errors import InputError, ProtocolError
from hushfit.io.table import Table
from hushfit.io.text import names_of
from hushfit.multiparty.messages import swap
from hushfit.multiparty.openings import Openings
from hushfit.net.channel import Channel
from hushfit.privacy.filter import PrivacyFilter
from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.units import Units
from hushfit.system.wire import Message, decode, encode
from hushfit.table_model.profile.preparation import LARGEST_SHARE, PURPOSE, precision_of, prepare, worst_of
from hushfit.table_model.queries.definitions import CompleteSchema
from hushfit.table_model.queries.local import LocalBackend
from hushfit.table_model.schema import Precision, Schema
from hushfit.vertical.job import PROFILE_PART, VerticalJob
from hushfit.vertical.terms import MOST_PEOPLE, VerticalTerms


class Profile(Message):
    """A party's noisy schema as JSON, and the share of the run's cost that it took."""

    learned: str
    share: Annotated[float, Field(gt=0, le=LARGEST_SHARE * (1 + 1e-9))]


@dataclass(frozen=True)
class Schemas:
    """Each party's noisy schema, and the two joined.

    `share` is the part of the run's allowance that both profiles took together.
    """

    lead: Schema
    other: Schema
    joint: Schema
    share: float
    precision: Precision


def profile_jointly(
    channel: Channel, job: VerticalJob, shared: Table, terms: VerticalTerms, allowance: PrivacyCost, openings: Openings
) -> Schemas:
    """Profiles the `shared` people's rows, and swaps the result with the partner.

    Privacy claim: this costs `share` of the allowance under both relations. A party that takes the part p spends p/2,
    all on histograms whose cells get independent noise and in which a person fills one cell. Replacing a person's
    values at that party changes at most two cells of each by one, which composes to p, slack included. Adding a
    person changes one cell at both parties, which costs the mean of their p. Neither passes the larger p.
    """
    part = allowance.share(PROFILE_PART)
    profile = decode(openings.keep("profile", lambda: encode(_own_profile(job, shared, part))), Profile)
    told = swap(channel, profile)
    openings.pin("profile", encode(told))
    own = Schema.model_validate_json(profile.learned)
    try:
        theirs = Schema.model_validate_json(told.learned)
        lead, other = (own, theirs) if job.is_lead else (theirs, own)
        joint = _joined(lead, other, terms)
    except ValueError:
        raise ProtocolError("The partner's profile doesn't fit the terms. Check that both run one version.") from None
    if joint.task is not None and joint.task.kind == "multiclass":
        openings.end()
        raise InputError(
            "The noisy profile found more than two classes, so no model was made. The run's budget is spent. "
            "Next time, name one with --positive, or add --task regression."
        )
    # What the partner declared is unknown here, so each party counts as if it was given its levels.
    precision = worst_of([precision_of(each, each.count or 1, part) for each in (lead, other)])
    return Schemas(lead, other, joint, max(told.share, profile.share), precision)


def _own_profile(job: VerticalJob, shared: Table, cost: PrivacyCost) -> Profile:
    privacy_filter = PrivacyFilter(cost)
    backend = LocalBackend.unsplit(shared, Units.of_rows(shared.cells.height))
    keep = frozenset(map(shared.column, names_of(job.options.keep)))
    own = prepare(
        backend, job.declared, by_person=False, keep=keep, privacy_filter=privacy_filter, on_column=lambda: None
    )
    return Profile(learned=own.model_dump_json(), share=privacy_filter.taken[PURPOSE])


def _joined(lead: Schema, other: Schema, terms: VerticalTerms) -> Schema:
    for schema, offer in ((lead, terms.lead), (other, terms.other)):
        named = tuple(column.name for column in schema.columns)
        if named != offer.columns or not 0 < (schema.count or 0) < 2 * MOST_PEOPLE:
            raise ValueError("other columns than were offered, or no count")
    if other.task is not None or lead.task is None or lead.task.target not in terms.lead.columns:
        raise ValueError("the target is at the wrong party")
    if lead.task.has_log_link or len(lead.task.roles) > 1 or lead.task.increasing or lead.task.decreasing:
        raise ValueError("a task that vertical training can't learn")
    count = round(((lead.count or 0) + (other.count or 0)) / 2)
    joint = Schema(count=count, task=lead.task, columns=lead.columns + other.columns)
    return TypeAdapter(CompleteSchema).validate_python(joint)
