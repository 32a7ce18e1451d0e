"""Sums of gradients in which each record, or each person, is clipped."""

from hushfit.training.clipping.bounds import Clip, Clipped
from hushfit.training.clipping.clipper import Clipper, clipped_sum
from hushfit.training.clipping.records import Loss
from hushfit.training.clipping.refusals import replace_batch_norm

__all__ = ["Clip", "Clipped", "Clipper", "Loss", "clipped_sum", "replace_batch_norm"]
