"""Three ways to ask whether a subtype is there in a second cohort."""

import numpy as np

from gpuxspace.cluster.consensus import overlaps
from gpuxspace.device.devices import Device, slices, to_host
from gpuxspace.linalg.neighbours import nearest_neighbours
from gpuxspace.linalg.space import Space, unit_rows
from gpuxspace.parameters import ReplicationParameters

_NULL_STREAM = 6  # of random numbers
_SETS_AT_ONCE = 50


def in_group_proportions(
    device: Device,
    points: np.ndarray,
    labels: np.ndarray,
    centroids: np.ndarray,
    patients: np.ndarray,
    seed: int,
    tuning: ReplicationParameters,
) -> np.ndarray:
    """(subtypes, 3): the share of its cases whose nearest neighbour is in it too; the null's mean; and the p-value.

    Null centroids have the real ones' principal components, each shuffled over the features. They are then made
    orthogonal to the real ones, or many would find strong subtypes again. A subtype is compared
    with their groups of about its own size (Kapp and Tibshirani 2007). Points and centroids are from the cases' mean.
    """
    k, points = len(centroids), unit_rows(points).astype(np.float32)
    nearest = _nearest_of_another_patient(device, points, patients)
    sizes, observed = (each[0] for each in _proportions(labels[None], nearest, k))
    rotation, _, axes = np.linalg.svd(centroids, full_matrices=False)
    real = axes[: min(k - 1, points.shape[1] // 2)]
    components, rng = rotation.T @ centroids, np.random.default_rng([seed, _NULL_STREAM])
    null = []
    for some in slices(tuning.null_centroids, _SETS_AT_ONCE):
        shuffled = rng.permuted(np.tile(components, (some.stop - some.start, 1, 1)), axis=2)
        shuffled -= shuffled @ real.T @ real
        closeness = unit_rows(rotation @ shuffled).astype(np.float32) @ points.T
        null.append(_proportions(closeness.argmax(axis=1), nearest, k))
    null_sizes, null_proportions = (np.concatenate(each).ravel() for each in zip(*null, strict=True))
    null_sizes, null_proportions = null_sizes[null_sizes > 0], null_proportions[null_sizes > 0]
    alike = np.argsort(np.abs(null_sizes - sizes[:, None]), axis=1, kind="stable")[:, : tuning.compared_groups]
    # What is left of a difference in size is allowed for: a larger group holds more neighbours by chance.
    chance, own_chance = null_sizes[alike] / len(points), sizes[:, None] / len(points)
    rivals = 1 - (1 - null_proportions[alike]) * (1 - own_chance) / np.maximum(1 - chance, 1e-9)
    p_values = (1 + (rivals >= observed[:, None]).sum(axis=1)) / (1 + alike.shape[1])
    return np.where(sizes[:, None] > 0, np.column_stack([observed, rivals.mean(axis=1), p_values]), np.nan)


def _nearest_of_another_patient(device: Device, points: np.ndarray, patients: np.ndarray) -> np.ndarray:
    count = min(int(np.unique(patients, return_counts=True)[1].max()), len(points) - 1)
    neighbours = to_host(nearest_neighbours(Space(device, device.put(points)), count).indices)
    return neighbours[np.arange(len(points)), (patients[neighbours] != patients[:, None]).argmax(axis=1)]


def _proportions(labelings: np.ndarray, nearest: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """(labellings, k): each group's size, and its in-group proportion."""
    cells = (labelings + k * np.arange(len(labelings))[:, None]).ravel()
    sizes = np.bincount(cells, minlength=k * len(labelings))
    inside = np.bincount(cells, (labelings[:, nearest] == labelings).ravel(), len(sizes))
    return sizes.reshape(-1, k), (inside / np.maximum(sizes, 1)).reshape(-1, k)


def effect_agreement(found: np.ndarray, expected: np.ndarray) -> tuple[float, float]:
    """The cosine of two sets of effects, and the size of those that were found, as a share of the expected."""
    found, expected = found[~np.isnan(found)], expected[~np.isnan(found)]
    if not (found.any() and expected.any()):
        return np.nan, np.nan
    shared = float(found @ expected)
    return shared / float(np.linalg.norm(found) * np.linalg.norm(expected)), shared / float(expected @ expected)


def best_overlaps(labels: np.ndarray, labelings: np.ndarray, k: int) -> np.ndarray:
    """Each subtype's Jaccard index with its best match among the clusters of any labelling."""
    return overlaps(labels, labelings, max(k, int(labelings.max()) + 1)).max(axis=(0, 2))[:k]
