"""Principal components of rows whose features are weighted and partly projected, without forming those rows."""

from typing import NamedTuple

import numpy as np

from gpuxspace.device.devices import Device, to_host
from gpuxspace.device.team import Array
from gpuxspace.linalg.eigen import ROUGH, leading_eigenpairs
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
    directions: Array  # (features, count) unit vectors, on the device

    def leading(self, count: int) -> "Axes":
        return Axes(self.squares[:count], self.directions[:, :count].copy())


def principal_axes(device: Device, rows: Array, weighting: Weighting, count: int) -> Axes:
    """Of the centred, weighted rows. Only those that stand out from noise are accurate."""
    xp, (n, width) = device.xp, rows.shape
    found = min(count, n, width)
    if found == 0:
        return Axes(np.zeros(count), xp.zeros((width, count), np.float32))

    def scores(axes: Array) -> Array:
        raw = product(device, rows, weighting.times(axes))
        return raw - raw.mean(axis=0)

    def loadings(weights: Array) -> Array:
        return weighting.transposed_times(product(device, rows.T, weights - weights.mean(axis=0)))

    if width <= n:
        values, axes = leading_eigenpairs(device, lambda block: loadings(scores(block)), width, found, ROUGH)
    else:
        values, vectors = leading_eigenpairs(device, lambda block: scores(loadings(block)), n, found, ROUGH)
        axes = device.serially(loadings, xp.ascontiguousarray(vectors, np.float32))
        axes = axes / device.put(np.sqrt(np.maximum(values, 1e-60)))
    real = values > max(1e-6 * values[0], 0)
    axes = xp.pad((axes * device.put(real)).astype(np.float32), ((0, 0), (0, count - found)))
    return Axes(np.pad(values * real, (0, count - found)), axes)


def projection(device: Device, rows: Array, weighting: Weighting, count: int) -> np.ndarray:
    """The host matrix that takes rows to their principal components."""
    return to_host(device.serially(weighting.times, principal_axes(device, rows, weighting, count).directions))
