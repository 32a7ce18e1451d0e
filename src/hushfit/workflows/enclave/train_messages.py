"""What travels back from a training run."""

from hushfit.io.wire import Message


class ReleaseFiles(Message):
    files: dict[str, bytes]
