"""Jobs that run inside an attested enclave, on tables that several owners send to it."""

from hushfit.workflows.enclave.policies import read_policy, write_policy
from hushfit.workflows.enclave.sending import send
from hushfit.workflows.enclave.serving import serve
from hushfit.workflows.enclave.train_policy import train_policy
from hushfit.workflows.enclave.visiting import Trust

__all__ = ["Trust", "read_policy", "send", "serve", "train_policy", "write_policy"]
