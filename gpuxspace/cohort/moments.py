"""Each feature's mean and variance within classes of samples, ignoring missing values."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuxspace.device.devices import Device, Strided, all_to_host
from gpuxspace.device.kernels import kernel
from gpuxspace.device.team import Array, Team, float32, jobs, spread, stretch, uint64

_COLUMNS = 1024


class Moments(NamedTuple):
    """(classes, features) float64 arrays on the host."""

    count: np.ndarray  # type: ignore[assignment]
    mean: np.ndarray  # 0 where the count is
    squares: np.ndarray  # the sum of squared deviations

    def of(self, classes: np.ndarray | slice) -> "Moments":
        return Moments(*(part[classes] for part in self))

    def pooled(self) -> "Moments":
        """All the classes as one."""
        count, mean, squares = self
        total = count.sum(axis=0, keepdims=True)
        centre = (count * mean).sum(axis=0, keepdims=True) / np.maximum(total, 1)
        return Moments(total, centre, (squares + count * (mean - centre) ** 2).sum(axis=0, keepdims=True))

    def without(self, parts: "Moments") -> "Moments":
        """One class, less each of these parts of it in turn."""
        count = self.count - parts.count
        offset = (self.mean - parts.mean) * parts.count / np.maximum(count, 1)
        between = parts.count * (parts.mean - self.mean) ** 2 + count * offset**2
        return Moments(count, self.mean + offset, np.maximum(self.squares - parts.squares - between, 0))


def class_moments(device: Device, values: Array, classes: np.ndarray, n_classes: int | None = None) -> Moments:
    n_classes, n_features = n_classes or int(classes.max()) + 1, values.shape[1]
    bands = -(-n_features // _COLUMNS)
    parts = max(1, min(device.sum_jobs // (bands * n_classes), len(classes) // 64))
    sums = device.xp.zeros((parts, n_classes, 3, n_features))
    # Sums are taken about a value from each column, so that an offset costs no precision.
    origin = device.xp.nan_to_num(device.xp.fmax(values[0], values[-1])).astype(np.float64)
    device.run(_sum, parts * bands, device.strided(values), device.put(classes, np.int64), origin, sums)
    totals, origin = all_to_host(sums.sum(axis=0), origin)
    count, first, second = totals.transpose(1, 0, 2)
    return _from_sums(count, first, second, origin)


def sparse_moments(
    host: Device, entries: Callable[[slice], Any], blocks: list[slice], classes: np.ndarray, n_classes: int | None
) -> Moments:
    """The same, from the entries alone. `entries` gives each block of rows as SciPy's `csr_array`."""
    sizes = np.bincount(classes, minlength=n_classes or 0)

    def sums(block: slice) -> np.ndarray:
        rows = entries(block)
        cells = np.repeat(classes[block] * rows.shape[1], np.diff(rows.indptr)) + rows.indices
        is_missing = np.isnan(rows.data)
        values = np.where(is_missing, 0, rows.data).astype(np.float64)
        return np.stack(
            [np.bincount(cells, each, len(sizes) * rows.shape[1]) for each in (is_missing, values, values**2)]
        )

    missing, first, second = host.sum(sums, blocks).reshape(3, len(sizes), -1)
    return _from_sums(sizes[:, None] - missing, first, second, 0)


def _from_sums(count: np.ndarray, first: np.ndarray, second: np.ndarray, origin: np.ndarray | float) -> Moments:
    shift = first / np.maximum(count, 1)
    return Moments(count, np.where(count > 0, origin + shift, 0), np.maximum(second - first * shift, 0))


@kernel()
def _sum(team: Team, matrix: Strided, classes: Array, origin: Array, sums: Array) -> None:
    parts, n_rows = len(sums), len(classes)
    for job in jobs(team, parts * ((len(origin) + _COLUMNS - 1) // _COLUMNS)):
        part, start = job % parts, job // parts * _COLUMNS
        top, bottom = stretch(n_rows, part, parts)
        for row in range(top, bottom):
            own = sums[part, classes[row]]
            for offset in spread(0, min(_COLUMNS, len(origin) - start)):
                column = uint64(start + offset)
                cell = uint64(row * matrix.row_step + (start + offset) * matrix.column_step)
                gap = matrix.flat[cell] - origin[column]
                own[0, column] += 1.0 if gap == gap else 0.0
                own[1, column] += gap if gap == gap else 0.0
                own[2, column] += gap * gap if gap == gap else 0.0


class Scaler(NamedTuple):
    """Standardises features. A missing value becomes the mean, and a constant feature zero."""

    mean: np.ndarray  # float32
    deviation: np.ndarray  # float32; 0 for a constant feature

    @classmethod
    def of(cls, moments: Moments) -> "Scaler":
        count, mean, squares = (part[0] for part in moments.pooled())
        deviation = np.sqrt(squares / np.maximum(count, 1))
        varies = deviation > 1e-7 * np.abs(mean) + 1e-30
        return cls(mean.astype(np.float32), np.where(varies, deviation, 0).astype(np.float32))

    def apply(self, device: Device, values: Array, rows: np.ndarray, limit: float) -> Array:
        """The chosen rows in standard deviations, cut off at ± `limit`."""
        inverse = 1 / np.where(self.deviation > 0, self.deviation, float32(np.inf))
        out = device.xp.empty((len(rows), len(inverse)), np.float32)
        arguments = device.put(rows, np.int64), device.put(self.mean), device.put(inverse), float32(limit)
        count = min(len(out), out.size // device.values_per_job)
        device.run(_standardise, count, device.strided(values), *arguments, out)
        return out


@kernel()
def _standardise(
    team: Team, matrix: Strided, rows: Array, mean: Array, inverse: Array, limit: float, out: Array
) -> None:
    top, bottom = stretch(len(out), team.number, team.total)
    for position in range(top, bottom):
        start, target = rows[position] * matrix.row_step, out[position]
        for column in spread(0, len(mean)):
            score = (matrix.flat[uint64(start + column * matrix.column_step)] - mean[column]) * inverse[column]
            target[column] = max(-limit, min(limit, score)) if score == score else float32(0)


def imputed(device: Device, values: Array) -> Array:
    """Distances need every value, so a missing one becomes its feature's mean, in place."""
    moments = class_moments(device, values, np.zeros(len(values), int))
    if (moments.count < len(values)).any():
        means = device.put(Scaler.of(moments).mean)
        for block in device.blocks(len(values), 4 * values.shape[1]):
            values[block] = device.xp.where(device.xp.isnan(values[block]), means, values[block])
    return values
