"""Which techniques stop which attackers, and the search for the smallest set that fits."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from hushfit.errors import InputError

ATTACKERS = ("recipient", "coordinator", "partner", "host", "administrator", "thief", "staff")
MOVEMENTS = ("pooled", "sites", "columns", "devices", "enclave")
COSTS = ("low", "medium", "high")
# Our own rule of thumb. No law names a value.
EPSILON_RANGES = {"health": (0.1, 1.0), "personal": (1.0, 3.0), "low": (3.0, 8.0)}


@dataclass(frozen=True)
class Technique:
    """A privacy technique: the attackers that it `stops`, its cost, and the commands that use it.

    `carries` lists the limits on movement under which it lets data be used at all.
    """

    stops: frozenset[str]
    cost: str
    carries: frozenset[str]
    commands: tuple[str, ...]


def _technique(stops: str, cost: str, carries: str, *commands: str) -> Technique:
    return Technique(frozenset(stops.split()), cost, frozenset(carries.split()), commands)


TECHNIQUES = {
    "central_dp": _technique(
        "recipient",
        "low",
        "",
        "hushfit curve DATA --target COL",
        "hushfit train DATA --target COL --epsilon {epsilon:g} --out RUN",
        "hushfit report RUN",
    ),
    "team_ledger": _technique(
        "staff",
        "low",
        "",
        "hushfit budget member add NAME --key COLLEAGUE.pem --name WHO --role approver",
        "hushfit budget rules NAME --approval-above {epsilon:g}",
    ),
    "sealing": _technique("thief", "low", "", "hushfit seal RUN --to RECIPIENT --remove"),
    "device_aggregation": _technique(
        "recipient coordinator",
        "medium",
        "devices",
        "hushfit device simulate DATA --target COL --schema SCHEMA --epsilon {epsilon:g} --out RUN",
        "hushfit device init SCHEMA --target COL --epsilon {epsilon:g} --maker NAME --purpose TEXT "
        "--aggregator LEADER.json --aggregator HELPER.json --out TASK.json",
    ),
    "local_dp": _technique(
        "recipient coordinator administrator",
        "high",
        "devices",
        'python -c "import hushfit; help(hushfit.local)"',
        "hushfit device simulate DATA --target COL --schema SCHEMA --noise local --epsilon {epsilon:g} --out RUN",
    ),
    "secure_aggregation": _technique(
        "coordinator",
        "medium",
        "sites",
        "hushfit federate simulate SITE1 SITE2 SITE3 --target COL --epsilon {epsilon:g} --out RUN",
        "hushfit federate init DIR --site NAME",
    ),
    "vertical": _technique(
        "partner coordinator",
        "medium",
        "columns",
        "hushfit psi DATA --id COL --connect HOST:PORT --peer-key PARTNER.pem --size-only",
        "hushfit vertical simulate DATA1 DATA2 --id COL --target COL --epsilon {epsilon:g} --out RUN",
        "hushfit vertical train DATA --id COL --epsilon {epsilon:g} --out RUN "
        "--connect HOST:PORT --peer-key PARTNER.pem",
    ),
    "encrypted_prediction": _technique(
        "host", "high", "", "hushfit serve RUN --encrypted --detail exact", "hushfit encrypted predict URL DATA"
    ),
    "enclave": _technique(
        "coordinator partner host administrator",
        "medium",
        "enclave",
        "hushfit enclave serve POLICY --listen PORT",
        "hushfit enclave send POLICY DATA --connect HOST:PORT --kind KIND --measurement HEX --out RUN",
    ),
}
# The first of each pair adds nothing beside the second.
POINTLESS = (
    ("secure_aggregation", "enclave"),
    ("encrypted_prediction", "enclave"),
    ("vertical", "enclave"),
    ("central_dp", "local_dp"),
    ("central_dp", "device_aggregation"),
)


@dataclass(frozen=True)
class Situation:
    """A threat model: the attackers, how far the data may move, the bearable cost and the data's sensitivity."""

    attackers: tuple[str, ...]
    movement: str
    cost: str
    sensitivity: str

    def __post_init__(self) -> None:
        if not self.attackers:
            raise InputError(f"Name at least one --attacker: {', '.join(ATTACKERS)}.")
        check_known("--attacker", self.attackers, ATTACKERS)
        check_known("--movement", [self.movement], MOVEMENTS)
        check_known("--cost", [self.cost], COSTS)
        check_known("--sensitivity", [self.sensitivity], EPSILON_RANGES)


def check_known(option: str, values: Sequence[str], known: Collection[str]) -> None:
    if unknown := [value for value in values if value not in known]:
        raise InputError(f"{option} is one of {', '.join(known)}, not {unknown[0]!r}.")


def stopped_by(techniques: Collection[str]) -> frozenset[str]:
    return frozenset().union(*(TECHNIQUES[name].stops for name in techniques))


def smallest_fit(situation: Situation) -> tuple[str, ...]:
    """The fewest and cheapest techniques that stop as many of the attackers as the movement and the cost allow.

    The one technique that makes the data usable where it has to stay is included whatever it costs. Of several,
    listed from the cheapest, that is the last whose cost can be borne, since it trusts the fewest.
    """
    carriers = [name for name, technique in TECHNIQUES.items() if situation.movement in technique.carries]
    bearable = [name for name in carriers if COSTS.index(TECHNIQUES[name].cost) <= COSTS.index(situation.cost)]
    needed = bearable[-1:] or carriers[:1]
    optional = [
        name
        for name, technique in TECHNIQUES.items()
        if COSTS.index(technique.cost) <= COSTS.index(situation.cost)
        # Data that may be pooled may go into an enclave too.
        and (not technique.carries or (situation.movement, name) == ("pooled", "enclave"))
    ]
    sets = [(*needed, *more) for size in range(len(optional) + 1) for more in itertools.combinations(optional, size)]

    def badness(names: tuple[str, ...]) -> tuple[int, int, int]:
        left = len(set(situation.attackers) - stopped_by(names))
        return left, len(names), sum(COSTS.index(TECHNIQUES[name].cost) for name in names)

    best = min(sets, key=badness)
    return tuple(name for name in TECHNIQUES if name in best)
