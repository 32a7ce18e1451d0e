"""How a protocol asks that a noisy value be drawn only once, however often its run is attempted."""

from collections.abc import Callable
from typing import Protocol

Make = Callable[[], bytes]


class Openings(Protocol):
    """The values of a run that must be the same in every attempt. Each has a public name, the same on both sides.

    Owed by the caller: `make` shows the partner nothing that depends on the data, and whatever else the partner is
    shown of the data follows from these values alone.
    """

    def keep(self, name: str, make: Make) -> bytes:
        """A value that this side draws by itself, such as a noisy histogram. Its first draw stands.

        If that raises `InputError`, the run ends.
        """

    def settle(self, name: str, make: Make) -> bytes:
        """This side's half of a value that both make together. It is made anew only if neither half can have left.

        Owed by the caller: whether `make` fails doesn't depend on the data.
        """

    def pin(self, name: str, content: bytes) -> None:
        """Refuses to go on if `content`, such as what the partner sent, was different in an earlier attempt."""

    def end(self) -> None:
        """Says that the run has failed in a way that no further attempt would change."""


class _Unrecorded:
    """The openings of a run that is attempted only once."""

    def keep(self, name: str, make: Make) -> bytes:
        return make()

    def settle(self, name: str, make: Make) -> bytes:
        return make()

    def pin(self, name: str, content: bytes) -> None:
        pass

    def end(self) -> None:
        pass


UNRECORDED: Openings = _Unrecorded()
