"""A tree of merges, and the clusters that it can be cut into."""

import numpy as np

from gpuxspace.device.devices import Device, to_host
from gpuxspace.device.kernels import host_kernel
from gpuxspace.device.team import Array, Team

Merges = tuple[Array, Array, Array]  # the cluster that stays, the one that it absorbs, and the height


def linkage_matrix(merges: list[Merges]) -> np.ndarray:
    """SciPy's form, from merges in any order in which parts come before their whole."""
    keep, drop, heights = (np.concatenate(list(map(to_host, part))) for part in zip(*merges, strict=True))
    n, host = len(keep) + 1, Device(1)
    host.launch(_raise_above_parts, 1, keep, drop, heights, np.zeros(n))
    linkage = np.empty((n - 1, 4))
    host.launch(_number_nodes, 1, keep, drop, heights, heights.argsort(kind="stable"), np.arange(n), linkage)
    return linkage


@host_kernel
def _raise_above_parts(team: Team, keep: Array, drop: Array, heights: Array, reached: Array) -> None:
    """Rounding must not put a merge below its parts."""
    for merge in range(len(keep)):
        heights[merge] = reached[keep[merge]] = max(heights[merge], reached[keep[merge]], reached[drop[merge]])


@host_kernel
def _number_nodes(team: Team, keep: Array, drop: Array, heights: Array, order: Array, node: Array, out: Array) -> None:
    n = len(node)
    for step in range(n - 1):
        merge = order[step]
        a, b = node[keep[merge]], node[drop[merge]]
        out[step, 0], out[step, 1], out[step, 2] = min(a, b), max(a, b), heights[merge]
        out[step, 3] = (out[a - n, 3] if a >= n else 1.0) + (out[b - n, 3] if b >= n else 1.0)
        node[keep[merge]] = n + step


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
