"""What a document or a conversation has given away so far, so that later mentions are hidden too."""

from hushfit.errors import InputError
from hushfit.redact.mentions import CAPACITY, Values
from hushfit.redact.normalise import normalise


class Memory:
    """The values found so far in a conversation. Pass one as `memory=`, and each is hidden from there on.

    It holds personal data, in this process alone. Use one for each conversation, from one thread at a time.

    Args:
        capacity: The most values to hold, counting each part of a name. The one found longest ago makes way.

    Attributes:
        question: The label of what the last text asked for, which cues the first line of the next.

    Raises:
        InputError: `capacity` isn't a whole number of at least 0.

    Example:
        >>> redactor, memory = hushfit.redact.Redactor(names=False), hushfit.redact.Memory()
        >>> redactor.redact("My passport number is 548201937.", memory=memory).text
        'My passport number is [PASSPORT].'
        >>> redactor.redact("Yes, 548 201 937.", memory=memory).text
        'Yes, [PASSPORT].'
    """

    def __init__(self, capacity: int = CAPACITY) -> None:
        if not isinstance(capacity, int) or capacity < 0:
            raise InputError(f"A memory's capacity is a number of values, not {capacity!r}. Try {CAPACITY}.")
        self.question: str | None = None
        self._values = Values(capacity)

    def __len__(self) -> int:
        return len(self._values)

    def add(self, value: str, label: str) -> None:
        """Remembers a value, as if it had been found.

        Args:
            value: The value, without escapes.
            label: Its kind, such as "PERSON".
        """
        self._values.learn(self._values.expect(normalise(value).text, label))


def values_of(memory: Memory) -> Values:
    return memory._values
