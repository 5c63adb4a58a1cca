"""The paths of one and of two steps between given pairs of nodes, in a graph with kinds of edge.

These are sampled entries of the adjacency matrices and of all their pairwise products, none of
which is formed. Both steps of a path are named by their kind as seen from the pair's own ends.
"""

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.numerics.linalg.compiled import compiled


class Graph:
    """Each node's edges, sorted by the node they lead to. An edge is listed at both its ends."""

    def __init__(self, sources: Ints, ends: Ints, kinds: Ints, nodes: int) -> None:
        order = np.argsort(sources.astype(np.int64) * nodes + ends, kind="stable")
        self.sources, self.degrees = sources[order], np.bincount(sources, minlength=nodes)
        self.ends, self.kinds = ends[order].astype(np.int32), kinds[order].astype(np.int32)
        self._arrays = np.append(0, np.cumsum(self.degrees)), self.ends, self.kinds

    def count(self, pairs: Ints, direct: Floats, indirect: Floats) -> None:
        """Add the paths of each (table, first, second) of `pairs` to the tables.

        `direct` is tables by the kind of an edge from first to second; `indirect` is tables by the
        kinds of two edges that meet, and is left alone if it is empty.
        """
        _walk(self._arrays, np.ascontiguousarray(pairs), direct, indirect, True)

    def read(self, pairs: Ints, direct: Floats, indirect: Floats) -> Floats:
        """Six figures for each (table, first, second) of `pairs`, with entries from its table.

        Of its edges: the number, the greatest entry, and their sum. Of its two-step paths: the
        greatest entry, and the number and the sum, each path divided by the middle node's degree.
        """
        return _walk(self._arrays, np.ascontiguousarray(pairs), direct, indirect, False).T


@compiled
def _walk(
    graph: tuple[Ints, Ints, Ints], pairs: Ints, direct: Floats, indirect: Floats, counting: bool
) -> Floats:
    (starts, ends, kinds), figures = graph, np.zeros((pairs.shape[1], 6))
    # One end's edges stay indexed by their far node for as long as successive pairs share that end.
    first_edge = np.full(len(starts), -1, dtype=np.int64)
    indexed = 0
    for edge in range(starts[1] - 1, -1, -1):
        first_edge[ends[edge]] = edge
    for pair in range(pairs.shape[1]):
        table, first, second = pairs[0, pair], pairs[1, pair], pairs[2, pair]
        if indexed != first and indexed != second:
            for edge in range(starts[indexed], starts[indexed + 1]):
                first_edge[ends[edge]] = -1
            repeats = pair + 1 < pairs.shape[1] and pairs[2, pair + 1] == second
            indexed = second if repeats else first
            for edge in range(starts[indexed + 1] - 1, starts[indexed] - 1, -1):
                first_edge[ends[edge]] = edge
        swapped = indexed != first

        edge, stop = first_edge[second], starts[first + 1]
        if swapped:
            edge = starts[first]
            while edge < stop and ends[edge] < second:
                edge += 1
        while 0 <= edge < stop and ends[edge] == second:
            if counting:
                direct[table, kinds[edge]] += 1
            else:
                figures[pair, 0] += 1
                figures[pair, 1] = max(figures[pair, 1], direct[table, kinds[edge]])
                figures[pair, 2] += direct[table, kinds[edge]]
            edge += 1
        if indirect.size == 0:
            continue

        other = first if swapped else second
        for far in range(starts[other], starts[other + 1]):
            middle = ends[far]
            near = first_edge[middle]
            while 0 <= near < starts[indexed + 1] and ends[near] == middle:
                out, back = (kinds[far], kinds[near]) if swapped else (kinds[near], kinds[far])
                if counting:
                    indirect[table, out, back] += 1
                else:
                    share = 1 / (starts[middle + 1] - starts[middle])
                    figures[pair, 3] = max(figures[pair, 3], indirect[table, out, back])
                    figures[pair, 4] += share
                    figures[pair, 5] += share * indirect[table, out, back]
                near += 1
    return figures
