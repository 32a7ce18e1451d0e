"""What a trainer may ask of a device, and the vector that the device's records give in answer.

The trainer may be hostile. `read_query` refuses a query by its bytes and the task alone, and a query that passes gives
any records a vector of its `width`, with a norm of at most 1.
"""

from hushfit.device.queries.base import MOST_WIDTH, Holdings, Query
from hushfit.device.queries.wire import read_query, write_query

__all__ = ["MOST_WIDTH", "Holdings", "Query", "read_query", "write_query"]
