"""t-SNE's repulsion: with w = 1 / (1 + d²), the sum of w²·(yᵢ − yⱼ) for each point, and the sum of w over all pairs."""

import math
from collections.abc import Callable

import numpy as np

from gpuxspace.device.devices import Device, to_host
from gpuxspace.device.kernels import kernel, routine
from gpuxspace.device.lanes import fused, load, splat, store
from gpuxspace.device.team import (
    Array,
    Team,
    band,
    bands,
    float32,
    int32,
    int64,
    jobs,
    rank,
    spread,
    stretch,
    sync,
    team_add,
    team_sum,
    uint64,
)

MAX_EXACT = {"cpu": 5_000, "cuda": 100_000}  # With AVX2, the grid takes half the time at 7,000 points.

Repulsion = Callable[[Array], tuple[Array, Array]]  # (2, n) positions → (2, n) pushes, and the parts of the total

_POINTS, _THREADS = 32, 128
# In the team's floats: three sums, each [band][lane], and the tile's positions.
_ALONG_X, _ALONG_Y, _TOTAL, _XS = range(0, 4 * _THREADS, _THREADS)
_YS = _XS + _POINTS
_SPACING = 0.4  # of the grid, at most; w has a width of 1
_MIN_NODES, _MAX_NODES = 64, 2048
_CHARGE = 1 << 10  # Charges are spread as integers, so that their order does not matter.
_POINTS_PER_JOB = 4096


def repulsion_for(device: Device, n: int) -> Repulsion:
    return ExactRepulsion(device, n) if n <= MAX_EXACT[device.name] else GridRepulsion(device)


