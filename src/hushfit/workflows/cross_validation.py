"""Guards for an estimator that scikit-learn's cross-validation is fitting.

scikit-learn tells an estimator nothing of its caller, so these read the call stack.
"""

import contextlib
import inspect
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

from hushfit.errors import BudgetError, PolicyError, SearchRefused


@contextlib.contextmanager
def stopping_searches() -> Iterator[None]:
    """By default a search scores a failed fit as NaN, and picks a winner among those that the budget still allowed."""
    try:
        yield
    except (BudgetError, PolicyError) as error:
        if any(caller.get("error_score", "raise") != "raise" for caller in _callers()):
            message = f"The search was stopped, and any earlier fits stay charged. Of this fit: {error}"
            raise SearchRefused(message) from None
        raise


def check_groups_not_withheld() -> None:
    """Without metadata routing, a search gives `groups` to its splitter alone, and rows would pass for people."""
    for caller in _callers():
        if caller.get("groups") is not None or (caller.get("params") or {}).get("groups") is not None:
            raise PolicyError(
                "The search has groups, but didn't pass them to fit, so ε would protect rows and not groups. Call "
                "sklearn.set_config(enable_metadata_routing=True), and with cross_val_score give params={'groups': "
                "groups}. If each row is a different person, set unit='row'. Nothing was charged."
            )


def _callers() -> list[Mapping[str, Any]]:
    return [
        frame.f_locals
        for frame, _ in traceback.walk_stack(inspect.currentframe())
        if frame.f_globals.get("__name__", "").startswith(("sklearn.model_selection.", "sklearn.feature_selection."))
    ]
