"""Recognise raw sequencing counts, and put values on a log scale."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuxspace.choices import Transform
from gpuxspace.cohort.features import ABSENT
from gpuxspace.device.devices import Device
from gpuxspace.device.team import Array
from gpuxspace.errors import InputError

_MIN_FEATURES, _WIDE = 20, 500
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
    if n_features < _WIDE:
        return _are_few_counts(sample)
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


def _are_few_counts(sample: np.ndarray) -> bool:
    """A narrow table may be clinical, with a unit for each column, so nearly every column must behave as a count."""
    if sample.min() < 0 or sample.max() <= 255 or (sample % 1).any() or np.median(sample.sum(axis=1)) < 1000:
        return False
    present = sample[:, sample.any(axis=0)].astype(np.float64)
    means, variances = present.mean(axis=0), present.var(axis=0, ddof=min(1, len(sample) - 1))
    # A count varies as much as Poisson's law says, or more. A score varies less, and an age by a small part of itself.
    is_noisy = (variances > 0.8 * means) & (variances > (0.25 * means) ** 2)
    low, high = np.quantile(means, [0.05, 0.95])
    is_graded = (present > 1).any(axis=0)  # Flags are rare events, which would pass for rare taxa.
    return bool(is_noisy.mean() > 0.9 and is_graded.mean() > 0.5 and high > 10 * low)


class LibrarySize(NamedTuple):
    """What counts per million are of, where that is not the kept columns."""

    columns: np.ndarray  # of the stored matrix
    share: float  # of a sample's counts that those usually hold


class Transformation(NamedTuple):
    """Which of the stored columns are features, and their scale."""

    name: Transform = "none"
    columns: np.ndarray | None = None  # ABSENT gives a column of missing values
    library: LibrarySize | None = None

    @property
    def changes_nothing(self) -> bool:
        return self.name == "none" and self.columns is None

    def kept_columns(self, device: Device, block: Array) -> Array:
        if self.columns is None:
            return block
        kept = block.take(device.put(np.maximum(self.columns, 0)), axis=1)
        kept[:, device.put(np.flatnonzero(self.columns == ABSENT))] = np.nan
        return kept

    def rescaled(self, device: Device, kept: Array, whole: Array, sample_ids: np.ndarray) -> tuple[Array, Array | None]:
        """log2(1 + x) of the kept columns; or the same of their counts per million, with the rows' totals."""
        if self.name == "none":
            return kept, None
        if (kept < 0).any():
            row = int((kept < 0).any(axis=1).argmax())
            raise InputError(f"sample {sample_ids[row]!r} has negative values, which {self.name} cannot take")
        if self.name == "log2":
            return device.xp.log2(1 + kept), None
        totals = self._totals(device, kept, whole)
        if (totals == 0).any():
            raise InputError(f"sample {sample_ids[int(totals.argmin())]!r} has no counts at all; leave it out")
        return device.xp.log2(1 + kept * (1e6 / totals).astype(np.float32)[:, None]), totals

    def _totals(self, device: Device, kept: Array, whole: Array) -> Array:
        if self.library is None:
            return device.xp.nansum(kept, axis=1, dtype=np.float64)
        counted = whole.take(device.put(self.library.columns), axis=1)
        return device.xp.nansum(counted, axis=1, dtype=np.float64) / self.library.share
