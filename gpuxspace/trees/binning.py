"""Turn a float32 matrix into feature-major bytes, so that a node reads only the columns that it tries."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuxspace.device.devices import Device, Strided, slices
from gpuxspace.device.kernels import WARP, kernel, routine
from gpuxspace.device.lanes import SEARCH_WIDTH, count_below, prefetch
from gpuxspace.device.progress import tracked
from gpuxspace.device.team import Array, Team, float32, jobs, spread, stretch, sync, uint64

N_CODES = SEARCH_WIDTH * SEARCH_WIDTH
MISSING = N_CODES - 1

_INNER_EDGES = MISSING - 3  # One edge goes below the sample and one above it; there is one more bin than edges.
_INFINITY = float32(np.inf)
_TILE_FEATURES, _TILE_ROWS, _JOB_ROWS = 32, 128, 4096


class Bins(NamedTuple):
    codes: Array  # (features, samples) uint8; how many of the feature's edges lie below the value, or MISSING
    edges: Array  # (features, N_CODES) float32, ascending and padded with infinity


def bin_features(device: Device, values: Array, edges: Array | None = None) -> Bins:
    """Give each feature up to 255 bins that hold equally many of its distinct values, unless the edges are known."""
    codes = device.scratch(values.shape[::-1], np.uint8)
    bins = Bins(codes, bin_edges(device, values) if edges is None else edges)
    _encode_rows(device, values, 0, bins)
    return bins


def bin_edges(device: Device, values: Array) -> Array:
    """No seed is involved."""
    rows = device.put(_sampled_rows(len(values)))
    return _edges(device, values.shape, lambda columns: values[rows, columns])


def bin_in_blocks(device: Device, shape: tuple[int, int], take: Callable[[np.ndarray], Array]) -> Bins:
    """The same bins, for a matrix that is read a block of rows at a time."""
    edges = _edges_of_sample(device, shape, take(_sampled_rows(shape[0])))
    bins = Bins(device.scratch(shape[::-1], np.uint8), edges)
    blocks = slices(shape[0], max(_TILE_ROWS, device.values_streamed // shape[1]))
    for rows in tracked(blocks, "binning", len(blocks)):
        _encode_rows(device, take(np.arange(rows.start, rows.stop)), rows.start, bins)
    return bins


def _edges_of_sample(device: Device, shape: tuple[int, int], sample: Array) -> Array:
    return _edges(device, shape, lambda columns: sample[:, columns])


def _sampled_rows(n_samples: int) -> np.ndarray:
    count = min(n_samples, max(1024, min(n_samples // 8, 16384)))
    return np.sort(np.random.default_rng(0).choice(n_samples, count, replace=False))


def _edges(device: Device, shape: tuple[int, int], sample_of: Callable[[slice], Array]) -> Array:
    n_samples, n_features = shape
    edges = device.scratch((n_features, N_CODES), np.float32)

    def find_edges(columns: slice) -> None:
        sample = sample_of(columns).T.copy(order="C")
        sample.sort(axis=1)
        device.run(_place_edges, -(-len(sample) // WARP), sample, edges[columns])

    device.map(find_edges, device.blocks(n_features, 32 * len(_sampled_rows(n_samples))))
    return edges


def _encode_rows(device: Device, values: Array, first_row: int, bins: Bins) -> None:
    tiles = -(-values.shape[1] // _TILE_FEATURES) * -(-len(values) // _JOB_ROWS)
    matrix, edges = device.strided(values), bins.edges.reshape(-1)
    device.run(_encode, tiles, matrix, len(values), edges, bins.codes, first_row, tiles)


@kernel(gpu_threads=WARP)
def _place_edges(team: Team, sample: Array, edges: Array) -> None:
    """Each row of `sample` is sorted, with missing values last. It is overwritten."""
    first, end = stretch(len(sample), team.number, team.total)
    for feature in spread(first, end):
        values, out = sample[feature], edges[feature]
        gaps = 0
        for position in range(1, len(values)):
            value = values[uint64(position)]
            gaps += 1 if value > values[uint64(position - 1)] else 0
            if value == value:
                values[uint64(gaps)] = value
        inner = min(gaps, _INNER_EDGES)
        for slot in range(inner + 2, N_CODES):
            out[slot] = _INFINITY
        for slot in range(inner):
            gap = uint64((2 * slot + 1) * gaps // (2 * _INNER_EDGES) if gaps > inner else slot)
            out[slot + 1] = _between(values[gap], values[gap + uint64(1)])
        # Rare values beyond the sample's range get bins of their own.
        lowest, highest = (values[0], values[gaps]) if values[0] == values[0] else (float32(0), float32(0))
        out[0], out[inner + 1] = lowest - _margin(lowest), highest + _margin(highest)


@routine
def _between(low: float, high: float) -> float:
    middle = float32((np.float64(low) + np.float64(high)) / 2)
    return middle if middle < high else low


@routine
def _margin(value: float) -> float:
    """A few float32 steps, far enough from zero not to be subnormal."""
    return max(abs(np.float64(value)) / 2**21, 1e-30)


@kernel(floats=_TILE_FEATURES * SEARCH_WIDTH)
def _encode(
    team: Team, matrix: Strided, n_samples: int, edges: Array, codes: Array, first_row: int, n_jobs: int
) -> None:
    n_features = len(codes)
    chunks = (n_samples + _JOB_ROWS - 1) // _JOB_ROWS
    coarse = team.floats
    for job in jobs(team, n_jobs):
        first, top = job // chunks * _TILE_FEATURES, job % chunks * _JOB_ROWS
        width, bottom = min(_TILE_FEATURES, n_features - first), min(top + _JOB_ROWS, n_samples)
        sync()
        for slot in spread(0, width * SEARCH_WIDTH):
            coarse[slot] = edges[first * N_CODES + (slot + 1) * SEARCH_WIDTH - 1]
        sync()
        for start in range(top, bottom, _TILE_ROWS):
            for offset in range(width):
                feature = first + offset
                _fetch_next_tile(matrix, start, first, offset)
                out = codes[feature]
                for row in spread(start, min(start + _TILE_ROWS, bottom)):
                    value = matrix.flat[uint64(row * matrix.row_step + feature * matrix.column_step)]
                    code = SEARCH_WIDTH * count_below(coarse, offset * SEARCH_WIDTH, value)
                    code += count_below(edges, feature * N_CODES + code, value)
                    out[uint64(first_row + row)] = code if value == value else MISSING


@routine
def _fetch_next_tile(matrix: Strided, start: int, first: int, part: int) -> None:
    """Ask for one of `_TILE_FEATURES` parts of the tile below; rows are too far apart for the processor to guess."""
    rows_each = _TILE_ROWS // _TILE_FEATURES
    for row in range(start + _TILE_ROWS + part * rows_each, start + _TILE_ROWS + (part + 1) * rows_each):
        for feature in (first, first + _TILE_FEATURES // 2, first + _TILE_FEATURES - 1):
            prefetch(matrix.flat, row * matrix.row_step + feature * matrix.column_step)
