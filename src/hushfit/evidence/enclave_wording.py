"""What the guarantee of a run inside an enclave rests on, in plain words."""

from hushfit.evidence.label import EnclaveRecord

SIMULATED = "The enclave was simulated and gave no protection: whoever ran it could read every owner's table."
_HARDWARE = (
    "A break of the enclave's hardware, or what its host learns from sizes, timing and patterns of memory access."
)
_SHARED = (
    "Someone who is at several owners. Without a unit, each of their rows counts by itself. With one, all their rows "
    "are covered together, but those at one owner alone only as by twice the label's μ."
)


def limits_of(record: EnclaveRecord) -> list[str]:
    return [SIMULATED if record.simulated else _HARDWARE, _SHARED]
