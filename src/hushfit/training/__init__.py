"""Clipped gradient sums and the noisy step, for any PyTorch model."""

from hushfit.training.advice import PlanWarning
from hushfit.training.clipping import clipped_sum, replace_batch_norm

__all__ = ["PlanWarning", "clipped_sum", "replace_batch_norm"]
