"""k-means of a few thousand points in a few dozen coordinates, on the host. Each start has a thread of its own."""

from typing import NamedTuple

import numpy as np

from gpuxspace.device.devices import Device
from gpuxspace.device.hashing import below, draw
from gpuxspace.device.kernels import host_kernel, routine
from gpuxspace.device.team import Array, Team, float32, jobs
from gpuxspace.parameters import ClusteringParameters


class _Starts(NamedTuple):
    """The first axis is the start."""

    centres: np.ndarray
    sums: np.ndarray  # of each cluster's points, and then their number
    labels: np.ndarray
    costs: np.ndarray  # each point's squared distance to its centre
    work: np.ndarray
    converged: np.ndarray


def k_means(
    host: Device, points: np.ndarray, k: int, seed: int, tuning: ClusteringParameters
) -> tuple[np.ndarray, bool]:
    """The labels of the tightest of several runs of Lloyd's algorithm from k-means++, and whether it converged."""
    n, dimensions = points.shape
    count = tuning.k_means_starts
    starts = _Starts(
        centres=np.empty((count, k, dimensions), np.float32),
        sums=np.empty((count, k, dimensions + 1)),
        labels=np.zeros((count, n), np.int64),
        costs=np.empty((count, n), np.float32),
        work=np.empty((count, n), np.float32),
        converged=np.zeros(count, bool),
    )
    by_point = np.ascontiguousarray(points, np.float32)
    by_axis = by_point.T.copy()  # Distances vectorise over the points, and sums over the axes.
    host.run(_lloyd, count, by_point, by_axis, seed, tuning.k_means_steps, tuning.k_means_tolerance, starts)
    best = starts.costs.sum(axis=1, dtype=np.float64).argmin()
    return starts.labels[best], bool(starts.converged[best])


@host_kernel
def _lloyd(
    team: Team, by_point: Array, by_axis: Array, seed: int, steps: int, tolerance: float, starts: _Starts
) -> None:
    centres, sums, labels, costs, work, converged = starts
    (dimensions, n), k = by_axis.shape, centres.shape[1]
    for run in jobs(team, len(centres)):
        key, cost, totals = draw(seed, run), costs[run], sums[run]
        for cluster in range(k):
            chosen = _weighted_choice(cost, draw(key, cluster)) if cluster else below(key, n)
            for axis in range(dimensions):
                centres[run, cluster, axis] = by_axis[axis, chosen]
            _claim(by_axis, centres[run, cluster], cluster, labels[run], cost, work[run])
        for _ in range(steps):
            for cluster in range(k):
                for axis in range(dimensions + 1):
                    totals[cluster, axis] = 0
            for point in range(n):
                total, values = totals[labels[run, point]], by_point[point]
                total[dimensions] += 1
                for axis in range(dimensions):
                    total[axis] += values[axis]
            moved = 0.0
            for cluster in range(k):
                for axis in range(dimensions if totals[cluster, dimensions] else 0):
                    mean = float32(totals[cluster, axis] / totals[cluster, dimensions])
                    moved += (mean - centres[run, cluster, axis]) ** 2
                    centres[run, cluster, axis] = mean
                _claim(by_axis, centres[run, cluster], cluster, labels[run], cost, work[run])
            if moved < tolerance:
                converged[run] = True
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
