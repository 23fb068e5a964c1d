"""Hierarchical clustering as SciPy's linkage matrix, by whichever method suits the linkage and the number of points."""

import numpy as np

from gpuxspace.choices import Linkage
from gpuxspace.cluster.chain import chain
from gpuxspace.cluster.hierarchy import Merges, linkage_matrix
from gpuxspace.cluster.ward import ward_rounds
from gpuxspace.device.devices import Device
from gpuxspace.device.memory import require_memory
from gpuxspace.device.team import Array
from gpuxspace.linalg.distances import squared_distances
from gpuxspace.linalg.space import Space

FEW_POINTS = 384  # Up to this many, every distance is measured in float64.

_TOP_VALUES = 1 << 18  # Copying more centres than this costs more than the rounds would.


def linkage(
    device: Device, points: Array | Space, method: Linkage = "ward", weights: Array | None = None
) -> np.ndarray:
    """A Space lends its Gram matrix. For Ward, a weight is how many equal points one stands for."""
    values = points.points if isinstance(points, Space) else points
    if len(values) <= FEW_POINTS:
        return linkage_matrix([_of_few(device, values, method, weights)])
    space = points if isinstance(points, Space) else Space(device, points)
    if method != "ward":
        keep, drop, heights = chain(device, _float32_distances(space, method), method, device.xp.ones(space.n))
        return linkage_matrix([(keep, drop, heights / space.scale)])
    # A round costs much the same however few pairs it merges, so the chain takes over near the top.
    rounds = ward_rounds(space, weights, until=min(FEW_POINTS, 2 + _TOP_VALUES // space.dimensions))
    keep, drop, heights = _of_few(device, rounds.centres, method, rounds.sizes)
    return linkage_matrix([*rounds.merges, (rounds.clusters[keep], rounds.clusters[drop], heights)])


def _of_few(device: Device, points: Array, method: Linkage, weights: Array | None) -> Merges:
    xp, squared = device.xp, squared_distances(device, points)
    if method != "ward":
        return chain(device, xp.sqrt(squared), method, xp.ones(len(points)))
    if weights is not None:
        squared *= 2 * xp.outer(weights, weights) / (weights[:, None] + weights)
    keep, drop, heights = chain(device, squared, method, xp.ones(len(points)) if weights is None else weights.copy())
    return keep, drop, xp.sqrt(heights)


def _float32_distances(space: Space, method: Linkage) -> Array:
    device, xp, n = space.device, space.device.xp, space.n
    require_memory(4 * n * n, device.free_memory(), f"{method} linkage of {n:,} cases", f"{device.name} memory")
    distances = xp.empty((n, n), np.float32)
    space.map_distances(lambda rows, tile: xp.sqrt(tile, out=distances[rows]))
    for rows in space.row_blocks(n, n):  # A product's rounding can depend on its order; the chain needs symmetry.
        distances[rows] = xp.minimum(distances[rows], distances[:, rows].T)
    return distances
