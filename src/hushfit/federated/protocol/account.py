"""What a site needs of its ledger."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from hushfit.errors import PolicyError
from hushfit.federated.protocol.site_filter import SiteFilter
from hushfit.federated.protocol.terms import FederationTerms
from hushfit.privacy.gdp import PrivacyCost


class AwaitsApproval(PolicyError):
    """Nothing stands in a run's way but a second person's approval."""


@dataclass(frozen=True)
class SiteQuote:
    """What a site's ledger would allow a run, and what the label must say of that site."""

    delta: float
    allowance: PrivacyCost
    looks: int
    ignores_consent: bool = False
    allows_reuse: bool = False


class SiteAccount(Protocol):
    """The site's ledger, and a safe place for its privacy filters."""

    @property
    def ignores_consent(self) -> bool: ...

    def quote(self, run: str, epsilon: float, delta: float | None) -> SiteQuote: ...

    def check(self, terms: FederationTerms, builds_on: Sequence[str]) -> None:
        """Raises whatever else would stop the run here, while no site has been charged."""

    def require_approval(self, terms: FederationTerms, *, asks: bool) -> None:
        """Raises `AwaitsApproval` if the run lacks one that it needs. With `asks`, it leaves a request for it."""

    def charge(self, terms: FederationTerms, quote: SiteQuote) -> None:
        """Spends all of `quote`. After a crash at any point, either nothing is spent or `unfinished` has the run."""

    def save(self, site_filter: SiteFilter) -> None: ...

    def finish(self, site_filter: SiteFilter, release: Mapping[str, bytes]) -> None:
        """Saves a finished filter together with what the run released, so that a crash loses neither."""

    def unfinished(self) -> SiteFilter | None:
        """The run that a crash cut short. The site then serves no other, so that a crash can't bring a new charge."""
