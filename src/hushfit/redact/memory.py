"""What a document or a conversation has given away so far."""

CAPACITY = 10_000


class Memory:
    """The values found so far."""

    def __init__(self, capacity: int = CAPACITY) -> None:
        self._capacity = capacity
