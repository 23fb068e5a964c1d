"""Any linkage, by the nearest-neighbour chain on a whole matrix of distances."""

from typing import get_args

import numpy as np

from gpuxspace.choices import Linkage
from gpuxspace.cluster.hierarchy import Merges
from gpuxspace.device.devices import Device
from gpuxspace.device.kernels import kernel, routine
from gpuxspace.device.lanes import double_bits
from gpuxspace.device.team import NOWHERE, Array, Team, rank, spread, sync, team_min

LINKAGES = get_args(Linkage)

_WARD, _AVERAGE, _COMPLETE, _ = range(len(LINKAGES))


def chain(device: Device, distances: Array, method: Linkage, sizes: Array) -> Merges:
    """For Ward, distances and heights are squared. Both `distances` and `sizes` are overwritten."""
    xp, n = device.xp, len(sizes)
    pairs, heights = xp.empty((2, n), np.int64), xp.empty(n - 1)
    device.launch(_follow_chain, 1, distances, LINKAGES.index(method), sizes, xp.empty(n, np.int64), pairs, heights)
    return pairs[0, :-1], pairs[1, :-1], heights


@kernel()
def _follow_chain(
    team: Team, distances: Array, method: int, sizes: Array, chain: Array, pairs: Array, heights: Array
) -> None:
    """Follow nearest neighbours until the chain stops getting shorter, and merge its last two. Ties go as in SciPy."""
    length = first = 0
    for step in range(len(heights)):
        while sizes[first] == 0:
            first += 1
        tip = chain[length - 1] if length else first
        length = max(length, 1)
        while True:
            nearest = _nearest(distances[tip], sizes, tip)
            if length > 1 and distances[tip, nearest] >= distances[tip, chain[length - 2]]:
                break
            if rank() == 0:
                chain[length - 1], chain[length] = tip, nearest
            tip, length = nearest, length + 1
            sync()
        keep, drop = max(tip, chain[length - 2]), min(tip, chain[length - 2])
        length -= 2
        height = distances[keep, drop]
        sync()
        for other in spread(0, len(sizes)):
            if sizes[other] > 0 and other != keep:
                parts = distances[keep, other], distances[drop, other]
                merged = _merged_distance(method, parts, height, sizes[keep], sizes[drop], sizes[other])
                distances[keep, other] = distances[other, keep] = merged
        sync()
        if rank() == 0:
            sizes[keep], sizes[drop] = sizes[keep] + sizes[drop], 0
            pairs[0, step], pairs[1, step], heights[step] = keep, drop, height
        sync()


@routine
def _merged_distance(
    method: int, parts: tuple[float, float], height: float, kept: float, dropped: float, other: float
) -> float:
    """Lance and Williams' rule. For Ward, the distances are squared."""
    if method == _WARD:
        total = (kept + other) * parts[0] + (dropped + other) * parts[1] - other * height
        return max(total, 0.0) / (kept + dropped + other)
    if method == _AVERAGE:
        return parts[0] + dropped / (kept + dropped) * (parts[1] - parts[0])
    return max(parts[0], parts[1]) if method == _COMPLETE else min(parts[0], parts[1])


@routine
def _nearest(row: Array, sizes: Array, me: int) -> int:
    least = nearest = NOWHERE
    for other in spread(0, len(row)):
        least = min(least, _rank_of(row, sizes, me, other))
    least = team_min(least)
    for other in spread(0, len(row)):
        nearest = min(nearest, other if _rank_of(row, sizes, me, other) == least else NOWHERE)
    return team_min(nearest)


@routine
def _rank_of(row: Array, sizes: Array, me: int, other: int) -> int:
    bits = double_bits(row[other])
    return bits if (sizes[other] > 0) & (other != me) else NOWHERE
