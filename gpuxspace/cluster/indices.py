"""How tight and how far apart given classes are. Labels count from 0, and every class has a member."""

import numpy as np

from gpuxspace.device.devices import to_host
from gpuxspace.device.team import Array
from gpuxspace.linalg.space import Space

MAX_EXACT_SILHOUETTE = 50_000

_SILHOUETTE_SAMPLE = 10_000


def silhouette(space: Space, labels: np.ndarray) -> float:
    """Above `MAX_EXACT_SILHOUETTE` points, the mean over a sample, each measured against all the points."""
    device, xp, sizes = space.device, space.device.xp, np.bincount(labels)
    rows = np.arange(space.n)
    if space.n > MAX_EXACT_SILHOUETTE:
        rows = np.sort(np.random.default_rng(0).choice(space.n, min(space.n, _SILHOUETTE_SAMPLE), replace=False))
    members = _one_hot(space, labels)
    parts = space.map_distances(lambda block, tile: xp.sqrt(tile, out=tile) @ members, device.put(rows))
    sums, own = to_host(xp.concatenate(parts)).astype(np.float64), (np.arange(len(rows)), labels[rows])
    within = sums[own] / np.maximum(sizes[own[1]] - 1, 1)
    sums[own] = np.inf
    between = (sums / sizes).min(axis=1)
    widths = (between - within) / np.maximum(np.maximum(between, within), np.finfo(float).tiny)
    return float(np.where(sizes[own[1]] > 1, widths, 0).mean())


def centroid_indices(space: Space, labels: np.ndarray) -> tuple[float, float]:
    """Davies-Bouldin and Calinski-Harabasz, with scikit-learn's values for degenerate classes."""
    device, xp, sizes = space.device, space.device.xp, np.bincount(labels)
    members, on_device, k = _one_hot(space, labels), device.put(labels), len(sizes)
    blocks = device.blocks(space.n, 16 * space.dimensions)
    long_blocks = device.blocks(space.n, space.dimensions)
    totals = device.sum(lambda rows: members[rows].T @ space.centred(rows=rows), long_blocks)
    centres = totals / device.put(sizes)[:, None]
    rounded = centres.astype(np.float32)

    def squared_radii(rows: slice) -> Array:
        offsets = space.centred(rows=rows)
        offsets -= rounded[on_device[rows]]
        offsets *= offsets
        return offsets.sum(axis=1)

    squared = to_host(xp.concatenate(device.map(squared_radii, blocks))).astype(np.float64)
    gaps = to_host(xp.stack([xp.linalg.norm(centres - centre, axis=1) for centre in centres]))
    between, within = sizes @ gaps**2 @ sizes / (2 * space.n), squared.sum()
    radii = np.bincount(labels, np.sqrt(squared)) / sizes
    similarity = (radii[:, None] + radii) / np.where(gaps > 0, gaps, np.inf)
    return float(similarity.max(axis=1).mean()), float(between * (space.n - k) / (within * (k - 1))) if within else 1.0


def _one_hot(space: Space, labels: np.ndarray) -> Array:
    return space.device.put(labels[:, None] == np.arange(labels.max() + 1), np.float32)
