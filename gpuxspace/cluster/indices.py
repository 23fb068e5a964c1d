"""How tight and how far apart given classes are. Labels count from 0, and every class has a member."""

from collections.abc import Sequence

import numpy as np

from gpuxspace.device.devices import to_host
from gpuxspace.device.team import Array
from gpuxspace.linalg.space import Space

MAX_EXACT_SILHOUETTE = 50_000

_SILHOUETTE_SAMPLE = 10_000


def silhouette(space: Space, labels: np.ndarray) -> float:
    """Above `MAX_EXACT_SILHOUETTE` points, the mean over a sample, each measured against all the points."""
    rows = np.arange(space.n)
    if space.n > MAX_EXACT_SILHOUETTE:
        rows = np.sort(np.random.default_rng(0).choice(space.n, min(space.n, _SILHOUETTE_SAMPLE), replace=False))
    sums = _distance_sums(space, _one_hot(space, labels), rows)
    return float(np.nanmin(_widths(sums, labels[rows], np.bincount(labels)), axis=1).mean())


def silhouettes_and_splits(space: Space, labelings: Sequence[np.ndarray]) -> list[tuple[float, np.ndarray]]:
    """For each labelling, its silhouette, and a (k, k) table of the silhouette of each pair of classes alone."""
    members = space.device.put(np.hstack([_indicators(labels) for labels in labelings]), np.float32)
    sums = _distance_sums(space, members, np.arange(space.n))
    ends = np.cumsum([labels.max() + 1 for labels in labelings])
    results = []
    for labels, own_sums in zip(labelings, np.split(sums, ends[:-1], axis=1), strict=True):
        sizes = np.bincount(labels)
        widths = _widths(own_sums, labels, sizes)
        totals = _indicators(labels).T @ np.nan_to_num(widths)
        splits = (totals + totals.T) / np.maximum(sizes[:, None] + sizes, 1)
        results.append((float(np.nanmin(widths, axis=1).mean()) if np.count_nonzero(sizes) > 1 else 0.0, splits))
    return results


def _distance_sums(space: Space, members: Array, rows: np.ndarray) -> np.ndarray:
    xp = space.device.xp
    parts = space.map_distances(lambda block, tile: xp.sqrt(tile, out=tile) @ members, space.device.put(rows))
    return to_host(xp.concatenate(parts)).astype(np.float64)


def _widths(sums: np.ndarray, own: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each point's silhouette against each other class; NaN against its own, or an empty one."""
    cells = np.arange(len(own)), own
    within = (sums[cells] / np.maximum(sizes[own] - 1, 1))[:, None]
    between = sums / np.maximum(sizes, 1)
    widths = (between - within) / np.maximum(np.maximum(between, within), np.finfo(float).tiny)
    widths[sizes[own] == 1] = 0
    widths[cells] = widths[:, sizes == 0] = np.nan
    return widths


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
    return space.device.put(_indicators(labels), np.float32)


def _indicators(labels: np.ndarray) -> np.ndarray:
    return labels[:, None] == np.arange(labels.max() + 1)
