"""Exact Ward linkage: float32 products rule out nearly all neighbours, and float64 centroids settle the rest."""

from typing import NamedTuple

import numpy as np

from gpuxspace.cluster.hierarchy import Merges
from gpuxspace.device.kernels import kernel, routine
from gpuxspace.device.lanes import float_bits
from gpuxspace.device.team import NOWHERE, Array, Team, float32, jobs, rank, spread, sync, team_min, team_sum, uint64
from gpuxspace.linalg import centroids as exact
from gpuxspace.linalg.centroids import Centroids, cost
from gpuxspace.linalg.space import Space, squared_norms

_MERGE_ERROR = 2.0**-22


class Rounds(NamedTuple):
    merges: list[Merges]
    clusters: Array  # those that remain, each by one of its points
    centres: Array  # float64
    sizes: Array


def ward_rounds(space: Space, weights: Array | None, *, until: int) -> Rounds:
    """Merge until so many clusters remain, or fewer. This uses up the Gram matrix.

    Two clusters that are each other's nearest stay so whatever else merges, so all such pairs can merge at once.
    """
    xp, ward = space.device.xp, _Ward(space, weights)
    merges: list[Merges] = [(*ward.twins, xp.zeros(len(ward.twins[0])))]
    alive, nearest = ward.centroids.size > 0, xp.zeros(space.n, np.int64)
    stale = active = xp.flatnonzero(alive)
    while len(active) > until:
        if len(stale):
            nearest[stale] = ward.nearest(stale, active)
        keep = active[(nearest[nearest[active]] == active) & (active < nearest[active])]
        if len(keep) == 0:  # Ties can leave a cycle among neighbours that were found in different rounds.
            stale = active
            continue
        drop = nearest[keep]
        alive[drop] = False
        active = xp.flatnonzero(alive)
        merges.append((keep, drop, ward.merge(keep, drop, active)))
        changed = ~alive
        changed[keep] = True
        stale = active[changed[nearest[active]]]
    return Rounds(merges, active, ward.centroids.positions(active), ward.centroids.size[active])


class _Columns(NamedTuple):
    """What each column of a matrix of products stands for."""

    cluster: Array  # int64, ascending
    low: Array  # float32; the squared norm less the slack, or infinity for an absorbed cluster
    slack: Array  # float32; this cluster's part in the error of a squared distance
    inverse_size: Array  # float32


class _Ward:
    def __init__(self, space: Space, weights: Array | None) -> None:
        self.space, self.device = space, space.device
        xp = self.device.xp
        self.centroids, self.slots_used = Centroids.of(self.device, space.points), 0
        self.norms = space.norms.copy()
        self.slack = self.norms * float32(space.precision) + float32(1e-30)
        self.gram = space.take_gram() if space.has_gram else None
        self.coordinates = None if space.has_gram else space.coordinates.copy()
        # Equal points would otherwise merge one pair a round.
        self.twins = first, repeats = exact.duplicates(self.device, self.centroids)
        if weights is not None:
            self.centroids.size[:] = weights
        if len(repeats):
            self.centroids.size[:] += xp.bincount(first, self.centroids.size[repeats], space.n)
            self.centroids.size[repeats], self.norms[repeats] = 0, np.inf

    def nearest(self, queries: Array, active: Array) -> Array:
        """For each query, the nearest other active cluster; the lowest one in a tie."""
        device, xp = self.device, self.device.xp
        out = xp.empty(len(queries), np.int64)
        if self.coordinates is None:
            columns = self._columns(xp.arange(self.space.n))
            device.run(_nearest, len(out), self.gram, queries, queries, columns, self.centroids, out)
            return out
        columns, own, candidates = self._columns(active), xp.searchsorted(active, queries), self.coordinates[active]

        def search(block: slice) -> None:
            products = candidates[own[block]] @ candidates.T
            rows = xp.arange(len(products))
            device.run(_nearest, len(rows), products, rows, own[block], columns, self.centroids, out[block])

        device.map(search, self.space.row_blocks(len(queries), len(active)))
        return out

    def _columns(self, clusters: Array) -> _Columns:
        inverse_size = 1 / self.device.xp.maximum(self.centroids.size[clusters], 1)
        slack = self.slack[clusters]
        return _Columns(clusters, self.norms[clusters] - slack, slack, inverse_size.astype(np.float32))

    def merge(self, keep: Array, drop: Array, active: Array) -> Array:
        """Merge each pair and return its height. `active` is what remains."""
        device, xp, size = self.device, self.device.xp, self.centroids.size
        heights = xp.sqrt(2 * exact.costs(device, self.centroids, keep, drop))
        share = (size[drop] / (size[keep] + size[drop])).astype(np.float32)
        self.slots_used = exact.merge(device, self.centroids, keep, drop, self.slots_used)

        slack = self.slack + float32(_MERGE_ERROR) * self.norms
        self.slack[keep] = (1 - share) * slack[keep] + share * slack[drop]
        if self.coordinates is None:
            pair_of = xp.full(self.space.n, -1, np.int64)
            pair_of[keep] = xp.arange(len(keep))
            device.run(_blend_gram, len(active), self.gram, active, pair_of, keep, drop, share, self.norms)
        else:
            self.coordinates[keep] += share[:, None] * (self.coordinates[drop] - self.coordinates[keep])
            self.norms[keep] = squared_norms(self.coordinates[keep])
        self.norms[drop] = np.inf
        return heights


