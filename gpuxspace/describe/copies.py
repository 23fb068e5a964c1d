"""Rows that repeat one sample, exactly or nearly, and features that repeat the label."""

import math
from collections.abc import Iterator

import numpy as np

from gpuxspace.cohort.moments import Moments, Scaler
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device, to_host
from gpuxspace.device.team import Array
from gpuxspace.linalg.neighbours import nearest_neighbours
from gpuxspace.linalg.products import product
from gpuxspace.linalg.space import Space
from gpuxspace.parameters import CopyParameters, Parameters

_ROWS_FOR_TIES = 512
_MIN_CLASS = 10  # With fewer samples, a feature can be missing from a whole class by chance.


def copied_rows(device: Device, samples: Rows, moments: Moments, parameters: Parameters) -> np.ndarray:
    """(pairs, 2): rows that are far nearer to each other than two patients are."""
    tuning, scaler = parameters.copies, Scaler.of(moments)
    varying = np.flatnonzero(scaler.deviation > 0)
    columns = varying[:: max(1, math.ceil(len(varying) / tuning.features))]
    pairs = [np.empty((0, 2), np.int64)]
    if len(columns):
        chosen = samples.features(None if len(columns) == samples.shape[1] else columns).values(device)
        scaler = Scaler(scaler.mean[columns], scaler.deviation[columns])
        sketch = _sketch(device, chosen, scaler, parameters)
        if not _tie_by_chance(device, chosen, tuning):
            cells = _cells(sketch, np.arange(len(sketch)), tuning.compared_together)
            pairs += [rows[_close_pairs(device, sketch[rows], tuning)] for rows in cells]
    return np.concatenate(pairs)


def _sketch(device: Device, values: Array, scaler: Scaler, parameters: Parameters) -> np.ndarray:
    """The standardised rows, in few dimensions."""
    width, dimensions = values.shape[1], parameters.copies.dimensions
    directions = np.random.default_rng(0).standard_normal((width, min(width, dimensions)))
    projection = device.put(device.serially(np.linalg.qr, directions)[0], np.float32)

    def project(block: slice) -> np.ndarray:
        standardised = scaler.apply(device, values, np.arange(block.start, block.stop), parameters.views.max_score)
        return to_host(product(device, standardised, projection))

    return np.concatenate(device.map(project, device.blocks(len(values), 4 * width)))


def _tie_by_chance(device: Device, values: Array, tuning: CopyParameters) -> bool:
    """In a few coarse scores, different patients have equal rows."""
    rows = values[:: math.ceil(len(values) / _ROWS_FOR_TIES)]
    others = rows[device.put(np.random.default_rng(0).permutation(len(rows)))]
    ties = to_host(((rows == others) | ((rows != rows) & (others != others))).mean(axis=0))
    return bool(len(values) * np.prod(ties) > tuning.chance)


def _cells(sketch: np.ndarray, rows: np.ndarray, most: int, axis: int = 0) -> Iterator[np.ndarray]:
    """Halve the rows along one axis after another. A cut seldom falls between two copies."""
    if len(rows) <= most:
        yield rows
        return
    for half in np.array_split(rows[np.argsort(sketch[rows, axis % sketch.shape[1]], kind="stable")], 2):
        yield from _cells(sketch, half, most, axis + 1)


def _close_pairs(device: Device, points: np.ndarray, tuning: CopyParameters) -> np.ndarray:
    count = max(2, min(tuning.neighbours, len(points) // 4))
    nearest, squared = map(to_host, nearest_neighbours(Space(device, device.put(points)), count))
    farthest, halfway = squared[:, -1], squared[:, count // 2 - 1]
    # The number of points within a distance grows as its power, so that says how near two may come by chance.
    growth = np.median(np.log(np.maximum(farthest, 1e-30)) - np.log(np.maximum(halfway, 1e-30))) / 2
    ratio = min(tuning.distance, (tuning.chance / count) ** (growth / math.log(count / (count // 2))))
    limit = ratio**2 * np.minimum(farthest, np.median(farthest))
    row, place = np.nonzero(squared < np.minimum(limit[:, None], limit[nearest]))
    return np.column_stack([row, nearest[row, place]])


def joined_groups(groups: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The groups, with those of each pair of rows made one."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(pairs), bool), tuple(groups[pairs].T)), shape=(groups.max() + 1,) * 2)
    return connected_components(links, directed=False)[1][groups].astype(np.int64)


def label_copies(moments: Moments, sizes: np.ndarray, tuning: CopyParameters) -> np.ndarray:
    """Features whose value, or whose mere presence, is the diagnosis. The classes are the controls and the cases."""
    if not sizes.all():
        return np.zeros(0, np.int64)
    varies = (Scaler.of(moments).deviation > 0) & (moments.count >= sizes[:, None] / 2).all(axis=0)
    by_value = varies & (moments.squares.sum(axis=0) <= (1 - tuning.label_share) * moments.pooled().squares[0])
    presence = moments.count / sizes[:, None]
    by_presence = (np.abs(presence[1] - presence[0]) >= tuning.label_share) & (sizes.min() >= _MIN_CLASS)
    return np.flatnonzero(by_value | by_presence)
