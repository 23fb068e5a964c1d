"""Principal components."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuxspace.device.team import Array
from gpuxspace.geometry.eigen import EXACT, largest_entry_signs, leading_eigenpairs, product
from gpuxspace.geometry.space import Space

_COVARIANCE_DIMENSIONS = 1024
_SUM_PARTS = 32


class Components(NamedTuple):
    scores: Array  # (n, count) float32
    axes: Array  # (dimensions, count) float32; unit vectors, or zero beyond the points' rank


def pca(space: Space, count: int = 2, steps: int = EXACT) -> Components:
    device, xp = space.device, space.device.xp
    found = min(count, space.n, space.dimensions)
    if space.dimensions <= min(space.n, _COVARIANCE_DIMENSIONS) and not space.gram_is_ready:
        covariance = _summed(space, space.n, space.dimensions, lambda rows: _self_product(space.centred(rows=rows)))
        axes = leading_eigenpairs(device, lambda block: covariance @ block, space.dimensions, found, steps)[1]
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


def _self_product(block: Array) -> Array:
    return block.T @ block


def _gram_times(space: Space, block: Array) -> Array:
    """A few passes over the points cost less than a Gram matrix that nothing else needs."""
    if space.gram_is_ready or (space.has_gram and space.n <= 1024):
        return product(space.device, space.gram, block)

    def part(columns: slice) -> Array:
        chunk = space.centred(columns)
        return chunk @ (chunk.T @ block)

    return _summed(space, space.dimensions, space.n, part)


def _summed(space: Space, count: int, values_each: int, part: Callable[[slice], Array]) -> Array:
    """The float64 sum of a function of blocks, added in an order that does not depend on the threads."""
    blocks = space.device.blocks(count, 4 * values_each)
    shares = [blocks[first::_SUM_PARTS] for first in range(min(_SUM_PARTS, len(blocks)))]
    return sum(space.device.map(lambda share: sum(part(block).astype(np.float64) for block in share), shares))
