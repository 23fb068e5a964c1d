"""Contract clusters along the neighbour graph."""

import numpy as np

from gpuxspace.device.devices import Device, to_host
from gpuxspace.device.kernels import host_kernel
from gpuxspace.device.team import Array, Team
from gpuxspace.linalg.neighbours import nearest_neighbours
from gpuxspace.linalg.space import Space, unit_rows
from gpuxspace.parameters import ClusteringParameters


def smoothed(device: Device, points: np.ndarray, tuning: ClusteringParameters) -> np.ndarray:
    """Average each point with its neighbours a few times. Long and curved clusters contract, and outliers join one."""
    n = len(points)
    wanted = min(tuning.neighbours, n // tuning.cases_per_neighbour)
    count = min(n - 1, max(2, wanted))
    space = Space(device, device.put(points, np.float32))
    targets = to_host(nearest_neighbours(space, count).indices)
    # Edges count from both ends, so a point's edge to itself counts twice.
    degrees = 2 + count + np.bincount(targets.ravel(), minlength=n)
    for _ in range(tuning.smoothing_steps):
        total = 2 * points
        device.host.launch(_add_along_edges, 1, points, targets, total)
        points = total / degrees[:, None]
    return unit_rows(points)


@host_kernel
def _add_along_edges(team: Team, points: Array, targets: Array, total: Array) -> None:
    for point in range(len(points)):
        for other in targets[point]:
            for axis in range(points.shape[1]):
                total[point, axis] += points[other, axis]
                total[other, axis] += points[point, axis]
