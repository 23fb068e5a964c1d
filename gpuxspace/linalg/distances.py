"""Squared distances among a few points, in float64 and from differences, so that no digit is lost."""

import numpy as np

from gpuxspace.device.devices import Device, slices
from gpuxspace.device.kernels import kernel, routine
from gpuxspace.device.lanes import prefetch
from gpuxspace.device.team import Array, Team, jobs, rank, spread, team_sum, uint64
from gpuxspace.linalg.space import require_finite

Four = tuple[float, float, float, float]

_TERMS_PER_TEAM = 1 << 20


def squared_distances(device: Device, points: Array) -> Array:
    (n, dimensions), points = points.shape, device.xp.ascontiguousarray(points)

    def over(columns: slice) -> Array:
        block, out = device.scratch((n, columns.stop - columns.start), np.float64), device.xp.empty((n, n))
        device.run(_widen, min(n, block.size // (4 * device.values_per_job)), points, columns.start, block)
        tiles = -(-n // 4)
        device.launch(_measure, device.teams(tiles * tiles, grain=1 + _TERMS_PER_TEAM // (8 * dimensions)), block, out)
        return out

    chunks = slices(dimensions, device.block_bytes // (80 * n) // 32 * 32 + 32)  # On the CPU, one fits a core's cache.
    squared = over(chunks[0]) if len(chunks) == 1 else device.sum(over, chunks)
    require_finite(float(squared[0].sum()))
    return squared


@kernel()
def _widen(team: Team, points: Array, first: int, out: Array) -> None:
    for row in jobs(team, len(out)):
        source, target = points[row], out[row]
        for column in range(0, len(target), 16):  # The processor does not foresee the jump to another row.
            prefetch(points, (row + 2) * len(source) + first + column)
        for column in spread(0, len(target)):
            target[column] = source[uint64(first + column)]


@kernel(reorder=True)
def _measure(team: Team, points: Array, out: Array) -> None:
    """Four points against four, so that each value that is loaded is used four times. Spare ones repeat the last."""
    last, tiles = len(points) - 1, (len(points) + 3) // 4
    for tile in jobs(team, tiles * tiles):
        top, left = tile // tiles * 4, tile % tiles * 4
        if left > top:
            continue
        rows, columns = _four_rows(points, top), _four_rows(points, left)
        a = b = c = d = (0.0, 0.0, 0.0, 0.0)
        for axis in spread(0, points.shape[1]):
            others = columns[0][axis], columns[1][axis], columns[2][axis], columns[3][axis]
            a, b = _with_gaps(a, rows[0][axis], others), _with_gaps(b, rows[1][axis], others)
            c, d = _with_gaps(c, rows[2][axis], others), _with_gaps(d, rows[3][axis], others)
        row = top
        for sums in (a, b, c, d):
            for offset in range(4):
                total, column = team_sum(sums[offset]), left + offset
                if rank() == 0 and column <= row <= last:
                    out[row, column] = out[column, row] = total
            row += 1


@routine
def _four_rows(points: Array, first: int) -> tuple[Array, Array, Array, Array]:
    last = len(points) - 1
    return points[first], points[min(first + 1, last)], points[min(first + 2, last)], points[min(first + 3, last)]


@routine
def _with_gaps(sums: Four, own: float, others: Four) -> Four:
    a, b, c, d = own - others[0], own - others[1], own - others[2], own - others[3]
    return sums[0] + a * a, sums[1] + b * b, sums[2] + c * c, sums[3] + d * d
