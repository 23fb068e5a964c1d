"""Principal components."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuxspace.device.team import Array
from gpuxspace.geometry.eigen import EXACT, largest_entry_signs, leading_eigenpairs, product
from gpuxspace.geometry.space import Space, self_product

_HELD_WHOLE = 1024  # Up to this size, forming the square matrix is quicker than passes over the points.


class Components(NamedTuple):
    scores: Array  # (n, count) float32
    axes: Array  # (dimensions, count) float32; unit vectors, or zero beyond the points' rank


def pca(space: Space, count: int = 2, steps: int = EXACT) -> Components:
    device, xp = space.device, space.device.xp
    found = min(count, space.n, space.dimensions)
    if space.dimensions <= space.n and not space.gram_is_ready:
        axes = leading_eigenpairs(device, _covariance_times(space), space.dimensions, found, steps)[1]
        axes = xp.ascontiguousarray(axes, np.float32)
        blocks = device.blocks(space.n, 16 * space.dimensions)
        scores = xp.concatenate(device.map(lambda rows: space.centred(rows=rows) @ axes, blocks))
    else:
        values, vectors = leading_eigenpairs(device, lambda block: _gram_times(space, block), space.n, found, steps)
        lengths = device.put(np.sqrt(np.where(values > 1e-10 * values[0], values, 0)))
        scores = vectors * lengths
        weights = xp.ascontiguousarray(vectors / xp.where(lengths > 0, lengths, np.inf), np.float32)
        blocks = device.blocks(space.dimensions, 4 * space.n)
        axes = xp.concatenate(device.map(lambda columns: space.centred(columns).T @ weights, blocks))
    signs = largest_entry_signs(device, axes)
    padded = (
        xp.pad(part.astype(np.float32), ((0, 0), (0, count - found)))
        for part in (scores * signs / space.scale, axes * signs)
    )
    return Components(*padded)


def _covariance_times(space: Space) -> Callable[[Array], Array]:
    blocks = space.device.blocks(space.n, 4 * space.dimensions)
    if space.dimensions <= _HELD_WHOLE:
        covariance = space.summed(lambda rows: self_product(space.centred(rows=rows)), blocks)
        return lambda block: covariance @ block
    return lambda block: space.summed(lambda rows: _there_and_back(space.centred(rows=rows), block), blocks)


def _gram_times(space: Space, block: Array) -> Array:
    """A few passes over the points cost less than a Gram matrix that nothing else needs."""
    if space.gram_is_ready or (space.has_gram and space.n <= _HELD_WHOLE):
        return product(space.device, space.gram, block)
    blocks = space.device.blocks(space.dimensions, 4 * space.n)
    return space.summed(lambda columns: _there_and_back(space.centred(columns).T, block), blocks)


def _there_and_back(part: Array, block: Array) -> Array:
    return part.T @ (part @ block)