@kernel()
def _blend_gram(
    team: Team, gram: Array, active: Array, pair_of: Array, keep: Array, drop: Array, share: Array, norms: Array
) -> None:
    for job in jobs(team, len(active)):
        row, pair = gram[active[job]], pair_of[active[job]]
        if pair >= 0:
            absorbed, weight = gram[drop[pair]], share[pair]
            for column in spread(0, len(row)):
                row[column] += weight * (absorbed[column] - row[column])
        sync()
        for other in spread(0, len(keep)):
            a, b = uint64(keep[other]), uint64(drop[other])
            row[a] += share[other] * (row[b] - row[a])
            if other == pair:
                norms[a] = row[a]


@kernel(reorder=True)
def _nearest(
    team: Team, products: Array, rows: Array, own: Array, columns: _Columns, centroids: Centroids, out: Array
) -> None:
    for query in jobs(team, len(out)):
        row, me = products[rows[query]], own[query]
        low, inverse = columns.low[me], columns.inverse_size[me]
        packed = NOWHERE
        for column in spread(0, len(row)):
            bound = max(_least_distance(row, columns, low, column), float32(0))
            bits = float_bits(bound / (inverse + columns.inverse_size[column]))
            packed = min(packed, NOWHERE if column == me else bits << 32 | column)
        best = team_min(packed) & 0xFFFFFFFF
        margin = float32(2) * (columns.slack[me] + columns.slack[best])
        ceiling = (_least_distance(row, columns, low, best) + margin) / (inverse + columns.inverse_size[best])
        rivals = 0
        for column in spread(0, len(row)):
            rivals += 1 if _may_win(row, columns, low, inverse, ceiling, column) and column != me else 0
        if team_sum(rivals) > 1:
            best = _settle(row, columns, centroids, me, ceiling, best)
        if rank() == 0:
            out[query] = columns.cluster[best]


@routine
def _least_distance(row: Array, columns: _Columns, low: float, column: int) -> float:
    return low + columns.low[uint64(column)] - float32(2) * row[uint64(column)]


@routine
def _may_win(row: Array, columns: _Columns, low: float, inverse: float, ceiling: float, column: int) -> bool:
    return _least_distance(row, columns, low, column) <= ceiling * (inverse + columns.inverse_size[uint64(column)])


@routine
def _settle(row: Array, columns: _Columns, centroids: Centroids, me: int, ceiling: float, best: int) -> int:
    """Of the columns whose cost may be under the ceiling, the cheapest in float64."""
    low, inverse = columns.low[me], columns.inverse_size[me]
    least, start = np.inf, 0
    while True:
        rival = NOWHERE
        for column in spread(start, len(row)):
            if _may_win(row, columns, low, inverse, ceiling, column) and column != me:
                rival = column
                break
        rival = team_min(rival)
        if rival == NOWHERE:
            return best
        exact_cost = cost(centroids, columns.cluster[me], columns.cluster[rival])
        if exact_cost < least:
            least, best = exact_cost, rival
        start = rival + 1
