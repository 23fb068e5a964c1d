"""The leading eigenpairs of a symmetric matrix that is known only by its products."""

import logging
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpuxspace.device.devices import Device, to_host
from gpuxspace.device.team import Array

_DENSE = 192
_TOLERANCE = 1e-6
EXACT, ROUGH = 60, 5  # the most steps: until converged, or enough for the components that stand out from noise
_ROUNDING = 3e-7  # of float32 products, relative to the largest eigenvalue

log = logging.getLogger("gpuxspace")


def leading_eigenpairs(
    device: Device, multiply: Callable[[Array], Array], n: int, count: int, steps: int = EXACT
) -> tuple[np.ndarray, Array]:
    """Eigenvalues, largest first, and (n, count) float64 eigenvectors. `multiply` maps float32 (n, b) to (n, b)."""
    width = _block_width(count)
    if n <= max(_DENSE, 3 * width):
        return device.serially(_dense, device, multiply, n, count)
    return device.serially(_block_lanczos, device, multiply, (n, width), count, steps)


def _dense(device: Device, multiply: Callable[[Array], Array], n: int, count: int) -> tuple[np.ndarray, Array]:
    values, vectors = np.linalg.eigh(to_host(multiply(device.xp.eye(n, dtype=np.float32))).astype(np.float64))
    return values[::-1][:count], device.put(vectors[:, ::-1][:, :count].copy())


def _block_lanczos(
    device: Device, multiply: Callable[[Array], Array], shape: tuple[int, int], count: int, steps: int
) -> tuple[np.ndarray, Array]:
    xp, n = device.xp, shape[0]
    block = device.put(_random_block(*shape))
    basis, images, projected = xp.empty((0, n)), xp.empty((0, n)), np.empty((0, 0))
    for _ in range(steps):
        image = multiply(xp.ascontiguousarray(block, np.float32)).astype(np.float64)
        basis, images = xp.concatenate([basis, block.T]), xp.concatenate([images, image.T])
        overlap = basis @ image
        projected = np.pad(projected, (0, block.shape[1]))
        projected[:, -block.shape[1] :] = to_host(overlap)
        values, rotation = np.linalg.eigh(projected, "U")
        largest = np.abs(values).max()
        values, rotation = values[::-1][:count], device.put(np.ascontiguousarray(rotation[:, ::-1][:, :count].T))
        vectors = rotation @ basis
        residuals = to_host(xp.linalg.norm(rotation @ images - device.put(values)[:, None] * vectors, axis=1))
        if len(basis) >= n or (residuals <= _TOLERANCE * np.abs(values) + _ROUNDING * largest).all():
            break
        block = _orthogonal_to(device, basis, image[:, : n - len(basis)])
    else:
        if steps == EXACT:
            log.warning("The leading axes did not converge in %d steps: their variances are nearly equal", steps)
    return values, vectors.T


class Krylov(NamedTuple):
    """A fixed number of steps towards the leading eigenpairs. A GPU is not waited for until `projected` is fetched."""

    basis: Array | None  # (size, n) orthonormal rows; None where the whole matrix is small
    projected: Array  # (size, size): the matrix in that basis

    @classmethod
    def of(cls, device: Device, multiply: Callable[[Array], Array], n: int, count: int) -> "Krylov":
        xp, width = device.xp, _block_width(count)
        if n <= max(_DENSE, ROUGH * width):
            return cls(None, multiply(xp.eye(n, dtype=np.float32)).astype(np.float64))
        basis, images = xp.empty((2, ROUGH * width, n))
        block = device.put(_random_block(n, width))
        for end in range(width, len(basis) + 1, width):
            image = multiply(xp.ascontiguousarray(block, np.float32)).astype(np.float64)
            basis[end - width : end], images[end - width : end] = block.T, image.T
            if end < len(basis):
                block = _orthogonal_to(device, basis[:end], image)
        return cls(basis, basis @ images.T)

    def eigenpairs(self, device: Device, projected: np.ndarray, count: int) -> tuple[np.ndarray, Array]:
        """From `projected` on the host."""
        values, rotation = np.linalg.eigh(projected, "U")
        leading = device.put(rotation[:, ::-1][:, :count].copy())
        return values[::-1][:count], leading if self.basis is None else self.basis.T @ leading


def _block_width(count: int) -> int:
    return -(-(count + 6) // 8) * 8


@lru_cache(16)
def _random_block(n: int, width: int) -> np.ndarray:
    return np.linalg.qr(np.random.default_rng(0).standard_normal((n, width)))[0]


def _orthogonal_to(device: Device, basis: Array, block: Array) -> Array:
    """Where the matrix has run out of rank, the first QR normalises rounding error, so there are two."""
    block = block - basis.T @ (basis @ block)
    for _ in range(2):
        block = device.xp.linalg.qr(block - basis.T @ (basis @ block))[0]
    return block


def largest_entry_signs(device: Device, columns: Array) -> Array:
    """scikit-learn's convention, which fixes an eigenvector's sign."""
    xp = device.xp
    return xp.where(columns[xp.abs(columns).argmax(axis=0), xp.arange(columns.shape[1])] < 0, -1.0, 1.0)
