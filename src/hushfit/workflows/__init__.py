"""Whole jobs, which read top to bottom: validate, charge, train, write."""
