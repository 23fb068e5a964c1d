"""Isomap: classical scaling of shortest paths through the neighbour graph."""

import numpy as np

from gpuxspace.device.devices import to_host
from gpuxspace.device.kernels import kernel, routine
from gpuxspace.device.lanes import anywhere, load, store, where
from gpuxspace.device.team import Array, Team, jobs, spread, sync, uint64
from gpuxspace.linalg.centroids import Centroids, costs
from gpuxspace.linalg.eigen import largest_entry_signs, leading_eigenpairs
from gpuxspace.linalg.neighbours import Graph, Neighbours, symmetric_graph
from gpuxspace.linalg.products import product
from gpuxspace.linalg.space import Space

NEIGHBOURS = 5
SPARE_NEIGHBOURS = 3  # float32 can misorder near ties, so a few more are measured in float64.
MAX_EXACT = 25_000

_LANDMARK_VALUES = 1 << 28
_SOURCES = 32
_MAX_BRIDGED_PAIRWISE = 256


def isomap(space: Space, neighbours: Neighbours, count: int = 2, n_neighbours: int = NEIGHBOURS) -> Array:
    """Above `MAX_EXACT` points, paths start only from landmarks, and place the rest by distance from those."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    device, xp, n = space.device, space.device.xp, space.n
    graph = _connected_graph(space, neighbours.first(n_neighbours + SPARE_NEIGHBOURS), n_neighbours)
    # A sweep in breadth-first order carries distances across the whole graph.
    order = device.put(reverse_cuthill_mckee(_to_scipy(graph), symmetric_mode=True).copy(), np.int64)
    if n > MAX_EXACT:
        chosen = np.random.default_rng(0).choice(n, min(n, max(256, min(2048, _LANDMARK_VALUES // n))), replace=False)
        sources = order[device.put(np.sort(chosen))]
    else:
        sources = order
    squared = xp.empty((n, len(sources)), np.float32)
    teams = device.teams(-(-len(sources) // _SOURCES), 4 * n * _SOURCES)
    work = device.scratch((teams, n * _SOURCES), np.float32)
    device.launch(_shortest_paths, teams, graph, order, sources, work, squared)

    among = squared[sources] if n > MAX_EXACT else squared

    def centred_product(block: Array) -> Array:
        image = product(device, among, block - block.mean(axis=0)).astype(np.float64)
        return -0.5 * (image - image.mean(axis=0))[slice(None) if n > MAX_EXACT else sources]

    found = min(count, len(sources))
    values, vectors = leading_eigenpairs(device, centred_product, len(sources), found)
    inverse = device.put(np.where(values > 1e-9 * abs(values[0]), 1 / np.sqrt(np.maximum(values, 1e-300)), 0))
    placed = product(device, squared, xp.ascontiguousarray(vectors - vectors.mean(axis=0), np.float32))
    placed = -0.5 * inverse * (placed - placed.mean(axis=0, dtype=np.float64))
    placed = placed * largest_entry_signs(device, placed) / space.scale
    return xp.pad(placed.astype(np.float32), ((0, 0), (0, count - found)))


def _connected_graph(space: Space, candidates: Neighbours, n_neighbours: int) -> Graph:
    from scipy.sparse.csgraph import connected_components

    xp, (n, width) = space.device.xp, candidates.indices.shape
    lengths = _lengths(space, xp.repeat(xp.arange(n), width), candidates.indices.reshape(-1)).reshape(n, width)
    nearest = xp.argsort(lengths, axis=1, kind="stable")[:, :n_neighbours]
    edges = (
        xp.repeat(xp.arange(n), nearest.shape[1]),
        xp.take_along_axis(candidates.indices, nearest, axis=1).reshape(-1),
        xp.take_along_axis(lengths, nearest, axis=1).reshape(-1),
    )
    while True:
        graph = symmetric_graph(space, *edges, add=False)
        parts, part_of = connected_components(_to_scipy(graph), directed=False)
        if parts == 1:
            return graph
        ends = [space.device.put(end) for end in _bridges(space, part_of, parts)]
        edges = tuple(map(xp.concatenate, zip(edges, (*ends, _lengths(space, *ends)), strict=True)))  # type: ignore[assignment]


def _lengths(space: Space, first: Array, second: Array) -> Array:
    points = Centroids.of(space.device, space.points)
    halved = costs(space.device, points, first.astype(np.int64), second.astype(np.int64))
    return space.device.xp.sqrt(2 * halved) * space.scale


def _bridges(space: Space, part_of: np.ndarray, parts: int) -> tuple[np.ndarray, np.ndarray]:
    """The closest points of each two parts, as in scikit-learn; with very many parts, of each part and the rest."""
    device, xp = space.device, space.device.xp
    labels, pairwise = device.put(part_of), parts <= _MAX_BRIDGED_PAIRWISE
    rows = np.flatnonzero(part_of != np.bincount(part_of).argmax())  # Every bridge has an end outside the largest part.
    members = [device.put(np.flatnonzero(part_of == part)) for part in range(parts)] if pairwise else []
    on_device = device.put(rows)

    def closest(block: slice, tile: Array) -> Array:
        if pairwise:
            ends = xp.stack([part[tile[:, part].argmin(axis=1)] for part in members], axis=1)
        else:
            ends = xp.where(labels[on_device[block], None] == labels, np.inf, tile).argmin(axis=1)[:, None]
        return ends, xp.take_along_axis(tile, ends, axis=1)

    ends, gaps = (to_host(xp.concatenate(part)) for part in zip(*space.map_distances(closest, on_device), strict=True))
    starts, ends, order = np.repeat(rows, ends.shape[1]), ends.ravel(), np.argsort(gaps.ravel(), kind="stable")
    order = order[part_of[starts[order]] != part_of[ends[order]]]
    one, other = part_of[starts[order]].astype(np.int64), part_of[ends[order]]
    kinds = np.minimum(one, other) * parts + np.maximum(one, other) if pairwise else one
    shortest = order[np.unique(kinds, return_index=True)[1]]
    return starts[shortest], ends[shortest]


def _to_scipy(graph: Graph) -> Array:
    """The edges alone, since SciPy takes a length of zero for no edge."""
    from scipy.sparse import csr_array

    n = len(graph.starts) - 1
    pattern = (np.ones(len(graph.targets), np.int8), to_host(graph.targets), to_host(graph.starts).astype(np.int32))
    return csr_array(pattern, (n, n))


@kernel(gpu_threads=_SOURCES)
def _shortest_paths(team: Team, graph: Graph, order: Array, sources: Array, work: Array, squared: Array) -> None:
    """Bellman-Ford with a source in each lane, sweeping forwards and backwards until nothing improves."""
    distances, n = work[team.number], len(order)
    for tile in jobs(team, (len(sources) + _SOURCES - 1) // _SOURCES):
        first = tile * _SOURCES
        width = min(_SOURCES, len(sources) - first)
        for cell in spread(0, len(distances)):
            distances[cell] = np.inf
        sync()
        for lane in spread(0, width):
            distances[sources[first + lane] * _SOURCES + lane] = 0
        sync()
        forwards = improved = True
        while improved:
            improved = False
            for position in range(n):
                improved |= _relax(graph, distances, order[position if forwards else n - 1 - position])
            forwards = not forwards
        sync()
        for node in range(n):
            for lane in spread(0, width):
                distance = distances[uint64(node * _SOURCES + lane)]
                squared[node, uint64(first + lane)] = distance * distance
        sync()


@routine
def _relax(graph: Graph, distances: Array, node: int) -> bool:
    before = best = load(distances, node * _SOURCES, _SOURCES)
    for edge in range(graph.starts[node], graph.starts[node + 1]):
        through = load(distances, graph.targets[uint64(edge)] * _SOURCES, _SOURCES) + graph.weights[uint64(edge)]
        best = where(best > through, through, best)
    store(distances, node * _SOURCES, best)
    return anywhere(before > best)