class ExactRepulsion:
    """All pairs, in one launch. Each call overwrites the last one's result."""

    def __init__(self, device: Device, n: int) -> None:
        tiles = -(-n // _POINTS)
        self.device, self.teams = device, device.teams(tiles, grain=8)
        self.push, self.totals = device.xp.empty((2, n), np.float32), device.xp.empty(tiles)

    def __call__(self, position: Array) -> tuple[Array, Array]:
        self.device.launch(_all_pairs, self.teams, position, self.push, self.totals)
        return self.push, self.totals


@kernel(gpu_threads=_THREADS, lanes=_POINTS, floats=3 * _THREADS + 2 * _POINTS)
def _all_pairs(team: Team, position: Array, push: Array, totals: Array) -> None:
    """A lane holds a point of the tile, and each band measures it against a stretch of all the points."""
    xs, ys, cells = position[0], position[1], team.floats
    start, stop = stretch(len(xs), band(), bands())
    for tile in jobs(team, len(totals)):
        for lane in spread(0, _POINTS):
            point = min(tile * _POINTS + lane, len(xs) - 1)  # Spare lanes repeat the last point.
            cells[_XS + lane], cells[_YS + lane] = xs[point], ys[point]
        sync()
        x, y = load(cells, _XS, _POINTS), load(cells, _YS, _POINTS)
        along_x = along_y = total = splat(0, _POINTS)
        for other in range(start, stop):
            dx, dy = x - xs[uint64(other)], y - ys[uint64(other)]
            w = float32(1) / fused(dx, dx, fused(dy, dy, 1))
            total, squared = total + w, w * w
            along_x, along_y = fused(squared, dx, along_x), fused(squared, dy, along_y)
        store(cells, _ALONG_X + band() * _POINTS, along_x)
        store(cells, _ALONG_Y + band() * _POINTS, along_y)
        store(cells, _TOTAL + band() * _POINTS, total)
        sync()
        weight = 0.0
        for lane in spread(0, min(_POINTS, len(xs) - tile * _POINTS)):
            push[0, tile * _POINTS + lane] = _over_bands(cells, _ALONG_X + lane)
            push[1, tile * _POINTS + lane] = _over_bands(cells, _ALONG_Y + lane)
            weight += _over_bands(cells, _TOTAL + lane) - 1  # less the point's weight with itself
        weight = team_sum(weight)
        if rank() == 0:
            totals[tile] = weight


@routine
def _over_bands(cells: Array, cell: int) -> float:
    total = 0.0
    for each in range(bands()):
        total += cells[cell + each * _POINTS]
    return total


class GridRepulsion:
    """Spread the points over a grid with cubic B-splines, convolve by FFT, and read the field back the same way."""

    def __init__(self, device: Device) -> None:
        self.device, self.nodes, self.spacing = device, 0, 0.0

    def __call__(self, position: Array) -> tuple[Array, Array]:
        device, xp, n = self.device, self.device.xp, position.shape[1]
        low = position.min(axis=1, keepdims=True)
        self._fit(float(to_host(position.max(axis=1, keepdims=True) - low).max()))
        cells, size = (position - low) / float32(self.spacing), 2 * self.nodes
        charge = xp.zeros(self.nodes**2, np.int32)
        # On the CPU, additions are atomic only within a team.
        teams = 1 if device.name == "cpu" else device.teams(-(-n // _POINTS_PER_JOB))
        device.launch(_deposit, teams, cells, self.nodes, charge)
        density = charge.reshape(self.nodes, self.nodes).astype(np.float32) / float32(_CHARGE)
        spectrum = device.fft.fft(device.fft.rfft(density, size, axis=1), size, axis=0)

        def field(response: Array) -> Array:
            rows = device.fft.ifft(spectrum * response, axis=0)[: self.nodes]
            return device.fft.irfft(rows, size, axis=1)[:, : self.nodes]

        fields = xp.stack(device.map(field, self.responses))
        push = xp.empty((2, n), np.float32)
        device.run(_interpolate, -(-n // _POINTS_PER_JOB), cells, fields, push)
        total = ((spectrum.real**2 + spectrum.imag**2) * self.energy).sum(dtype=np.float64)
        return push, (total - n).reshape(1)

    def _fit(self, extent: float) -> None:
        """Sizes go in steps, so that the kernels' spectra serve many iterations."""
        from scipy.fft import next_fast_len

        extent = 1.15 ** math.ceil(math.log(max(extent, 1.0), 1.15))
        nodes = next_fast_len(min(max(math.ceil(extent / _SPACING) + 4, _MIN_NODES), _MAX_NODES), real=True)
        if (nodes, extent / (nodes - 5)) == (self.nodes, self.spacing):
            return
        self.nodes, self.spacing = nodes, extent / (nodes - 5)
        device, size = self.device, 2 * nodes
        offsets = device.put(np.fft.fftfreq(size, 1 / size) * self.spacing, np.float32)
        w = 1 / (1 + offsets[:, None] ** 2 + offsets**2)
        blur = device.put(np.sinc(np.fft.fftfreq(size)) ** 8, np.float32)  # the splines' own, twice, to be undone
        sharpen = 1 / (blur[:, None] * blur[: nodes + 1])
        self.responses = [device.fft.rfft2(w * w * axis) * sharpen for axis in (offsets[:, None], offsets)]
        # Parseval's theorem gives the total; a real spectrum holds all but two columns only once.
        self.energy = device.fft.rfft2(w).real * sharpen / size**2
        self.energy[:, 1:-1] *= 2


@routine
def _spline(t: float, node: int) -> float:
    """The weight of the node-th of the four nodes around a point that lies t past the second."""
    u = float32(1) - t if node < 2 else t
    if node == 0 or node == 3:
        return u * u * u / float32(6)
    return (float32(1) + float32(3) * u * (float32(1) + u - u * u)) / float32(6)


@kernel()
def _deposit(team: Team, cells: Array, nodes: int, charge: Array) -> None:
    n = cells.shape[1]
    for job in jobs(team, (n + _POINTS_PER_JOB - 1) // _POINTS_PER_JOB):
        for point in spread(job * _POINTS_PER_JOB, min((job + 1) * _POINTS_PER_JOB, n)):
            i, j = int64(cells[0, point]), int64(cells[1, point])
            s, t = cells[0, point] - float32(i), cells[1, point] - float32(j)
            for a in range(4):
                for b in range(4):
                    amount = int32(_spline(s, a) * _spline(t, b) * float32(_CHARGE) + float32(0.5))
                    team_add(charge, uint64((i + a) * nodes + j + b), amount)


@kernel()
def _interpolate(team: Team, cells: Array, fields: Array, push: Array) -> None:
    n = cells.shape[1]
    for job in jobs(team, (n + _POINTS_PER_JOB - 1) // _POINTS_PER_JOB):
        for point in spread(job * _POINTS_PER_JOB, min((job + 1) * _POINTS_PER_JOB, n)):
            i, j = int64(cells[0, point]), int64(cells[1, point])
            s, t = cells[0, point] - float32(i), cells[1, point] - float32(j)
            along_x = along_y = float32(0)
            for a in range(4):
                for b in range(4):
                    weight, row, column = _spline(s, a) * _spline(t, b), uint64(i + a), uint64(j + b)
                    along_x += weight * fields[0, row, column]
                    along_y += weight * fields[1, row, column]
            push[0, point], push[1, point] = along_x, along_y
