"""Training one model across sites that can't pool their data. See docs/federation.md."""

from hushfit.workflows.federate.tables import join, simulate, train

__all__ = ["join", "simulate", "train"]
