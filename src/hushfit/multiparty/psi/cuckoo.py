"""Cuckoo hashing with no stash: each ID has one bin in each of three tables, and takes one of the three for itself."""

import numpy as np
from numpy.typing import NDArray

from hushfit.errors import ProtocolError

TABLES = 3


def bins_for(count: int) -> int:
    """The bins in each table, a multiple of 64. `count` IDs fail to fit with probability below 2^-44.

    The tests compute the union bound. It needs 1.3 bins an ID, a little over the 1.27 that libPSI takes from
    experiments, and a constant more for small sets.
    """
    return 64 * -(-(13 * count // (10 * TABLES) + 768) // 64)


def place(choices: NDArray[np.int32], bins: int) -> NDArray[np.int32]:
    """The ID in each bin of each table, or -1, given each ID's row of three bins.

    It is a maximum matching, so unlike a walk of evictions it finds a placement whenever there is one.
    """
    from scipy.sparse import csgraph, csr_array  # Slow to import, and only one side of a large job needs it.

    edges = (choices + bins * np.arange(TABLES, dtype=np.int32)).ravel()
    starts = np.arange(0, len(edges) + 1, TABLES, dtype=np.int32)
    graph = csr_array((np.ones(len(edges), bool), edges, starts), shape=(len(choices), TABLES * bins))
    holders: NDArray[np.int32] = csgraph.maximum_bipartite_matching(graph, perm_type="row")
    if np.count_nonzero(holders >= 0) < len(choices):
        raise ProtocolError(
            "The IDs didn't fit this session's hash table, which happens less than once in a trillion runs. "
            "None of them was sent. Start again on both sides."
        )
    return holders.reshape(TABLES, bins)
