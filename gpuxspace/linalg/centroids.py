"""Clusters' centroids in float64, and Ward's exact cost of merging two."""

from typing import NamedTuple

import numpy as np

from gpuxspace.device.devices import Device
from gpuxspace.device.kernels import kernel, routine
from gpuxspace.device.team import Array, Team, jobs, rank, spread, team_sum


class Centroids(NamedTuple):
    """A cluster goes by the index of one of its points. Only merged clusters take up memory."""

    points: Array  # (n, p) float32 or float64
    pool: Array  # (n // 2, p) float64
    slot: Array  # (n,) int64; the cluster's row of the pool, or -1 while its centroid is its own point
    size: Array  # (n,) float64; 0 once it has been absorbed

    @classmethod
    def of(cls, device: Device, points: Array) -> "Centroids":
        xp, n = device.xp, len(points)
        return cls(points, xp.empty((n // 2, points.shape[1]), np.float64), xp.full(n, -1, np.int64), xp.ones(n))

    def positions(self, clusters: Array) -> Array:
        out, slots = self.points[clusters].astype(np.float64), self.slot[clusters]
        out[slots >= 0] = self.pool[slots[slots >= 0]]
        return out


def merge(device: Device, centroids: Centroids, keep: Array, drop: Array, slots_used: int) -> int:
    """Absorb each of `drop` into its partner, and return how many slots are now in use."""
    xp = device.xp
    inherited = xp.maximum(centroids.slot[keep], centroids.slot[drop])
    fresh = slots_used + xp.cumsum(inherited < 0)
    slots = xp.where(inherited < 0, fresh - 1, inherited)
    device.run(_average, len(keep), centroids, keep, drop, slots)
    centroids.slot[keep] = slots
    centroids.size[keep] += centroids.size[drop]
    centroids.size[drop] = 0
    return int(fresh[-1])


def costs(device: Device, centroids: Centroids, first: Array, second: Array) -> Array:
    out = device.xp.empty(len(first))
    if len(out):
        device.run(_costs, len(out), centroids, first, second, out)
    return out


def duplicates(device: Device, centroids: Centroids) -> tuple[Array, Array]:
    """The first point of each set of equal ones, once for each further point; and those further points."""
    xp, (n, dimensions) = device.xp, centroids.points.shape
    keys = xp.empty(n)
    device.run(_project, n, centroids.points, device.put(np.random.default_rng(0).standard_normal(dimensions)), keys)
    order = xp.argsort(keys, kind="stable")
    suspects = 1 + xp.flatnonzero(keys[order[1:]] == keys[order[:-1]])
    repeats = suspects[costs(device, centroids, order[suspects - 1], order[suspects]) == 0]
    is_first = xp.ones(n, bool)
    is_first[repeats] = False
    return order[is_first][xp.cumsum(is_first)[repeats] - 1], order[repeats]


@routine
def cost(centroids: Centroids, one: int, other: int) -> float:
    """The rise in the sum of squares. It is symmetric to the last bit."""
    a, b = min(one, other), max(one, other)
    slot_a, slot_b = centroids.slot[a], centroids.slot[b]
    total = 0.0
    for axis in spread(0, centroids.points.shape[1]):
        gap = _coordinate(centroids, a, slot_a, axis) - _coordinate(centroids, b, slot_b, axis)
        total += gap * gap
    return team_sum(total) * centroids.size[a] * centroids.size[b] / (centroids.size[a] + centroids.size[b])


@routine
def _coordinate(centroids: Centroids, cluster: int, slot: int, axis: int) -> float:
    return centroids.pool[slot, axis] if slot >= 0 else np.float64(centroids.points[cluster, axis])


@kernel(reorder=True)
def _costs(team: Team, centroids: Centroids, first: Array, second: Array, out: Array) -> None:
    for pair in jobs(team, len(out)):
        exact = cost(centroids, first[pair], second[pair])
        if rank() == 0:
            out[pair] = exact


@kernel()
def _average(team: Team, centroids: Centroids, keep: Array, drop: Array, slots: Array) -> None:
    for pair in jobs(team, len(keep)):
        a, b, out = keep[pair], drop[pair], centroids.pool[slots[pair]]
        slot_a, slot_b = centroids.slot[a], centroids.slot[b]
        share = centroids.size[b] / (centroids.size[a] + centroids.size[b])
        for axis in spread(0, len(out)):
            start = _coordinate(centroids, a, slot_a, axis)
            out[axis] = start + share * (_coordinate(centroids, b, slot_b, axis) - start)


@kernel(reorder=True)
def _project(team: Team, points: Array, direction: Array, out: Array) -> None:
    """Unlike BLAS, this gives equal rows equal results wherever they stand."""
    for row in jobs(team, len(out)):
        total = 0.0
        for axis in spread(0, len(direction)):
            total += points[row, axis] * direction[axis]
        total = team_sum(total)
        if rank() == 0:
            out[row] = total
