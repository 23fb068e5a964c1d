"""A set of points, and their centred float32 inner products, which every method here starts from."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from gpuxspace.caching import cached_property
from gpuxspace.device.devices import Device, slices
from gpuxspace.device.kernels import kernel
from gpuxspace.device.team import Array, Team, float32, jobs, spread, stretch, uint64
from gpuxspace.errors import InputError

Result = TypeVar("Result")

_DIRECT_DIMENSIONS = 3  # In an embedding, differences are as quick as products and keep small distances accurate.
_GRAM_MIN_DIMENSIONS = 96  # With fewer, a product is quicker to compute than to fetch.
GRAM_MAX_POINTS = 16384
_CHUNK_COLUMNS = 2048
_MIN_TILE_ROWS, _ONE_TILE = 64, 1024


class Space:
    """Points on a device. Products come from one Gram matrix where that pays, and from coordinates otherwise.

    Products are those of `(points - mean) * scale`. Centring keeps an offset from costing precision, and the scale, a
    power of two, keeps squares within float32's range.
    """

    def __init__(self, device: Device, points: Array) -> None:
        self.device = device
        self.points = device.xp.ascontiguousarray(points)
        self.n, self.dimensions = points.shape
        self.has_gram = self.dimensions >= _GRAM_MIN_DIMENSIONS and self.n <= max(GRAM_MAX_POINTS, self.dimensions)
        # A generous bound on the error of a squared distance, relative to the two points' squared norms.
        self.precision = (16 + 2 * math.sqrt(self.dimensions)) * 2.0**-23
        bands = -(-self.dimensions // _CHUNK_COLUMNS)
        parts = max(1, min(device.sum_jobs // bands, self.points.size // device.values_per_job))
        sums = device.xp.zeros((parts, self.dimensions))
        extents = device.xp.zeros(sums.shape, points.dtype)
        device.run(_summarise, parts * bands, self.points, sums, extents)
        self.mean, largest = sums.sum(axis=0) / self.n, float(extents.max())
        require_finite(largest + float(self.mean.sum()))
        self.scale = 2.0 ** min(20 - math.frexp(largest)[1], 120)

    def centred(self, columns: slice = slice(None), *, rows: slice = slice(None)) -> Array:
        points, mean = self.points[rows], self.mean[columns]
        out = self.device.xp.empty((len(points), len(mean)), np.float32)
        count = min(len(out), out.size // self.device.values_per_job)
        self.device.run(_centre, count, points, columns.start or 0, mean, self.scale, out)
        return out

    @cached_property
    def coordinates(self) -> Array:
        return self.centred()

    @cached_property
    def gram(self) -> Array:
        """Summed over chunks of columns, so that no centred copy is held whole, and only below the diagonal."""
        device, chunks = self.device, slices(self.dimensions, _CHUNK_COLUMNS)
        if self.n <= _ONE_TILE:  # Too few rows to share out, so the threads take chunks.
            return device.sum(lambda chunk: self_product(self.centred(chunk).T), chunks).astype(np.float32)
        gram = device.xp.zeros((self.n, self.n), np.float32)
        bands = slices(self.n, -(-self.n // max(2, -(-self.n // math.isqrt(device.block_bytes // 4)))))
        tiles = [(rows, columns) for rows in bands for columns in bands if columns.start < rows.start]
        for chunk in chunks:
            block = self.centred(chunk)

            def add(tile: tuple[slice, slice], block: Array = block) -> None:
                gram[tile] += block[tile[0]] @ block[tile[1]].T

            device.map(add, tiles + [(band, band) for band in bands])

        def mirror(tile: tuple[slice, slice]) -> None:
            gram[tile[::-1]] = gram[tile].T

        device.map(mirror, tiles)
        return gram

    @cached_property
    def norms(self) -> Array:
        """Squared."""
        return self.gram.diagonal().copy() if self.has_gram else squared_norms(self.coordinates)

    def row_blocks(self, n_rows: int, n_columns: int) -> list[slice]:
        """How to cut a matrix of products that is too large to hold."""
        least = 0 if self.has_gram else min(self.dimensions // 2, 512)  # Enough to pay for packing the other operand.
        return slices(n_rows, max(_MIN_TILE_ROWS, least, self.device.block_bytes // (4 * n_columns)))

    def map_distances(self, function: Callable[[slice, Array], Result], rows: Array | None = None) -> list[Result]:
        """Call a function with each block of `rows` (or all) and its scaled squared distances to every point."""
        device, norms = self.device, self.norms
        chosen = device.xp.arange(self.n) if rows is None else rows
        source = self.gram if self.has_gram else self.coordinates
        by_axis = device.xp.ascontiguousarray(source.T) if self.dimensions <= _DIRECT_DIMENSIONS else None

        def visit(block: slice) -> Result:
            own = chosen[block]
            if by_axis is None:
                tile = source[own] if self.has_gram else source[own] @ source.T
                device.run(_products_to_distances, len(own), tile, own, norms)
            else:
                tile = device.xp.empty((len(own), self.n), np.float32)
                device.run(_direct_distances, len(own), tile, own, by_axis)
            return function(block, tile)

        return device.map(visit, self.row_blocks(len(chosen), self.n))

    @property
    def gram_is_ready(self) -> bool:
        return "gram" in vars(self)

    def take_gram(self) -> Array:
        """The Gram matrix, for a caller that overwrites it. A later use computes it again."""
        gram = self.gram
        del self.gram
        return gram


def require_finite(total: float) -> None:
    if not math.isfinite(total):
        raise InputError("the points have missing or infinite values")


def squared_norms(rows: Array) -> Array:
    return (rows * rows).sum(axis=1)


def unit_rows(points: np.ndarray) -> np.ndarray:
    return points / np.maximum(np.linalg.norm(points, axis=-1, keepdims=True), 1e-30)


def self_product(block: Array) -> Array:
    return block.T @ block


@kernel()
def _summarise(team: Team, points: Array, sums: Array, extents: Array) -> None:
    parts, dimensions = sums.shape
    for job in jobs(team, parts * ((dimensions + _CHUNK_COLUMNS - 1) // _CHUNK_COLUMNS)):
        part, start = job % parts, job // parts * _CHUNK_COLUMNS
        total, extent = sums[part], extents[part]
        top, bottom = stretch(len(points), part, parts)
        for row in range(top, bottom):
            values = points[row]
            for offset in spread(0, min(_CHUNK_COLUMNS, dimensions - start)):
                column = uint64(start + offset)
                total[column] += values[column]
                extent[column] = abs(values[column]) if abs(values[column]) > extent[column] else extent[column]


@kernel()
def _centre(team: Team, points: Array, first: int, mean: Array, scale: float, out: Array) -> None:
    top, bottom = stretch(len(out), team.number, team.total)
    for row in range(top, bottom):
        source, target = points[row], out[row]
        for column in spread(0, len(mean)):
            target[column] = (source[uint64(first + column)] - mean[column]) * scale


@kernel()
def _products_to_distances(team: Team, tile: Array, own: Array, norms: Array) -> None:
    for job in jobs(team, len(own)):
        row, me, norm = tile[job], own[job], norms[own[job]]
        for column in spread(0, len(row)):
            distance = max(norm + norms[column] - float32(2) * row[column], float32(0))
            row[column] = float32(0) if column == me else distance


@kernel()
def _direct_distances(team: Team, tile: Array, own: Array, by_axis: Array) -> None:
    for job in jobs(team, len(own)):
        row = tile[job]
        for axis in range(len(by_axis)):
            values, mine = by_axis[axis], by_axis[axis, own[job]]
            for column in spread(0, len(row)):
                gap = values[column] - mine
                row[column] = gap * gap + (row[column] if axis else float32(0))
