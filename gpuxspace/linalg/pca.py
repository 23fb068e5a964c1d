"""Principal components."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuxspace.device.team import Array
from gpuxspace.linalg.eigen import EXACT, largest_entry_signs, leading_eigenpairs
from gpuxspace.linalg.products import product
from gpuxspace.linalg.space import Space, self_product

_HELD_WHOLE = 1024  # Up to this size, forming the square matrix is quicker than passes over the points.
_KEPT_BLOCKS = 4  # So few are centred once, not at each pass.


class Components(NamedTuple):
    scores: Array  # (n, count) float32
    axes: Array  # (dimensions, count) float32; unit vectors, or zero beyond the points' rank


def pca(space: Space, count: int = 2, steps: int = EXACT) -> Components:
    xp, found = space.device.xp, min(count, space.n, space.dimensions)
    if space.dimensions <= space.n and not space.gram_is_ready:
        scores, axes = _from_covariance(space, found, steps)
    else:
        scores, axes = _from_gram(space, found, steps)
    if found < count:
        scores, axes = (xp.pad(part, ((0, 0), (0, count - found))) for part in (scores, axes))
    return Components(scores, axes)


def _from_covariance(space: Space, count: int, steps: int) -> Components:
    device, blocks = space.device, space.device.blocks(space.n, 8 * space.dimensions)
    kept = space.coordinates if len(blocks) <= _KEPT_BLOCKS else None

    def centred(rows: slice) -> Array:
        return space.centred(rows=rows) if kept is None else kept[rows]

    def there_and_back(block: Array) -> Array:
        return space.device.sum(lambda rows: _there_and_back(centred(rows), block), blocks)

    multiply: Callable[[Array], Array] = there_and_back
    if space.dimensions <= _HELD_WHOLE:
        multiply = space.device.sum(lambda rows: self_product(centred(rows)), blocks).dot
    axes = leading_eigenpairs(device, multiply, space.dimensions, count, steps)[1]
    axes = device.xp.ascontiguousarray(axes * largest_entry_signs(device, axes), np.float32)
    scores = device.xp.concatenate(device.map(lambda rows: centred(rows) @ axes, blocks))
    return Components(scores * np.float32(1 / space.scale), axes)


def _from_gram(space: Space, count: int, steps: int) -> Components:
    device, xp = space.device, space.device.xp
    values, vectors = leading_eigenpairs(device, lambda block: _gram_times(space, block), space.n, count, steps)
    lengths = device.put(np.sqrt(np.where(values > 1e-10 * values[0], values, 0)))
    weights = xp.ascontiguousarray(vectors / xp.where(lengths > 0, lengths, np.inf), np.float32)
    blocks = device.blocks(space.dimensions, 4 * space.n)
    axes = xp.concatenate(device.map(lambda columns: space.centred(columns).T @ weights, blocks))
    signs = largest_entry_signs(device, axes)
    return Components((vectors * lengths * signs / space.scale).astype(np.float32), (axes * signs).astype(np.float32))


def _gram_times(space: Space, block: Array) -> Array:
    """A few passes over the points cost less than a Gram matrix that nothing else needs."""
    if space.gram_is_ready or (space.has_gram and space.n <= _HELD_WHOLE):
        return product(space.device, space.gram, block)
    blocks = space.device.blocks(space.dimensions, 4 * space.n)
    return space.device.sum(lambda columns: _there_and_back(space.centred(columns).T, block), blocks)


def _there_and_back(part: Array, block: Array) -> Array:
    return part.T @ (part @ block)
