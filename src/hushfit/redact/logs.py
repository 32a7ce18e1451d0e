"""Masking personal details in Python's logging."""

import json
import logging
import math
from collections.abc import Mapping
from typing import Unpack

from hushfit.errors import InputError
from hushfit.redact.memory import Memory
from hushfit.redact.redactor import Redactor, RedactorOptions

_WITHHELD = "[message withheld: it couldn't be formatted or masked]"
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class RedactingFilter(logging.Filter):
    """A logging filter that masks a record's message, arguments, exception, stack and `extra` fields.

    Args:
        names: Whether to find people, places and organisations too, which is slow.
        **options: The fields of `RedactorOptions`, which are the other parameters of `Redactor`.

    Guarantee:
        None: it is best effort. A record that can't be formatted or masked is withheld.

    Example:
        >>> import logging
        >>> from hushfit.redact import logs
        >>> logging.StreamHandler().addFilter(logs.RedactingFilter())
    """

    def __init__(self, names: bool = False, **options: Unpack[RedactorOptions]) -> None:
        super().__init__()
        self._redactor = Redactor(names, **options)

    def filter(self, record: logging.LogRecord) -> bool:
        """Masks a record in place, and clears its `args` and `exc_info`.

        Args:
            record: The record.

        Returns:
            Always true, since no record is dropped.
        """
        fields = vars(record)
        extras = [key for key, value in fields.items() if key not in _STANDARD_FIELDS and value is not None]
        try:
            if record.exc_info and not record.exc_text:
                record.exc_text = logging.Formatter().formatException(record.exc_info)
            # One memory for the record, and the extras first, since their keys give away what the message may not.
            memory = Memory()
            for key in extras:
                fields[key] = self._masked(fields[key], key, memory)
            if isinstance(record.args, Mapping):
                self._masked(record.args, None, memory)
            # Formatted first, since a detail's cue may be in the template and its digits in an argument.
            record.msg = record.getMessage()
            for key in ("msg", "exc_text", "stack_info"):
                if fields[key]:
                    fields[key] = self._masked(fields[key], None, memory)
        except Exception:
            fields.update(dict.fromkeys(extras, ""), msg=_WITHHELD, exc_text=None, stack_info=None)
        record.args = ()
        record.exc_info = None
        record.message = record.msg
        return True

    def _masked(self, value: object, key: str | None, memory: Memory) -> object:
        """The value itself if it holds no detail, and otherwise a masked copy. The caller's object never changes."""
        memory.question = None
        if isinstance(value, Mapping | list | tuple | set | frozenset):
            written = json.dumps({key or "": _plain(value)}, ensure_ascii=False, default=str)
            text, spans = self._redactor.redact(written, memory=memory)
            return next(iter(json.loads(text).values())) if spans else value
        # A formatter may print an object in either way.
        forms = [value] if isinstance(value, str) else list(dict.fromkeys([str(value), repr(value)]))
        results = [self._redactor.redact(form, field=key, memory=memory) for form in forms]
        return results[0].text if any(spans for _, spans in results) else value


def _plain(value: object) -> object:
    """Containers as JSON's, whatever their keys."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def install(
    logger: logging.Logger | None = None, names: bool = False, **options: Unpack[RedactorOptions]
) -> RedactingFilter:
    """Puts one `RedactingFilter` on every handler that a logger's records now reach.

    A filter on the logger itself would miss the records of its children.

    Args:
        logger: The logger. By default, the root.
        names: Whether to find people, places and organisations too, which is slow.
        **options: The fields of `RedactorOptions`, which are the other parameters of `Redactor`.

    Returns:
        The filter.

    Raises:
        InputError: The logger has no handlers yet.

    Guarantee:
        None: it is best effort, and a handler that is added later isn't filtered.

    Example:
        >>> import logging
        >>> from hushfit.redact import logs
        >>> logger = logging.getLogger("clinic")
        >>> logger.propagate = False
        >>> logger.addHandler(logging.StreamHandler())
        >>> redacting = logs.install(logger)
    """
    current: logging.Logger | None = logger or logging.getLogger()
    handlers: list[logging.Handler] = []
    while current:
        handlers += current.handlers
        current = current.parent if current.propagate else None
    if not handlers:
        raise InputError("The logger has no handlers to protect yet. Configure logging first, then call install().")
    redacting = RedactingFilter(names, **options)
    for handler in handlers:
        handler.addFilter(redacting)
    return redacting
