"""A real site's part in a PyTorch model's run, which ends with the released weights in its model."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from hushfit.errors import PeerError, VerificationError
from hushfit.evidence.statement_files import Files, Release
from hushfit.federated.deployment import SiteFolder
from hushfit.federated.site import Site
from hushfit.federated.terms import SitePolicy
from hushfit.io.run_folder import RELEASE, STATEMENT, WEIGHTS, Destination
from hushfit.io.terminal import say
from hushfit.io.text import fold_name
from hushfit.io.wire import decode
from hushfit.ledger import Ledger
from hushfit.tables.checks import check_delta_suits
from hushfit.training.batches import Collate, Source
from hushfit.training.clipping import Loss
from hushfit.training.engine import unwrapped
from hushfit.training.states import tensors_to_bytes
from hushfit.training.team import Team
from hushfit.workflows import torch_job
from hushfit.workflows.federate.accounts import LedgerAccount
from hushfit.workflows.federate.model_messages import TRAINED, Point, Protect
from hushfit.workflows.federate.model_options import check_protect
from hushfit.workflows.federate.model_site import ModelTask
from hushfit.workflows.federate.model_vector import Vector
from hushfit.workflows.table_job import names_of
from hushfit.workflows.weights import Weights, costs_of, remember_costs


def join_model(
    site: str | os.PathLike[str],
    model: nn.Module,
    loss: Loss,
    dataset: Any,
    *,
    budget: str,
    epsilon: float = 1.0,
    delta: float | None = None,
    unit: str | Sequence[Any] | None = None,
    protect: Protect = "unit",
    collate_fn: Collate | None = None,
    chunk_size: int | None = None,
    min_sites: int = SitePolicy.min_sites,
    colluders: int = SitePolicy.colluders,
    trust_nobody: bool = False,
    allow: Sequence[str] = (),
    out: str | os.PathLike[str] | None = None,
) -> Path | None:
    """Take part in one run that costs at most `epsilon`. `model` ends with the released weights, as does `out`.

    The run is charged to this machine's ledger. The same call rejoins a run after a crash, and costs nothing more.
    All that is sent has the guarantee of `Site`, if the model's design and frozen weights owe nothing to the data.
    """
    from hushfit.federated.flower import serve

    check_protect(protect)
    torch_job.check_whole("chunk_size", chunk_size)
    request = torch_job.request_for("federate", epsilon, delta, budget, unit, Team(alone=True))
    folder, policy = SiteFolder.open(site), SitePolicy(epsilon, min_sites, colluders, trust_nobody, names_of(allow))
    source, vector = Source(dataset, collate_fn, unit), Vector(unwrapped(model))
    # δ is settled now: a coordinator that could try several would learn the number of units from the refusals.
    with Ledger.open() as ledger:
        delta = ledger.terms(request)[0]
    check_delta_suits(len(source.units), delta, "delta=")
    request = dataclasses.replace(request, delta=delta)
    weights, task = (
        Weights(vector.model),
        ModelTask(vector, vector.design(protect), loss, source, request.unit, chunk_size),
    )
    contents = (
        task.description + fold_name(budget).encode() + source.units.rows.tobytes() + source.units.sizes.tobytes()
    )
    own = folder.roster.sites[folder.number]
    account = LedgerAccount(request, len(source.units), contents, own.signing_key, say)
    member = Site(folder.roster, folder.number, folder.signing_key, policy, task, account, say)
    with contextlib.nullcontext() if out is None else Destination(out) as destination:
        say(f"{own.name} is ready to train its model in one run of at most ε = {epsilon:g}.")
        serve(folder, member.handle, lambda: member.release is not None, say)
        if not member.release or member.tab is None or TRAINED not in member.release:
            raise PeerError("The coordinator ended the run without a model. What was charged stays spent.")
        files = _adopt(member.release, member.tab.terms.run, vector, weights)
        say(f"Run {member.tab.terms.run} has finished, and the model holds its weights.")
        return None if destination is None else destination.publish_files(files)


def _adopt(received: Mapping[str, bytes], run: str, vector: Vector, weights: Weights) -> dict[str, bytes]:
    """Only the trained parameters came. With this site's frozen weights they must make the file that was signed."""
    trained = decode(received[TRAINED], Point).weights
    vector.check(trained)
    with vector.holding(trained):
        files = {**received, WEIGHTS: tensors_to_bytes(weights.state())}
    release = Release(Files(Path("the coordinator's release"), files))
    if (label := release.label).run != run:
        raise VerificationError("The coordinator sent another run's release. Ask it for this run's.")
    vector.write(trained)
    remember_costs(vector.model, costs_of(vector.model, [*label.reused, label.charged]))
    return {f"{RELEASE}/{name}": files[name] for name in (*release.digests, STATEMENT)}
