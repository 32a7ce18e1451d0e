"""Sums across sites of which the coordinator learns only the noisy total. Knows nothing of models or ledgers."""
