"""Principal components of rows whose features are weighted and partly projected, without forming those rows."""

from typing import NamedTuple

import numpy as np

from gpuxspace.device.devices import Device, all_to_host
from gpuxspace.device.team import Array
from gpuxspace.device.threads import single_threaded_blas
from gpuxspace.linalg.eigen import Krylov
from gpuxspace.linalg.products import product


class Weighting(NamedTuple):
    """The map x ↦ x · diag(before) · (I − axes · removedᵀ) · diag(after), on the device."""

    before: Array  # (features, 1), like `after`
    after: Array
    axes: Array | None = None  # (features, m), like `removed`
    removed: Array | None = None

    @classmethod
    def of(cls, device: Device, weights: np.ndarray) -> "Weighting":
        return cls(weight_column(device, weights), weight_column(device, np.ones(len(weights))))

    def times(self, block: Array) -> Array:
        return self.before * _less(self.after * block, self.axes, self.removed)

    def transposed_times(self, block: Array) -> Array:
        return self.after * _less(self.before * block, self.removed, self.axes)


def _less(block: Array, left: Array | None, right: Array) -> Array:
    return block if left is None else block - left @ (right.T @ block)


def weight_column(device: Device, values: np.ndarray) -> Array:
    """Only proportions matter, so the largest is made 1, and no unit of measurement can overflow."""
    return device.put(values / (values.max(initial=0) or 1), np.float32)[:, None]


class Axes(NamedTuple):
    """Largest first; zero beyond the rows' rank."""

    squares: np.ndarray  # the sum of squares along each, on the host
    directions: Array  # (features, count) unit vectors

    def leading(self, count: int) -> "Axes":
        return Axes(self.squares[:count], self.directions[:, :count].copy())


class WeightedRows(NamedTuple):
    """Centred, weighted rows, and how many of their principal axes are wanted."""

    device: Device
    rows: Array
    weighting: Weighting
    wanted: int

    def scores(self, axes: Array) -> Array:
        raw = product(self.device, self.rows, self.weighting.times(axes))
        return raw - raw.mean(axis=0)

    def loadings(self, weights: Array) -> Array:
        return self.weighting.transposed_times(product(self.device, self.rows.T, weights - weights.mean(axis=0)))

    def krylov(self) -> Krylov:
        """On the shorter side."""
        n, width = self.rows.shape
        if width == 0:
            return Krylov(None, self.device.xp.zeros((1, 1)))
        first, second = (self.scores, self.loadings) if width <= n else (self.loadings, self.scores)
        return Krylov.of(self.device, lambda block: second(first(block)), min(n, width), self.wanted)

    def axes(self, krylov: Krylov, projected: np.ndarray) -> Axes:
        device, xp, (n, width) = self.device, self.device.xp, self.rows.shape
        padded = Axes(np.zeros(self.wanted), xp.zeros((width, self.wanted), np.float32))
        if width == 0:
            return padded
        values, axes = krylov.eigenpairs(device, projected, self.wanted)
        if width > n:
            axes = self.loadings(xp.ascontiguousarray(axes, np.float32)) / device.put(
                np.sqrt(np.maximum(values, 1e-60))
            )
        real = values > max(1e-6 * values[0], 0)
        padded.squares[: len(real)], padded.directions[:, : len(real)] = values * real, axes * device.put(real)
        return padded


def principal_axes(*matrices: WeightedRows) -> list[Axes]:
    """Of each, with one wait for a GPU in all. Only those that stand out from noise are accurate."""
    with single_threaded_blas():
        spaces = [matrix.krylov() for matrix in matrices]
        projections = all_to_host(*(space.projected for space in spaces))
        return [
            matrix.axes(space, projected)
            for matrix, space, projected in zip(matrices, spaces, projections, strict=True)
        ]
