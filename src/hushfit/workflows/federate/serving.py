"""A real site's process: it serves one run over the hub, whatever the task, and keeps what was released."""

import contextlib
import os
from pathlib import Path

from hushfit.errors import PeerError, VerificationError
from hushfit.evidence.statement_files import Files, Release
from hushfit.federated.deployment import SiteFolder
from hushfit.federated.site import Site, Task
from hushfit.federated.terms import SitePolicy
from hushfit.io.run_folder import RELEASE, STATEMENT, Destination
from hushfit.io.terminal import say
from hushfit.ledger import Request
from hushfit.workflows.federate.accounts import LedgerAccount


def serve_one_run(
    folder: SiteFolder,
    task: Task,
    policy: SitePolicy,
    request: Request,
    units: int,
    contents: bytes,
    out: str | os.PathLike[str] | None,
) -> Path | None:
    """Returns where the release was written, if `out` asks for that."""
    from hushfit.federated.flower import serve

    own = folder.roster.sites[folder.number]
    account = LedgerAccount(request, units, contents, own.signing_key, say)
    site = Site(folder.roster, folder.number, folder.signing_key, policy, task, account, say)
    with contextlib.ExitStack() as stack:
        destination = None if out is None else stack.enter_context(Destination(out))
        say(f"{own.name} is ready for one run of at most ε = {policy.epsilon:g}.")
        serve(folder, site.handle, lambda: site.release is not None, say)
        if not site.release or site.tab is None:
            raise PeerError("The coordinator ended the run without a model. What was charged stays spent.")
        release = Release(Files(Path("the coordinator's release"), site.release))
        if release.label.run != site.tab.terms.run:
            raise VerificationError("The coordinator sent another run's release. Ask it for this run's.")
        say(f"Run {release.label.run} has finished.")
        if destination is None:
            return None
        return destination.publish_files(
            {f"{RELEASE}/{name}": site.release[name] for name in (*release.digests, STATEMENT)}
        )
