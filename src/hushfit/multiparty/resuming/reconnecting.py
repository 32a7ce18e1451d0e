"""Meeting the partner again after the link has broken."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from hushfit.errors import PeerError
from hushfit.multiparty.partner import partner_channel
from hushfit.net.channel import Channel, Stalled
from hushfit.system.terminal import say

Result = TypeVar("Result")
Attempt = Callable[[Channel, bool], Result]
MOST_BREAKS = 10
_PAUSE_SECONDS = 0.2


def until_done(partner: Mapping[str, Any], attempt: Attempt[Result], can_resume: Callable[[], bool]) -> Result:
    """Calls `attempt` with a channel to the partner, and with a new one whenever a link breaks and it `can_resume`.

    `partner` has the arguments of `partner_channel`.
    """
    patience = partner["patience"]
    meeting = partner_channel(**partner)
    breaks = 0
    while True:
        with meeting as (channel, is_first):
            channel.patience = patience
            try:
                with channel.showing_work():
                    return attempt(channel, is_first)
            except PeerError as error:
                # Closed without a refusal, which would stop the partner for good.
                channel.close()
                breaks += 1
                if breaks > MOST_BREAKS or not can_resume():
                    raise
                # A partner that heard nothing of the break first waits out its own patience.
                seconds = patience if isinstance(error, Stalled) else 2 * patience
                say(f"{str(error).partition('. ')[0]}. Trying for up to {seconds:g} s to resume the run.")
                meeting = _met_again(partner, seconds, error)


@contextlib.contextmanager
def _met_again(partner: Mapping[str, Any], seconds: float, cause: PeerError) -> Iterator[tuple[Channel, bool]]:
    due = time.monotonic() + seconds
    with contextlib.ExitStack() as stack:
        while (left := due - time.monotonic()) > 0:
            try:
                met = stack.enter_context(partner_channel(**{**partner, "patience": min(left, partner["patience"])}))
            except PeerError:  # A relay may take the call while nobody is behind it.
                time.sleep(_PAUSE_SECONDS)
            else:
                yield met
                return
    raise PeerError(f"{cause.as_written.partition('. ')[0]}, and the partner wasn't back within {seconds:g} s.")
