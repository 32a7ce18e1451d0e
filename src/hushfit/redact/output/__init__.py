"""Filtering generated text: personal details, and whatever is close to a training record. It carries no ε."""
