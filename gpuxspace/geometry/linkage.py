"""Average, complete and single linkage, by the nearest-neighbour chain on a float32 matrix of distances."""

import numpy as np

from gpuxspace.device.devices import to_host
from gpuxspace.device.kernels import kernel, routine
from gpuxspace.device.lanes import float_bits
from gpuxspace.device.memory import require_memory
from gpuxspace.device.team import Array, Team, rank, spread, sync, team_min
from gpuxspace.geometry.hierarchy import linkage_matrix
from gpuxspace.geometry.space import Space
from gpuxspace.geometry.ward import ward

LINKAGES = ("ward", "average", "complete", "single")

_AVERAGE, _COMPLETE = LINKAGES.index("average"), LINKAGES.index("complete")


def linkage(space: Space, method: str) -> np.ndarray:
    """SciPy's linkage matrix."""
    if method == "ward":
        return ward(space)
    device, xp, n = space.device, space.device.xp, space.n
    require_memory(4 * n * n, device.free_memory(), f"{method} linkage of {n:,} cases", f"{device.name} memory")
    distances = xp.empty((n, n), np.float32)
    space.map_distances(lambda rows, tile: xp.sqrt(tile, out=distances[rows]))
    for rows in space.row_blocks(n, n):  # A product's rounding can depend on its order; the chain needs symmetry.
        distances[rows] = xp.minimum(distances[rows], distances[:, rows].T)
    sizes, chain, merges = xp.ones(n, np.float32), xp.zeros(n, np.int64), xp.empty((3, n - 1))
    device.launch(_chain, 1, distances, LINKAGES.index(method), sizes, chain, merges)
    keep, drop, heights = to_host(merges)
    return linkage_matrix(keep.astype(np.int64), drop.astype(np.int64), heights / space.scale)


@kernel(gpu_threads=256)
def _chain(team: Team, distances: Array, method: int, sizes: Array, chain: Array, merges: Array) -> None:
    """Follow nearest neighbours until the chain stops getting shorter. The lower cluster stays, so 0 always does."""
    length = 0
    for step in range(len(sizes) - 1):
        length = max(length, 1)
        while True:
            tip = chain[length - 1]
            nearest = _nearest(distances[tip], sizes, tip)
            if length > 1 and distances[tip, nearest] >= distances[chain[length - 2], tip]:
                break
            if rank() == 0:
                chain[length] = nearest
            length += 1
            sync()
        keep, drop = min(tip, chain[length - 2]), max(tip, chain[length - 2])
        length -= 2
        height, share = distances[keep, drop], sizes[drop] / (sizes[keep] + sizes[drop])
        sync()
        for other in spread(0, len(sizes)):
            if sizes[other] > 0 and other != keep:
                near, far = distances[keep, other], distances[drop, other]
                if method == _AVERAGE:
                    merged = near + share * (far - near)
                else:
                    merged = max(near, far) if method == _COMPLETE else min(near, far)
                distances[keep, other] = distances[other, keep] = merged
        sync()
        if rank() == 0:
            sizes[keep], sizes[drop] = sizes[keep] + sizes[drop], 0
            merges[0, step], merges[1, step], merges[2, step] = keep, drop, height
            chain[0] = chain[0] if length else 0
        sync()


@routine
def _nearest(row: Array, sizes: Array, me: int) -> int:
    packed = nowhere = (1 << 63) - 1
    for other in spread(0, len(row)):
        packed = min(packed, float_bits(row[other]) << 32 | other if sizes[other] > 0 and other != me else nowhere)
    return team_min(packed) & 0xFFFFFFFF
