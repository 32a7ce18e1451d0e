"""Predictions on rows that the host can't read, under CKKS."""
