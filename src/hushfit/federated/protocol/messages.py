"""What the coordinator and a site say to each other, around the bytes of the aggregation scheme and of the task."""

import hashlib
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hushfit.federated.aggregation.encoding import Encoding
from hushfit.federated.aggregation.scheme import VectorSpec
from hushfit.federated.protocol.job import OptionalJob
from hushfit.federated.protocol.site_filter import QueryCost
from hushfit.federated.protocol.terms import FederationTerms, RunId
from hushfit.system.wire import Message, encode

Number = Annotated[int, Field(ge=0, lt=2**63)]
# Left out when false, so that what was sent or digested before it existed keeps its bytes.
_Flag = Annotated[bool, Field(exclude_if=lambda flag: not flag, repr=False)]


class SiteHello(Message):
    """The coordinator's first request: the run's ε, δ and job, and a digest of what the site must have alike."""

    kind: Literal["hello"] = "hello"
    epsilon: float
    delta: float | None
    alike: bytes = b""
    job: OptionalJob = None
    dry_run: _Flag = False


class SiteOffer(Message):
    """What a site could give. `task` names what it serves, such as a header.

    It follows from the site's options and budget. The rows have a part only in which budget that is, if none was named.
    """

    nonce: bytes
    task: bytes
    unit: str
    delta: float
    mu_squared: Annotated[float, Field(gt=0)]
    slack: Annotated[float, Field(gt=0, lt=1)]
    looks: Number
    full_noise: bool
    ignores_consent: bool = False
    allows_reuse: bool = False


class Proposal(Message):
    """The run's terms, for a site to accept.

    With `commit`, the site is charged. Without, it only says whether it would agree.

    `builds_on` names the runs whose schema or weights this one starts from, which a site may have revoked. In a
    `dry_run` no commitment follows, so the site leaves no request for an approval.

    With `restart_at`, a run that has been charged begins again at the question of that number, on what is left.
    """

    kind: Literal["proposal"] = "proposal"
    terms: FederationTerms
    commit: bool
    builds_on: Annotated[tuple[RunId, ...], Field(max_length=10_000)] = ()
    dry_run: _Flag = False
    restart_at: Annotated[Number | None, Field(exclude_if=lambda number: number is None)] = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.commit and self.dry_run:
            raise ValueError("a dry run commits to nothing")
        return self


class BalanceCall(Message):
    """Asks a site what is left of the run's charge. It changes nothing there."""

    kind: Literal["balance"] = "balance"


class SiteBalance(Message):
    """The share of its charge that a site has left, and those parts of its offer that an upgrade can change."""

    share_left: Annotated[float, Field(ge=0, le=1)]
    task: bytes
    ignores_consent: bool


class SiteQuery(Message):
    """A query for the site's task, with its privacy cost. The site holds the answer until it is called for.

    With `repeated`, so many bytes of the last query's content come before this `content`.
    """

    kind: Literal["question"] = "question"
    number: Number
    content: bytes
    price: QueryCost
    repeated: Annotated[int, Field(ge=0, exclude_if=lambda count: not count)] = 0

    @property
    def digest(self) -> bytes:
        return hashlib.sha256(b"hushfit-question-1" + encode(self)).digest()


class Turn(Message):
    """A request of the aggregation scheme, outside the one in which sites contribute."""

    kind: Literal["turn"] = "turn"
    round: Number
    members: tuple[int, ...] | None
    request: bytes


class RoundHeader(Message):
    """What all sites of a round must have been told alike. `questions` has each one's digest, and so each model's."""

    questions: tuple[bytes, ...]
    width: Annotated[int, Field(ge=1, lt=2**31)]
    encoding: Encoding

    @property
    def spec(self) -> VectorSpec:
        digest = hashlib.sha256(b"hushfit-heading-1" + encode(self)).digest()
        return VectorSpec(digest, self.encoding.sent(self.width), self.encoding.bits)


class ContributionCall(Message):
    """Asks for the site's answer to the last `SiteQuery`, with its noise and under its masks."""

    kind: Literal["call"] = "call"
    round: Number
    members: tuple[int, ...] | None
    request: bytes
    heading: RoundHeader


class Ping(Message):
    """Asks whether a site that was left out is back."""

    kind: Literal["ping"] = "ping"


class Farewell(Message):
    """Ends the run. `release` has the released files, or none if the run was given up."""

    kind: Literal["farewell"] = "farewell"
    release: dict[str, bytes]


Part = Annotated[
    SiteHello | Proposal | BalanceCall | SiteQuery | Turn | ContributionCall | Ping | Farewell,
    Field(discriminator="kind"),
]


class SiteRequest(Message):
    """One message to a site, whose parts are handled in order."""

    version: Literal[1] = 1
    ticket: bytes
    run: RunId
    parts: Annotated[tuple[Part, ...], Field(max_length=4)]


class SiteRefusal(Message):
    """A site's refusal of one part. `reason` never depends on the site's rows."""

    reason: Annotated[str, Field(max_length=1000)]
    awaits_approval: _Flag = False


class SiteReply(Message):
    """A site's answer to each part of the request that had this ticket."""

    ticket: bytes
    parts: tuple[bytes | SiteRefusal, ...]
