"""The tests of the training step itself, which every kind of run gets."""

from hushfit.audit import canaries, clipping
from hushfit.audit.findings import Claim
from hushfit.evidence.label import Label
from hushfit.privacy.gdp import Allowance
from hushfit.privacy.plan import Plan
from hushfit.privacy.units import Units
from hushfit.training.engine import Engine
from hushfit.workflows.findings import Findings

USUAL_CANARIES = 20_000


def audit_step(engine: Engine, units: Units, label: Label, canary_count: int = USUAL_CANARIES) -> Findings:
    """The canaries go through the label's plan on a throw-away model, so they never touch the released one."""
    record = label.plan
    allowance = Allowance(record.mu_squared, record.slack)
    plan = Plan(allowance, record.divisor / record.sampling_rate, record.sampling_rate, record.steps)
    return {
        "empirical_epsilon": canaries.attack(plan, Claim(label.epsilon, label.delta, label.mu), canary_count),
        "clipping": clipping.attack(engine, units),
    }
