"""Clipped gradient sums and the noisy step, for any PyTorch model."""
