"""Attacks on models and on the training step. Their results are exact, and for the operator alone."""
