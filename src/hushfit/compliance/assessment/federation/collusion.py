"""What is left of a federated run's guarantee when more sites collude than its noise allows for."""

import math
from dataclasses import dataclass

from hushfit.privacy.gdp import PrivacyCost, epsilon_for
from hushfit.privacy.plan import LEAST_NOISE, PrivacyCurve
from hushfit.runs.label import FederationRecord, Label
from hushfit.runs.report.trust_wording import algorithm_of, may_share_no_noise


@dataclass(frozen=True)
class Coalition:
    """The coordinator with up to this many `sites`, and the fewest shares of noise that stay hidden from them."""

    sites: int
    shares: int


def hidden_shares(record: FederationRecord, colluders: int) -> int:
    """The fewest shares of noise in any sum that the coordinator and these sites can open, even by cheating.

    Raises `ValueError` if no site would have accepted the record's terms.
    """
    from hushfit.federated.protocol.terms import Protection  # Other runs needn't wait for it to load.

    return Protection.model_validate(
        {
            "size": record.most_in_a_sum,
            "threshold": record.least_in_a_sum,
            "colluders": colluders,
            "aggregation": record.aggregation,
            "key_holder": None if record.key_holder is None else 0,
        }
    ).honest


def is_sound(label: Label) -> bool:
    """Whether the label's terms are possible, and its shares of noise are those that sites add under them."""
    record = label.federation
    assert record is not None
    try:
        hidden = hidden_shares(record, record.colluders)
    except ValueError:
        return False
    unshared = may_share_no_noise(label) and record.noise_shared_among == 1
    return (unshared or record.noise_shared_among == hidden) and record.most_in_a_sum <= len(record.sites)


def larger_coalitions(record: FederationRecord) -> list[Coalition]:
    """Coalitions past the allowed one: the smallest, the largest that can't isolate a site, and the first that can."""
    # A sparse graph is only as dense as the allowed colluders need.
    sizes = () if record.aggregation == "sparse" else range(record.colluders + 1, record.most_in_a_sum)
    partial = [Coalition(sites, shares) for sites in sizes if (shares := hidden_shares(record, sites)) > 1]
    return [*dict.fromkeys(partial[:1] + partial[-1:]), Coalition(record.colluders + len(partial) + 1, 1)]


def epsilon_with(label: Label, shares: int) -> float | None:
    """An upper bound on the run's own ε, at the label's δ, if only so many shares of its noise stay hidden.

    Less noise raises an unsampled Gaussian's μ in proportion, whatever the questions were. Sampled steps lose more, so
    they are accounted afresh, as planned, and the rest is added at half of δ each. None means that no bound was found.
    """
    assert label.federation is not None
    plan = label.plan
    loss = max(1, label.federation.noise_shared_among / shares)
    rest = max(0, label.charged.mu_squared - plan.mu_squared) * loss
    if algorithm_of(label) == "unit_averaging":  # Only the count's noise was shared.
        return _rounded_up(epsilon_for(math.sqrt(plan.mu_squared + rest), label.delta))
    if plan.sampling_rate == 1:
        return _rounded_up(epsilon_for(math.sqrt(label.charged.mu_squared * loss), label.delta))
    if (noise := plan.noise_multiplier / math.sqrt(loss)) < LEAST_NOISE:
        return None
    # The grid of ε ends at a multiple of this μ, so it is well above the one that proportion would give.
    curve = PrivacyCurve(noise, plan.sampling_rate, plan.steps, PrivacyCost(9 * plan.mu_squared * loss, plan.slack))
    enough = curve.epsilons[curve.deltas <= label.delta / 2 - plan.slack]
    return _rounded_up(enough[0] + epsilon_for(math.sqrt(rest), label.delta / 2)) if len(enough) else None


def epsilon_at_two_sites(label: Label) -> float:
    """The run's own ε for someone whom two sites both hold. It assumes that no step samples."""
    return _rounded_up(epsilon_for(2 * math.sqrt(label.charged.mu_squared), label.delta))


def _rounded_up(epsilon: float) -> float:
    return math.ceil(epsilon * 100) / 100
