"""A device's answer to a query, in the time that it has."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from hushfit.device.client.pace import ANSWER_SECONDS, Pace
from hushfit.device.encoding import Record, words_in
from hushfit.device.queries import Query

_FIRST = 16
_GROWTH = 4


def answer(query: Query, records: Sequence[Record], pace: Pace) -> np.ndarray:
    """The row for as many of the newest records as there is time for.

    Privacy claim: it never raises, since that would show as a missing upload. The clock and any failure change only
    what the row holds, and the guarantee is for any row within the bound.
    """
    row = np.zeros((1, query.width))
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        if _is_too_slow(query, pace):
            return row
        read = list(_with_words_found(records, query, pace))
        # A query can't be stopped halfway, so it is timed on a few records before it is given more.
        count = _FIRST
        while read:
            before = pace.seconds_to_answer
            row = np.asarray(query.contributions([read[:count][::-1]]), dtype=np.float64).reshape(row.shape)
            left = pace.seconds_to_answer
            if count >= len(read) or _GROWTH * (before - left) > left:
                break
            count *= _GROWTH
    return row


def _with_words_found(records: Sequence[Record], query: Query, pace: Pace) -> Iterator[Record]:
    """The newest first. The clock is read before each text, since one record may have many."""
    kept_for_query = pace.seconds_to_answer / 3
    for record in reversed(records):
        found = {}
        for name in query.schema.words:
            if pace.seconds_to_answer <= kept_for_query:
                return
            found[name] = words_in(record, name, query.schema)
        yield {**record, **found}


def _is_too_slow(query: Query, pace: Pace) -> bool:
    """Whether even the first few records would outlast the wait, and so show that there are some. It reads none."""
    with pace.uncounted():
        start = pace.now()
        query.contributions([[{}] * _FIRST])
        return pace.now() - start > ANSWER_SECONDS / 3
