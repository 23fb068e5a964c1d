"""k-means along the neighbour graph finds groups in a few dozen coordinates, and a Gaussian mixture their borders.

The coordinates are small, so all but the neighbour search runs on the host.
"""

from typing import NamedTuple

import numpy as np

from gpuxspace.device.devices import Device, slices, to_host
from gpuxspace.device.hashing import below, draw
from gpuxspace.device.kernels import host_kernel, routine
from gpuxspace.device.team import Array, Team, float32, jobs
from gpuxspace.geometry.neighbours import nearest_neighbours
from gpuxspace.geometry.space import Space

_NEIGHBOURS, _SMOOTHING_STEPS = 7, 4
_RESTARTS, _LLOYD_STEPS = 10, 50
_EM_STEPS = 10
VALUES_AT_ONCE = 1 << 20
_RIDGE = 0.2  # of the mean variance within clusters


class Mixture(NamedTuple):
    means: np.ndarray  # (k, d)
    whitening: np.ndarray  # (k, d, d)
    log_weights: np.ndarray  # (k,) with each cluster's normalising constant

    def responsibilities(self, points: np.ndarray) -> np.ndarray:
        """(k, n)"""
        log_density = np.empty((len(self.means), len(points)))
        for some in _few_at_a_time(len(self.means), points):
            whitened = (points - self.means[some, None]) @ self.whitening[some]
            log_density[some] = self.log_weights[some, None] - 0.5 * np.einsum("knd,knd->kn", whitened, whitened)
        density = np.exp(log_density - log_density.max(axis=0))
        return density / density.sum(axis=0)

    def classify(self, device: Device, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's cluster, and that cluster's probability."""
        blocks = device.host.map(lambda rows: self.responsibilities(points[rows]), slices(len(points), 4096))
        shares = np.concatenate(blocks, axis=1)
        return shares.argmax(axis=0), shares.max(axis=0)

    def renumbered(self, new_label: np.ndarray) -> "Mixture":
        return Mixture(*(part[np.argsort(new_label)] for part in self))


def _few_at_a_time(k: int, points: np.ndarray) -> list[slice]:
    """Slices of the clusters. Each cluster needs a copy of the points."""
    return slices(k, max(1, VALUES_AT_ONCE // max(points.size, points.shape[1] ** 2)))


def fit_mixture(points: np.ndarray, labels: np.ndarray, k: int) -> Mixture:
    """Expectation-maximisation, from given labels."""
    shares = (labels == np.arange(k)[:, None]).astype(np.float64)
    for _ in range(_EM_STEPS):
        mixture = gaussians(points, shares)
        before, shares = shares, mixture.responsibilities(points)
        if np.abs(shares - before).max() < 0.05:
            break
    return mixture


def gaussians(points: np.ndarray, shares: np.ndarray) -> Mixture:
    """For (k, n) memberships. Covariances are drawn towards the pooled one, so that a small cluster has a sane one."""
    (n, dimensions), k = points.shape, len(shares)
    sizes = shares.sum(axis=1) + 1e-9
    means, log_weights = shares @ points / sizes[:, None], np.log(sizes)
    matrices = np.empty((k, dimensions, dimensions))  # first the scatters, and then in their place the whitenings
    for some in _few_at_a_time(k, points):
        offsets = points - means[some, None]
        matrices[some] = (offsets * shares[some, :, None]).transpose(0, 2, 1) @ offsets
    pooled = matrices.sum(axis=0) / n
    ridge = (_RIDGE * np.trace(pooled) / dimensions + 1e-9) * np.eye(dimensions)
    for some in _few_at_a_time(k, points):
        covariances = (matrices[some] + dimensions * pooled) / (sizes[some] + dimensions)[:, None, None] + ridge
        factors = np.linalg.cholesky(covariances)
        log_weights[some] -= np.log(factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        matrices[some] = np.linalg.inv(factors).transpose(0, 2, 1)
    return Mixture(means, matrices, log_weights)


def smoothed(device: Device, points: np.ndarray) -> np.ndarray:
    """Average each point with its neighbours a few times. Long and curved clusters contract, and outliers join one."""
    n = len(points)
    count = min(n - 1, max(2, min(_NEIGHBOURS, n // 12)))
    targets = to_host(nearest_neighbours(Space(device, device.put(points, np.float32)), count).indices)
    current, degrees = points, 2 + count + np.bincount(targets.ravel(), minlength=n)
    for _ in range(_SMOOTHING_STEPS):
        total = 2 * current
        device.host.launch(_add_along_edges, 1, current, targets, total)
        current = total / degrees[:, None]
    return unit_rows(current)


def unit_rows(points: np.ndarray) -> np.ndarray:
    return points / np.maximum(np.linalg.norm(points, axis=-1, keepdims=True), 1e-30)


@host_kernel
def _add_along_edges(team: Team, points: Array, targets: Array, total: Array) -> None:
    for point in range(len(points)):
        for other in targets[point]:
            for axis in range(points.shape[1]):
                total[point, axis] += points[other, axis]
                total[other, axis] += points[point, axis]


def k_means(host: Device, points: np.ndarray, k: int, seed: int) -> np.ndarray:
    """The tightest of several runs of Lloyd's algorithm from k-means++ starts."""
    n, dimensions = points.shape
    labels, costs = np.zeros((_RESTARTS, n), np.int64), np.empty((_RESTARTS, n), np.float32)
    centres, sums = np.empty((_RESTARTS, k, dimensions), np.float32), np.empty((_RESTARTS, k, dimensions + 1))
    by_axis, work = np.ascontiguousarray(points.T, np.float32), np.empty((_RESTARTS, n), np.float32)
    host.run(_lloyd, _RESTARTS, by_axis, seed, centres, sums, labels, costs, work)
    return labels[costs.sum(axis=1, dtype=np.float64).argmin()]


@host_kernel
def _lloyd(
    team: Team, by_axis: Array, seed: int, centres: Array, sums: Array, labels: Array, costs: Array, work: Array
) -> None:
    (dimensions, n), k = by_axis.shape, centres.shape[1]
    for run in jobs(team, len(centres)):
        key, cost, totals = draw(seed, run), costs[run], sums[run]
        for cluster in range(k):
            chosen = _weighted_choice(cost, draw(key, cluster)) if cluster else below(key, n)
            for axis in range(dimensions):
                centres[run, cluster, axis] = by_axis[axis, chosen]
            _claim(by_axis, centres[run, cluster], cluster, labels[run], cost, work[run])
        for _ in range(_LLOYD_STEPS):
            for cluster in range(k):
                for axis in range(dimensions + 1):
                    totals[cluster, axis] = 0
            for point in range(n):
                total = totals[labels[run, point]]
                total[dimensions] += 1
                for axis in range(dimensions):
                    total[axis] += by_axis[axis, point]
            moved = 0.0
            for cluster in range(k):
                for axis in range(dimensions if totals[cluster, dimensions] else 0):
                    mean = float32(totals[cluster, axis] / totals[cluster, dimensions])
                    moved += (mean - centres[run, cluster, axis]) ** 2
                    centres[run, cluster, axis] = mean
                _claim(by_axis, centres[run, cluster], cluster, labels[run], cost, work[run])
            if moved < 1e-6:
                break


@routine
def _claim(by_axis: Array, centre: Array, cluster: int, labels: Array, cost: Array, distance: Array) -> None:
    """Give a cluster the points that are nearer to it than to any cluster before it."""
    for point in range(len(cost)):
        distance[point] = 0
    for axis in range(len(centre)):
        values, middle = by_axis[axis], centre[axis]
        for point in range(len(cost)):
            distance[point] += (values[point] - middle) * (values[point] - middle)
    for point in range(len(cost)):
        nearer = cluster == 0 or distance[point] < cost[point]
        labels[point], cost[point] = cluster if nearer else labels[point], distance[point] if nearer else cost[point]


@routine
def _weighted_choice(weights: Array, bits: int) -> int:
    remaining = 0.0
    for weight in weights:
        remaining += weight
    remaining *= bits / 2.0**63
    for position in range(len(weights)):
        remaining -= weights[position]
        if remaining < 0:
            return position
    return len(weights) - 1
