"""One labelling from many. Each is a row that gives every point one of k clusters, numbered in its own way."""

import numpy as np

from gpuxspace.cluster.kmeans import k_means
from gpuxspace.device.devices import Device
from gpuxspace.parameters import ClusteringParameters

_VOTING_ROUNDS = 5
_MAX_STACKED = 1000  # columns of indicators; k-means of more would take longer than the labellings did


def consensus(host: Device, labelings: np.ndarray, k: int, seed: int, tuning: ClusteringParameters) -> np.ndarray:
    """Of two candidates, the one that agrees more with the labellings. It can have fewer than k clusters.

    k-means of the stacked indicators blends the labellings best, but a minority that cuts a large cluster outweighs a
    majority that finds a rare one. Voting, from the most typical labelling, has no such bias.
    """
    typicality = [adjusted_rand(labels, labelings, k).sum() for labels in labelings]
    candidates = [_by_vote(labelings[np.argmax(typicality)], labelings, k)]
    if len(labelings) * k <= _MAX_STACKED:
        stacked = (labelings.T[:, :, None] == np.arange(k)).reshape(labelings.shape[1], -1)
        candidates.append(k_means(host, stacked, k, seed, tuning)[0])
    return max(candidates, key=lambda labels: (len(np.unique(labels)), adjusted_rand(labels, labelings, k).sum()))


def _by_vote(labels: np.ndarray, labelings: np.ndarray, k: int) -> np.ndarray:
    for _ in range(_VOTING_ROUNDS):
        elected = votes(labels, labelings, k).argmax(axis=1)
        if len(np.unique(elected)) < len(np.unique(labels)) or (elected == labels).all():
            break
        labels = elected
    return labels


def _tables(labels: np.ndarray, labelings: np.ndarray, k: int) -> np.ndarray:
    """(labellings, clusters of `labels`, clusters of that labelling): the points in both."""
    cells = (np.arange(len(labelings))[:, None] * k + labels) * k + labelings
    return np.bincount(cells.ravel(), minlength=len(labelings) * k * k).reshape(-1, k, k)


def overlaps(labels: np.ndarray, labelings: np.ndarray, k: int) -> np.ndarray:
    """(labellings, clusters of `labels`, clusters of that labelling): the Jaccard index."""
    in_both = _tables(labels, labelings, k)
    in_either = in_both.sum(axis=2, keepdims=True) + in_both.sum(axis=1, keepdims=True) - in_both
    return in_both / np.maximum(in_either, 1)


def translated(labels: np.ndarray, labelings: np.ndarray, k: int) -> np.ndarray:
    """The labellings, with each cluster named after the most similar one of `labels`."""
    return np.take_along_axis(overlaps(labels, labelings, k).argmax(axis=1), labelings, axis=1)


def votes(labels: np.ndarray, labelings: np.ndarray, k: int) -> np.ndarray:
    """(points, k): the share of labellings whose cluster for a point is most like each cluster of `labels`."""
    counts = np.bincount(
        (np.arange(len(labels)) * k + translated(labels, labelings, k)).ravel(), minlength=len(labels) * k
    )
    return counts.reshape(-1, k) / len(labelings)


def adjusted_rand(labels: np.ndarray, labelings: np.ndarray, k: int) -> np.ndarray:
    """With each labelling."""
    tables = _tables(labels, labelings, k)
    together = _pairs(tables).sum(axis=(1, 2))
    ours, theirs = (_pairs(tables.sum(axis=axis)).sum(axis=1) for axis in (2, 1))
    chance = ours * theirs / _pairs(np.array(len(labels)))
    return (together - chance) / np.maximum((ours + theirs) / 2 - chance, 1e-9)


def _pairs(counts: np.ndarray) -> np.ndarray:
    return counts * (counts - 1) / 2


def together(labelings: np.ndarray) -> np.ndarray:
    """The consensus matrix: the share of labellings that put each two points in one cluster."""
    counts = np.zeros((labelings.shape[1],) * 2, np.float32)
    for labels in labelings:
        counts += labels[:, None] == labels
    return counts / len(labelings)


def ambiguous_share(labelings: np.ndarray) -> float:
    """PAC: the share of pairs that are together in over a tenth of the labellings, and under nine tenths."""
    shares, n = together(labelings), labelings.shape[1]
    return float(((shares > 0.1 + 1e-6) & (shares < 0.9 - 1e-6)).sum() / max(n * (n - 1), 1))
