"""Finding and hiding personal details in text and tables. It is best effort, and carries no ε."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hushfit.redact.output.filter import OutputFilter
    from hushfit.redact.output.index import RecordIndex
    from hushfit.redact.redactor import Redacted, Redactor, redact
    from hushfit.redact.spans import Span
    from hushfit.redact.stream import Stream

__all__ = [
    "OutputFilter",
    "RecordIndex",
    "Redacted",
    "Redactor",
    "Span",
    "Stream",
    "redact",
]

# Each name's module, imported on first use.
_EXPORTS = {
    "OutputFilter": "output.filter",
    "RecordIndex": "output.index",
    "Redacted": "redactor",
    "Redactor": "redactor",
    "Span": "spans",
    "Stream": "stream",
    "redact": "redactor",
}


def __getattr__(name: str) -> Any:
    if name in _EXPORTS:
        return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
