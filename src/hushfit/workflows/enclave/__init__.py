"""Jobs that run inside an attested enclave, on tables that several owners send to it."""

from hushfit.workflows.enclave.intersect_job import send_ids
from hushfit.workflows.enclave.intersect_policy import intersect_policy
from hushfit.workflows.enclave.policies import read_policy, write_policy
from hushfit.workflows.enclave.predict_parties import send_model, send_rows
from hushfit.workflows.enclave.predict_policy import predict_policy
from hushfit.workflows.enclave.sending import send
from hushfit.workflows.enclave.serving import serve
from hushfit.workflows.enclave.stats_job import send_stats
from hushfit.workflows.enclave.stats_policy import stats_policy
from hushfit.workflows.enclave.train_policy import train_policy
from hushfit.workflows.enclave.visiting import Trust

__all__ = [
    "Trust",
    "intersect_policy",
    "predict_policy",
    "read_policy",
    "send",
    "send_ids",
    "send_model",
    "send_rows",
    "send_stats",
    "serve",
    "stats_policy",
    "train_policy",
    "write_policy",
]
