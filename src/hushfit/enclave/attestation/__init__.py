"""Checking an enclave's evidence, offline."""
