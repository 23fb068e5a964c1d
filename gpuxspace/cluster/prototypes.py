"""Classify points by the nearest of some labelled ones, and cluster very many points through micro-clusters."""

from typing import NamedTuple

import numpy as np

from gpuxspace.choices import Linkage
from gpuxspace.cluster.gaps import by_gaps
from gpuxspace.cluster.linkage import linkage
from gpuxspace.device.devices import Device, slices, to_host
from gpuxspace.device.team import Array
from gpuxspace.linalg.space import squared_norms


class Prototypes(NamedTuple):
    points: np.ndarray  # (m, d) float32
    labels: np.ndarray  # (m,)

    def classify(self, device: Device, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The label of each point's nearest prototype, and how clearly that label's centre is the nearest centre."""
        return by_gaps(lambda known, own: Prototypes(self.points[:, known], self.labels)._classify(device, own), points)

    def _classify(self, device: Device, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if points.shape[1] == 0:
            return np.full(len(points), self.labels[0]), np.zeros(len(points))
        labels = self.labels[nearest_of(device, self.points, points)]
        return labels, self.confidence(points, labels)

    def confidence(self, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """b / (a + b), with squared distances a to the label's centre and b to the nearest other centre."""
        known = np.unique(self.labels)
        centres = [self.points[self.labels == label].mean(axis=0) for label in known]
        if len(centres) == 1:
            return np.ones(len(points))
        squared = np.stack([squared_norms(points - centre) for centre in centres], axis=1).astype(np.float64) + 1e-300
        cells = np.arange(len(points)), np.searchsorted(known, labels)
        own, squared[cells] = squared[cells], np.inf
        return 1 / (1 + own / squared.min(axis=1))


def nearest_of(device: Device, references: np.ndarray, points: np.ndarray) -> np.ndarray:
    centre = references.mean(axis=0, dtype=np.float64)
    known = device.put(references - centre)
    halves = squared_norms(known) / 2

    def search(rows: slice) -> Array:
        closeness = device.put(points[rows] - centre) @ known.T
        closeness -= halves
        return closeness.argmax(axis=1)

    blocks = slices(len(points), max(64, device.block_bytes // (8 * len(known))))
    return to_host(device.xp.concatenate(device.map(search, blocks)))


class MicroTree(NamedTuple):
    seeds: np.ndarray  # a point of each micro-cluster; its members are nearest to that one
    members: np.ndarray  # each point's micro-cluster
    linkage: np.ndarray  # of the micro-clusters


def micro_tree(device: Device, points: np.ndarray, method: Linkage, count: int) -> MicroTree:
    """Gather the points around a random few, and link those groups' centroids; Ward weighs each by its size."""
    chosen = np.random.default_rng(0).choice(len(points), min(len(points), count), replace=False)
    used, members = np.unique(nearest_of(device, points[chosen], points), return_inverse=True)
    sizes = np.bincount(members)
    centroids = np.stack([np.bincount(members, axis) for axis in points.T], axis=1) / sizes[:, None]
    tree = linkage(device, device.put(centroids), method, device.put(sizes, np.float64))
    return MicroTree(points[chosen[used]], members, tree)
