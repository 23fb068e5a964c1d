"""Exact nearest neighbours."""

from typing import NamedTuple

import numpy as np

from gpuxspace.device.kernels import kernel, routine
from gpuxspace.device.lanes import SEARCH_WIDTH, count_below
from gpuxspace.device.team import Array, Team, jobs, spread, uint64
from gpuxspace.linalg.space import Space

_ROWS_PER_JOB = 32


class Neighbours(NamedTuple):
    """Nearest first; a point is not its own neighbour."""

    indices: Array  # (n, count) int32
    squared: Array  # (n, count) float32 squared distances, on the space's scale

    def first(self, count: int) -> "Neighbours":
        return Neighbours(self.indices[:, :count].copy(), self.squared[:, :count].copy())


def nearest_neighbours(space: Space, count: int) -> Neighbours:
    device, xp = space.device, space.device.xp
    count = min(count, space.n - 1)
    found = Neighbours(xp.zeros((space.n, count), np.int32), xp.full((space.n, count), np.inf, np.float32))

    def search(rows: slice, tile: Array) -> None:
        count = -(-len(tile) // _ROWS_PER_JOB)
        device.run(_smallest, count, tile, rows.start, found.indices[rows], found.squared[rows])

    space.map_distances(search)
    return found


@kernel(gpu_threads=_ROWS_PER_JOB)
def _smallest(team: Team, tile: Array, first_row: int, indices: Array, squared: Array) -> None:
    n_rows, n = tile.shape
    for job in jobs(team, (n_rows + _ROWS_PER_JOB - 1) // _ROWS_PER_JOB):
        for row in spread(job * _ROWS_PER_JOB, min((job + 1) * _ROWS_PER_JOB, n_rows)):
            distances, best, where = tile[row], squared[row], indices[row]
            last = len(best) - 1
            for start in range(0, n, SEARCH_WIDTH):
                if start + SEARCH_WIDTH > n or count_below(distances, start, best[last]) > 0:
                    for column in range(start, min(start + SEARCH_WIDTH, n)):
                        if distances[column] < best[last] and column != first_row + row:
                            _insert(best, where, distances[column], column)


@routine
def _insert(best: Array, where: Array, distance: float, column: int) -> None:
    slot = len(best) - 1
    while slot > 0 and best[uint64(slot - 1)] > distance:
        best[uint64(slot)], where[uint64(slot)] = best[uint64(slot - 1)], where[uint64(slot - 1)]
        slot -= 1
    best[slot], where[slot] = distance, column


class Graph(NamedTuple):
    """Weighted edges, listed from both ends."""

    starts: Array  # (n + 1,) int64
    targets: Array  # int32
    weights: Array  # float32


def symmetric_graph(space: Space, sources: Array, targets: Array, weights: Array, *, add: bool) -> Graph:
    """An edge that is given from both ends appears once in each direction; `add` sums its two weights."""
    xp, n = space.device.xp, space.n
    sources, targets = sources.astype(np.int64), targets.astype(np.int64)
    keys = xp.concatenate([sources * n + targets, targets * n + sources])
    order = xp.argsort(keys)
    keys, weights = keys[order], xp.concatenate([weights, weights])[order].astype(np.float32)
    repeats = 1 + xp.flatnonzero(keys[1:] == keys[:-1])
    if add:
        weights[repeats - 1] += weights[repeats]
    kept = xp.ones(len(keys), bool)
    kept[repeats] = False
    keys = keys[kept]
    return Graph(xp.searchsorted(keys, xp.arange(n + 1) * n), (keys % n).astype(np.int32), weights[kept])
