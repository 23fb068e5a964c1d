"""Recognise raw sequencing counts, and put values on a log scale."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuxspace.choices import Transform
from gpuxspace.cohort.features import ABSENT
from gpuxspace.device.devices import Device, to_host
from gpuxspace.device.team import Array
from gpuxspace.errors import InputError

_MIN_FEATURES, _WIDE = 20, 500
_RUNS, _RUN = 16, 6


def transform_for(
    shape: tuple[int, int], take: Callable[[np.ndarray], np.ndarray], *, logs_abundances: bool
) -> Transform:
    """Judge from evenly spaced samples. Long tails would spoil the correlations by which assays confirm each other."""
    n_samples, n_features = shape
    if n_features < _MIN_FEATURES or n_samples == 0:
        return "none"
    # Runs of adjacent rows, since a store is read a chunk at a time.
    starts = np.linspace(0, max(n_samples - _RUN, 0), _RUNS).astype(int)
    rows = np.unique(np.minimum(starts[:, None] + np.arange(_RUN), n_samples - 1))
    sample = np.nan_to_num(take(rows), posinf=0)
    if _are_counts(sample):
        return "log-cpm"
    return "log2" if logs_abundances and _are_abundances(sample) else "none"


def _are_abundances(sample: np.ndarray) -> bool:
    """Not logged: the values span orders of magnitude, and most features have a tail to the right."""
    if sample.min() < 0 or sample.max() < 1000 or sample.max() < 30 * np.median(sample[sample > 0]):
        return False
    present = sample[:, sample.any(axis=0)]
    return bool(np.mean(present.mean(axis=0) > 1.05 * np.median(present, axis=0)) > 0.5)


def _are_counts(sample: np.ndarray) -> bool:
    """Each condition rules out another kind of data."""
    if sample.shape[1] < _WIDE:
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
    by_assay: tuple[tuple[slice, Transform], ...] = ()  # spans of the kept columns, each with a scale of its own

    @property
    def changes_nothing(self) -> bool:
        return all(name == "none" for name in self.names) and self.columns is None

    @property
    def names(self) -> list[Transform]:
        """For each assay."""
        return [name for _, name in self.by_assay] or [self.name]

    def kept_columns(self, device: Device, block: Array) -> Array:
        if self.columns is None:
            return block
        kept = block.take(device.put(np.maximum(self.columns, 0)), axis=1)
        kept[:, device.put(np.flatnonzero(self.columns == ABSENT))] = np.nan
        return kept

    def rescaled(self, device: Device, kept: Array, whole: Array, sample_ids: np.ndarray) -> tuple[Array, Array | None]:
        """log2(1 + x) of the kept columns; or the same of their counts per million, with (rows, assays) totals."""
        if self.by_assay:
            return self._each_rescaled(device, kept, sample_ids)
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
        return device.xp.log2(1 + kept * (1e6 / totals).astype(np.float32)[:, None]), totals[:, None]

    def _each_rescaled(self, device: Device, kept: Array, sample_ids: np.ndarray) -> tuple[Array, Array]:
        xp = device.xp
        out, totals = kept.copy(), xp.full((len(kept), len(self.by_assay)), np.nan)
        for assay, (span, name) in enumerate(self.by_assay):
            rows = xp.flatnonzero(~xp.isnan(kept[:, span]).all(axis=1))
            own = kept[rows, span]
            out[rows, span], own_totals = Transformation(name).rescaled(device, own, own, sample_ids[to_host(rows)])
            if own_totals is not None:
                totals[rows, assay] = own_totals[:, 0]
        return out, totals

    def _totals(self, device: Device, kept: Array, whole: Array) -> Array:
        if self.library is None:
            return device.xp.nansum(kept, axis=1, dtype=np.float64)
        counted = whole.take(device.put(self.library.columns), axis=1)
        return device.xp.nansum(counted, axis=1, dtype=np.float64) / self.library.share
