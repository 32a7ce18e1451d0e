"""Training one model across sites that can't pool their data. See docs/federation.md."""

from hushfit.federated.encoding import Compression
from hushfit.workflows.federate.model_joining import join_model
from hushfit.workflows.federate.model_runs import simulate_model, train_model
from hushfit.workflows.federate.table_joining import join
from hushfit.workflows.federate.table_simulation import simulate
from hushfit.workflows.federate.tables import train

__all__ = ["Compression", "join", "join_model", "simulate", "simulate_model", "train", "train_model"]
