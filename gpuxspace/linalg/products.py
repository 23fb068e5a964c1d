"""A large matrix times a few columns, which is most of the work of finding principal components.

On the CPU, BLAS spends longer repacking a wide matrix than multiplying it. The kernel here reads it once, in place.
"""

from typing import NamedTuple

import numpy as np

from gpuxspace.device.devices import Device, Strided
from gpuxspace.device.kernels import host_kernel, routine
from gpuxspace.device.lanes import PAIR_WIDTH, fused, load, prefetch, splat, store
from gpuxspace.device.team import Array, Team, jobs, uint64

_MIN_LINE, _MIN_SIZE = 1024, 1 << 21  # of a matrix that is worth the kernel
_TILE_ROWS = 6  # by PAIR_WIDTH columns: the sums that stay in registers


class _Steps(NamedTuple):
    """A job is so many rows and columns of the product, in whole tiles, and it adds `terms` terms to each at a time."""

    rows: int
    columns: int
    terms: int


_LARGE_ON_THE_LEFT, _LARGE_ON_THE_RIGHT = _Steps(8 * _TILE_ROWS, 1024, 2048), _Steps(16 * _TILE_ROWS, 1024, 16)


def product(device: Device, matrix: Array, block: Array) -> Array:
    """`matrix @ block`, for float32. No bit of it depends on the number of threads."""
    by_rows, width = matrix.flags.c_contiguous, block.shape[1]
    if device.name != "cpu" or matrix.shape[1 if by_rows else 0] < _MIN_LINE or matrix.size < _MIN_SIZE:
        return blas_product(device, matrix, block)
    if by_rows:
        padded = device.scratch((len(block), width + -width % PAIR_WIDTH), np.float32)
        padded[:, :width], padded[:, width:] = block, 0
        return _whole_vectors(device, matrix, padded, _LARGE_ON_THE_LEFT)[:, :width].copy()
    out = _whole_vectors(device, block.T, np.ascontiguousarray(matrix.T), _LARGE_ON_THE_RIGHT).T.copy()
    rest = slice(len(out) - len(out) % PAIR_WIDTH, None)
    out[rest] = device.serially(np.matmul, matrix[rest], block)
    return out


def blas_product(device: Device, matrix: Array, block: Array) -> Array:
    """In fixed blocks, each on one thread: BLAS's own threads would change the rounding with their number."""
    parts = device.map(lambda rows: matrix[rows] @ block, device.blocks(len(matrix), 4 * matrix.shape[1]))
    return device.xp.concatenate(parts)


def _whole_vectors(device: Device, left: np.ndarray, right: np.ndarray, steps: _Steps) -> np.ndarray:
    """`left @ right`, but for the last columns if they do not fill a vector."""
    out = np.zeros((len(left), right.shape[1]), np.float32)
    count = -(-len(out) // steps.rows) * -(-out.shape[1] // steps.columns)
    device.run(_multiply, count, device.strided(left), device.strided(right).flat, steps, out)
    return out


@host_kernel
def _multiply(team: Team, left: Strided, right: Array, steps: _Steps, out: Array) -> None:
    height, width = out.shape
    across, depth = (width + steps.columns - 1) // steps.columns, len(right) // width
    for job in jobs(team, (height + steps.rows - 1) // steps.rows * across):
        top, first = job // across * steps.rows, job % across * steps.columns
        for start in range(0, depth, steps.terms):
            stop = min(start + steps.terms, depth)
            for column in range(first, min(first + steps.columns, width - PAIR_WIDTH + 1), PAIR_WIDTH):
                if across > 1:  # The rows of `right` are too far apart for the processor to guess the next.
                    for term in range(start, stop):
                        prefetch(right, (term + steps.terms) * width + column)
                        prefetch(right, (term + steps.terms) * width + column + PAIR_WIDTH // 2)
                for row in range(top, min(top + steps.rows, height), _TILE_ROWS):
                    _add_tile(left, right, out, row, column, start, stop)


@routine
def _add_tile(left: Strided, right: Array, out: Array, row: int, column: int, start: int, stop: int) -> None:
    flat, step, last, width = left.flat, left.row_step, len(out) - 1, out.shape[1]
    r0, r1, r2 = row * step, min(row + 1, last) * step, min(row + 2, last) * step  # Spare rows repeat the last.
    r3, r4, r5 = min(row + 3, last) * step, min(row + 4, last) * step, min(row + 5, last) * step
    s0 = s1 = s2 = s3 = s4 = s5 = splat(0, PAIR_WIDTH)
    for term in range(start, stop):
        factors, at = load(right, term * width + column, PAIR_WIDTH), term * left.column_step
        s0, s1 = fused(flat[uint64(r0 + at)], factors, s0), fused(flat[uint64(r1 + at)], factors, s1)
        s2, s3 = fused(flat[uint64(r2 + at)], factors, s2), fused(flat[uint64(r3 + at)], factors, s3)
        s4, s5 = fused(flat[uint64(r4 + at)], factors, s4), fused(flat[uint64(r5 + at)], factors, s5)
    cell = row * width + column
    for sums in (s0, s1, s2, s3, s4, s5):
        if cell < out.size:
            store(out, cell, load(out, cell, PAIR_WIDTH) + sums)
        cell += width
