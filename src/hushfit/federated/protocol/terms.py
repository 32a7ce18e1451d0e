"""The terms of a federated run, which every site checks against its own policy before it is charged."""

import hashlib
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal, Self, cast, get_args

from pydantic import Field, model_validator

from hushfit.errors import InputError, PolicyError
from hushfit.federated.aggregation.bfv import load_tenseal
from hushfit.federated.aggregation.homomorphic import Homomorphic
from hushfit.federated.aggregation.masking import Masking, neighbours_for
from hushfit.federated.aggregation.scheme import AggregationScheme, RoundTerms
from hushfit.federated.aggregation.unmasked import Unmasked
from hushfit.federated.protocol.job import OUTCOME_OPTIONS, Job, OptionalJob
from hushfit.federated.protocol.roster import Roster
from hushfit.io.booleans import keys_meaning
from hushfit.io.text import fold_name, names_of
from hushfit.options import SitePolicyOptions
from hushfit.privacy.gdp import PrivacyCost
from hushfit.system.option_groups import filled
from hushfit.system.wire import Message, encode

Aggregation = Literal["masks", "sparse", "homomorphic", "unmasked"]
AGGREGATIONS = get_args(Aggregation)
_WHEREVER_SAID = "Change the option, or the job file if that states it."
RUN_ID = r"^[0-9]{8}-[0-9a-f]{10}$"
RunId = Annotated[str, Field(pattern=RUN_ID)]


class Protection(Message):
    """How a run's sums are protected, and from how many colluding sites.

    A sum is of `size` sites at most and of `threshold` at least, of which `colluders` may side with the coordinator.

    Even alone, a site knows its own share of the noise, so it counts as one colluder.
    """

    size: int
    threshold: int
    colluders: Annotated[int, Field(ge=0)]
    aggregation: Aggregation = "masks"
    key_holder: int | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.size / 2 < self.threshold <= self.size or self.size < 2:
            raise ValueError("a sum needs more than half of its sites")
        if self.colluders >= self.size:
            raise ValueError("a sum needs a site that doesn't collude")
        if (self.aggregation == "homomorphic") == (self.key_holder is None):
            raise ValueError("homomorphic aggregation needs a key holder, and no other kind has one")
        return self

    @classmethod
    def chosen(cls, size: int, threshold: int | None, colluders: int, aggregation: str, key_holder: int | None) -> Self:
        """The protection that a user's options ask for. By default a third of the sites may drop out."""
        threshold = math.ceil(2 * size / 3) if threshold is None else threshold
        if aggregation not in AGGREGATIONS:
            raise InputError(f"--aggregation is one of {', '.join(AGGREGATIONS)}, not {aggregation!r}.")
        if size < 2:
            raise InputError("A federation needs at least two sites. For one table, use `hushfit train`.")
        if not size / 2 < threshold <= size:
            raise InputError(
                f"With {size} sites in a sum, --min-sites lies between {size // 2 + 1} and {size}. {_WHEREVER_SAID}"
            )
        if not 0 <= colluders < size:
            raise InputError(f"With {size} sites in a sum, --colluders lies between 0 and {size - 1}. {_WHEREVER_SAID}")
        if (aggregation == "homomorphic") == (key_holder is None):
            raise InputError("--aggregation homomorphic and --key-holder SITE go together. Give both or neither.")
        if key_holder is not None:
            load_tenseal()  # Its absence must show before any charge.
        kind = cast(Aggregation, aggregation)
        return cls(size=size, threshold=threshold, colluders=colluders, aggregation=kind, key_holder=key_holder)

    @property
    def honest(self) -> int:
        """The fewest honest sites whose noise is sure to be in any sum that is opened. At 1, each adds all of it.

        Unless any two sets of `threshold` sites share an honest one, colluders could get two different sums opened.
        """
        if self.aggregation == "unmasked" or 2 * self.threshold <= self.size + self.colluders:
            return 1
        return max(1, self.threshold - self.colluders)

    def scheme(self) -> AggregationScheme:
        if self.key_holder is not None:
            return Homomorphic(self.key_holder)
        if self.aggregation == "sparse":
            return Masking(neighbours_for(self.size, self.threshold, self.colluders))
        return Unmasked() if self.aggregation == "unmasked" else Masking()


class FederationTerms(Message):
    """The terms of one run, to which every site agrees.

    `nonces` has a fresh one from each site that takes part, by its number, so that no run can be replayed.
    """

    run: RunId
    roster: bytes
    nonces: dict[int, bytes]
    epsilon: float
    delta: float
    mu_squared: Annotated[float, Field(gt=0)]
    slack: Annotated[float, Field(gt=0, lt=1)]
    unit: str
    protection: Protection
    job: OptionalJob = None

    @property
    def allowance(self) -> PrivacyCost:
        return PrivacyCost(self.mu_squared, self.slack)

    @property
    def buffered(self) -> bool:
        """Whether each sum is of whichever sites are ready first."""
        return self.protection.size < len(self.nonces)

    @property
    def digest(self) -> bytes:
        return hashlib.sha256(b"hushfit-terms-1" + encode(self)).digest()

    def cohort(self, roster: Roster, round_: int, members: Iterable[int]) -> RoundTerms:
        keys = {site: bytes.fromhex(roster.sites[site].signing_key) for site in sorted(members)}
        return RoundTerms(self.digest, round_, keys, self.protection.threshold)


