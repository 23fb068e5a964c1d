"""Agglomeration by rounds of reciprocal nearest neighbours, and the tree that it yields."""

from typing import Protocol

import numpy as np

from gpuxspace.device.devices import Device, to_host
from gpuxspace.device.team import Array

Merges = tuple[Array, Array, Array]  # the cluster that stays, the one that it absorbs, and the height


class Clusters(Protocol):
    """A linkage under which a merged cluster is never nearer to a third than the nearer of its parts was."""

    def nearest(self, queries: Array, active: Array) -> Array:
        """For each query, the nearest other active cluster; the lowest one in a tie."""

    def merge(self, keep: Array, drop: Array, active: Array) -> Array:
        """Merge each pair and return its height. `active` is what remains."""


def agglomerate(device: Device, clusters: Clusters, n: int, twins: tuple[Array, Array]) -> np.ndarray:
    """SciPy's linkage matrix. `twins` are equal points that `clusters` has merged already.

    Two clusters that are each other's nearest stay so whatever else merges, so all such pairs can merge at once.
    """
    xp = device.xp
    merges: list[Merges] = [(*twins, xp.zeros(len(twins[0])))]
    alive = xp.ones(n, bool)
    alive[twins[1]] = False
    nearest = xp.zeros(n, np.int64)
    stale = active = xp.flatnonzero(alive)
    while len(active) > 1:
        if len(stale):
            nearest[stale] = clusters.nearest(stale, active)
        keep = active[(nearest[nearest[active]] == active) & (active < nearest[active])]
        if len(keep) == 0:  # Ties can leave a cycle among neighbours that were found in different rounds.
            stale = active
            continue
        drop = nearest[keep]
        alive[drop] = False
        active = xp.flatnonzero(alive)
        merges.append((keep, drop, clusters.merge(keep, drop, active)))
        changed = ~alive
        changed[keep] = True
        stale = active[changed[nearest[active]]]
    return linkage_matrix(*(to_host(xp.concatenate(part)) for part in zip(*merges, strict=True)))


def linkage_matrix(keep: np.ndarray, drop: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """From merges in any order in which parts come before their whole."""
    n = len(keep) + 1
    reached, levels = [0.0] * n, []
    for a, b, height in zip(keep.tolist(), drop.tolist(), heights.tolist(), strict=True):
        reached[a] = max(height, reached[a], reached[b])  # Rounding must not put a merge below its parts.
        levels.append(reached[a])
    order = np.argsort(levels, kind="stable")
    node, size, rows = list(range(n)), [1] * n, []
    for step, (a, b) in enumerate(zip(keep[order].tolist(), drop[order].tolist(), strict=True)):
        size[a] += size[b]
        rows.append((min(node[a], node[b]), max(node[a], node[b]), 0, size[a]))
        node[a] = n + step
    linkage = np.array(rows, np.float64).reshape(-1, 4)
    linkage[:, 2] = np.array(levels)[order]
    return linkage


def cut(children: np.ndarray, k: int) -> np.ndarray:
    """The k clusters left when a tree's last merges are undone. `children` is a linkage matrix's first two columns."""
    n = len(children) + 1
    top = np.arange(2 * n - 1)
    top[children[: n - k, :2].astype(np.int64)] = n + np.arange(n - k)[:, None]
    while ((higher := top[top]) != top).any():
        top = higher
    return by_size(top[:n])


def by_size(labels: np.ndarray) -> np.ndarray:
    """Number clusters from 0, largest first; among equals, by their first member."""
    _, first, inverse, counts = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    return np.argsort(np.lexsort((first, -counts)))[inverse]
