"""What travels to and from a training run."""

from hushfit.io.wire import Message
from hushfit.workflows.enclave.paying import Payment


class TableUpload(Message):
    """`cells` has one list for each of the policy's `sent_columns`."""

    payment: Payment
    cells: list[list[str | None]]


class ReleaseFiles(Message):
    files: dict[str, bytes]