@dataclass(frozen=True)
class SitePolicy:
    """The least that a site accepts, whatever the coordinator asks. `epsilon` is the most that the run may cost.

    `key_holder` is the one site that it trusts with the key of homomorphic sums. `targets`, `purposes` and `kinds` pin
    the jobs that it takes, and each allows any while it is empty. So does `outcome`, which pins a model's `target`,
    its `positive` class if it has that key, and exactly which column is the event, the exposure and the weight.
    """

    epsilon: float = 1.0
    min_sites: int = 2
    colluders: int = 1
    trust_nobody: bool = False
    allow: Collection[str] = ()
    key_holder: str | None = None
    targets: Collection[str] = ()
    purposes: Collection[str] = ()
    kinds: Collection[str] = ()
    outcome: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, options: SitePolicyOptions) -> "SitePolicy":
        chosen = filled(SitePolicyOptions, options)
        chosen["allow"] = names_of(chosen["allow"])
        return cls(**chosen)

    def __post_init__(self) -> None:
        if unknown := [name for name in self.allow if name not in ("sparse", "unmasked")]:
            raise InputError(f"--allow takes sparse or unmasked, not {unknown[0]!r}. See also --key-holder.")
        if self.min_sites < 1 or self.colluders < 0:
            raise InputError("--min-sites is at least 1, and --colluders at least 0.")
        if self.key_holder is not None:
            load_tenseal()  # Its absence must show before any charge.

    def check_possible(self, roster: Roster) -> None:
        """Refuses an operator's options that no run of this federation could meet."""
        names = [site.name for site in roster.sites]
        if self.min_sites > len(names):
            raise InputError(
                f"--min-sites is {self.min_sites}, and the federation has {len(names)} sites, so this site would "
                "refuse every run. Lower it."
            )
        if self.key_holder is not None and not _is_among(self.key_holder, names):
            raise InputError(f"--key-holder names {self.key_holder!r}. Name one of the sites: {', '.join(names)}.")

    def check_epsilon(self, epsilon: float) -> None:
        if not epsilon <= self.epsilon:
            raise PolicyError(f"The run asks for ε = {epsilon:g}, and this site allows at most ε = {self.epsilon:g}.")

    def check_job(self, job: Job | None) -> None:
        """Refuses a job outside the pins. Leaving a thing unsaid passes none of them.

        Only a PyTorch run has no job. `targets` must hold every column of a model's outcome, and lets in a job that has
        no target only if `kinds` names its kind.
        """
        job = job or Job(kind="pytorch")
        if self.kinds and not _is_among(job.kind, self.kinds):
            raise PolicyError(f"This site takes no {job.kind} jobs.")
        if self.purposes and not (job.purpose and _is_among(job.purpose, self.purposes)):
            fault = f"doesn't allow the purpose {job.purpose[:200]!r}" if job.purpose else "needs a stated purpose"
            raise PolicyError(
                f"This site {fault}. Give the agreed --job or --purpose, or have its operator approve this one."
            )
        if self.targets and job.target is None and not self.kinds:
            raise PolicyError(f"This site allows only certain targets, and a {job.kind} job has none.")
        for name in job.outcomes if self.targets else ():
            if not _is_among(name, self.targets):
                raise PolicyError(f"This site doesn't allow {name[:200]!r} as a target, or as part of an outcome.")
        if self.outcome and job.target is not None:
            self._check_outcome(job)

    def _check_outcome(self, job: Job) -> None:
        asked = job.chosen | {"target": job.target}
        for role in ("target", *OUTCOME_OPTIONS):
            if fold_name(asked.get(role, "")) != fold_name(self.outcome.get(role, "")):
                raise PolicyError(f"The job has another {role} than this site's job file. Give the agreed --job.")
        positive = self.outcome.get("positive")
        if positive is not None and {*keys_meaning(job.positive or "")} != {*keys_meaning(positive)}:
            raise PolicyError(f"This site's job file is for the class {positive[:100]!r}. Give the agreed --job.")

    def check(self, terms: FederationTerms, roster: Roster) -> None:
        protection = terms.protection
        self.check_job(terms.job)
        self.check_epsilon(terms.epsilon)
        if protection.threshold < self.min_sites:
            raise PolicyError(
                f"The run would open sums of {protection.threshold} sites, and this site needs {self.min_sites}."
            )
        if protection.key_holder is not None:
            if fold_name(holder := roster.sites[protection.key_holder].name) != fold_name(self.key_holder or ""):
                raise PolicyError(f"This site takes part in such a run only with --key-holder {holder!r}.")
        elif protection.aggregation not in ("masks", *self.allow):
            raise PolicyError(f"This site takes part in such a run only with --allow {protection.aggregation}.")
        if protection.colluders < self.colluders and protection.honest > 1 and not self.trust_nobody:
            raise PolicyError(
                f"The run's noise allows for {protection.colluders} colluding sites, and this site needs "
                f"{self.colluders}."
            )


def _is_among(name: str, allowed: Collection[str]) -> bool:
    return fold_name(name) in map(fold_name, names_of(allowed))
