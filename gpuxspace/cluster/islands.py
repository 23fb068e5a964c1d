"""Small groups that empty space parts from all other points, and single points that lie far from any.

k-means weighs a group by its size, and smoothing dissolves one with fewer members than neighbours, so both miss them.
"""

from collections.abc import Sequence

import numpy as np

from gpuxspace.cluster.hierarchy import cut
from gpuxspace.cluster.linkage import linkage
from gpuxspace.device.devices import Device, to_host
from gpuxspace.linalg.neighbours import nearest_neighbours
from gpuxspace.linalg.space import Space, unit_rows
from gpuxspace.parameters import ClusteringParameters

MAINLAND = -1


def find_islands(
    host: Device, points: np.ndarray, ks: Sequence[int], tuning: ClusteringParameters
) -> dict[int, np.ndarray]:
    """For each k, those of Ward's k clusters that are islands. Stray points do not use up a cluster."""
    tree, n = linkage(host, points), len(points)
    sizes = np.r_[np.ones(n), tree[:, 3]][tree[::-1, :2].astype(np.int64)]
    clusters_after = np.cumsum(np.r_[1, (sizes >= tuning.cases_per_subtype).sum(axis=1) - 1])
    cuts = {k: cut(tree, 1 + int((clusters_after >= k).argmax())) for k in ks}
    return {k: islands_among(points, labels, tuning) for k, labels in cuts.items()}


def islands_among(points: np.ndarray, labels: np.ndarray, tuning: ClusteringParameters) -> np.ndarray:
    """Each point's island, counted from 0, or `MAINLAND`. The largest cluster is never one."""
    is_island = island_gaps(points, labels, tuning) > 0
    return np.where(is_island, np.cumsum(is_island) - 1, MAINLAND)[labels]


def island_gaps(points: np.ndarray, labels: np.ndarray, tuning: ClusteringParameters) -> np.ndarray:
    """For each cluster, the gap that makes it an island, or 0."""
    sizes = np.bincount(labels)
    is_cluster = sizes >= tuning.cases_per_subtype
    is_small = is_cluster & (sizes < tuning.island_share * len(labels))
    is_small[sizes.argmax()] = False
    gaps = np.zeros(len(sizes))
    for cluster in np.flatnonzero(is_small):
        gaps[cluster] = _gap(points[labels == cluster], points[is_cluster[labels] & (labels != cluster)])
    return np.where(gaps > tuning.island_gap, gaps, 0)


def _gap(members: np.ndarray, others: np.ndarray) -> float:
    """Along the line to the members, in the others' standard deviations.

    A member is measured along the line that the rest of them give, so outliers in different directions have no gap.
    """
    centre = others.mean(axis=0)
    offsets = members - centre
    total = offsets.sum(axis=0)
    nearest_member = (offsets * unit_rows(total - offsets)).sum(axis=1).min()
    along = np.einsum("nd,d->n", others - centre, unit_rows(total))
    return float((nearest_member - along.max()) / max(along.std(), 1e-3 * abs(nearest_member), 1e-30))


def are_outliers(device: Device, points: np.ndarray, tuning: ClusteringParameters) -> np.ndarray:
    """Whether each point is too far from others to be in a subtype with them."""
    neighbours = nearest_neighbours(Space(device, device.put(points)), tuning.cases_per_subtype - 1)
    squared = to_host(neighbours.squared)[:, -1]
    usual = np.median(squared[squared > 1e-6 * squared.max()]) if squared.any() else 0
    return squared > tuning.outlier_distance**2 * usual
