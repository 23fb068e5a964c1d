"""Recognise raw sequencing counts, and put values on a log scale."""

from collections.abc import Callable

import numpy as np

from gpuxspace.device.devices import Device
from gpuxspace.device.team import Array
from gpuxspace.errors import InputError

TRANSFORMS = ("auto", "none", "log2", "log-cpm")

_MIN_FEATURES = 500
_RUNS, _RUN = 16, 6


def look_like_counts(shape: tuple[int, int], take: Callable[[np.ndarray], np.ndarray]) -> bool:
    """Judge from evenly spaced samples. Each condition rules out another kind of data."""
    n_samples, n_features = shape
    if n_features < _MIN_FEATURES:
        return False
    # Runs of adjacent rows, since a store is read a chunk at a time.
    starts = np.linspace(0, max(n_samples - _RUN, 0), _RUNS).astype(int)
    rows = np.unique(np.minimum(starts[:, None] + np.arange(_RUN), n_samples - 1))
    sample = np.nan_to_num(take(rows), posinf=0)
    # Logged values, z-scores, ordinal scores and 8-bit pixels stay small.
    if sample.min() < 0 or sample.max() < 1000 or np.median(sample.sum(axis=1, dtype=np.float64)) < 1e4:
        return False
    means, spreads = sample.mean(axis=0, dtype=np.float64), sample.std(axis=0, dtype=np.float64)
    present = means > 0
    low, tenth, high, top = np.quantile(means[present], [0.05, 0.1, 0.9, 1])
    # Abundances span orders of magnitude and have a long tail; deeper pixels saturate instead.
    if top < 100 * low or top < 4 * high:
        return False
    # Small counts are noisy. The small measures of a brain, such as thicknesses, vary by a tenth.
    rare = present & (means <= tenth)
    return len(sample) < 3 or bool(np.median(spreads[rare] / means[rare]) > 0.25)


def total_counts(device: Device, block: Array) -> Array:
    return device.xp.nansum(block, axis=1, dtype=np.float64)


def transformed(device: Device, block: Array, transform: str, sample_ids: np.ndarray, totals: Array = None) -> Array:
    """log2(1 + x), or the same of counts per million of `totals`, by default each row's own. Gaps stay gaps."""
    xp = device.xp
    if transform == "none":
        return block
    if (block < 0).any():
        row = int((block < 0).any(axis=1).argmax())
        raise InputError(f"sample {sample_ids[row]!r} has negative values, which {transform} cannot take")
    if transform == "log-cpm":
        totals = total_counts(device, block) if totals is None else totals
        if (totals == 0).any():
            raise InputError(f"sample {sample_ids[int(totals.argmin())]!r} has no counts at all; leave it out")
        block = block * (1e6 / totals).astype(np.float32)[:, None]
    return xp.log2(1 + block)
