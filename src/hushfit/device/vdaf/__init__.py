"""Two additive shares of a vector, and a proof to their holders that its norm is within bounds."""

from hushfit.device.vdaf.fixed_point import NORM
from hushfit.device.vdaf.prio3 import MAX_WIDTH, NONCE_SIZE, VERIFY_KEY_SIZE, BoundedSum, Report

__all__ = ["MAX_WIDTH", "NONCE_SIZE", "NORM", "VERIFY_KEY_SIZE", "BoundedSum", "Report"]
