"""What covariates do to each feature, fitted on the controls; without any, on the cases.

That fit's sampling error would be subtracted from every case of a site alike. Over thousands of features, it makes
clusters of the very sites that were to be removed. So where the cases' own fit agrees with the controls' to within
that error, the two are pooled. Where it does not, the difference may be the disease's, and the controls' fit stands.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device, to_host

_CHANCE = 0.01  # of a disagreement that is only sampling error
_RANK_TOLERANCE = 1e-9


class _Sums(NamedTuple):
    """Of products, about the class's means. A missing value is left out."""

    design: np.ndarray  # (terms, terms)
    cross: np.ndarray  # (terms, features)
    squares: np.ndarray  # (features,), like `present`
    present: np.ndarray

    @property
    def effects(self) -> np.ndarray:
        return np.linalg.pinv(self.design, _RANK_TOLERANCE, hermitian=True) @ self.cross

    @property
    def explained(self) -> np.ndarray:
        return (self.effects * self.cross).sum(axis=0)

    @property
    def rank(self) -> int:
        return int(np.linalg.matrix_rank(self.design, rtol=_RANK_TOLERANCE, hermitian=True))


def covariate_effects(device: Device, rows: Rows, design: np.ndarray, is_case: np.ndarray, patients: int) -> np.ndarray:
    """(terms, features) float32. A patient's samples count as one when fits are compared."""
    spread = design.std(axis=0, dtype=np.float64)
    spread[spread == 0] = 1
    cases = _sums(device, rows.subset(is_case), design[is_case] / spread)
    if is_case.all():
        effects = device.serially(lambda: cases.effects)
    else:
        controls = _sums(device, rows.subset(~is_case), design[~is_case] / spread)
        effects = device.serially(_compromise, controls, cases, len(design), patients)
    return (effects / spread[:, None]).astype(np.float32)


def _compromise(controls: _Sums, cases: _Sums, samples: int, patients: int) -> np.ndarray:
    from scipy.special import fdtri

    both = _Sums(*map(np.add, controls, cases))
    apart, ranks = controls.explained + cases.explained, controls.rank + cases.rank
    ways, freedom = max(ranks - both.rank, 1), max(patients - ranks - 2, 1)
    residual = np.maximum(both.squares * samples / np.maximum(both.present, 1) - apart, 0)
    by_chance = fdtri(ways, freedom, 1 - _CHANCE) * ways * residual / freedom * samples / np.maximum(both.present, 1)
    pooling = np.minimum(1, by_chance / np.maximum(apart - both.explained, 1e-300 + 1e-9 * by_chance))
    return controls.effects + pooling * (both.effects - controls.effects)


def _sums(device: Device, rows: Rows, design: np.ndarray) -> _Sums:
    xp, design = device.xp, design - design.mean(axis=0)
    totals: Any = 0.0
    squares: Any = 0.0
    for block in rows.blocks():
        values = rows.subset(block).values(device)
        present, weights = ~xp.isnan(values), device.put(np.vstack([design[block].T, np.ones(len(values))]))
        parts = xp.where(present, values, 0).astype(np.float64), present.astype(np.float64)
        totals = totals + xp.stack([device.serially(xp.matmul, weights, part) for part in parts])
        squares = squares + (parts[0] ** 2).sum(axis=0)
    sums, counts = to_host(totals)
    means = sums[-1] / np.maximum(counts[-1], 1)
    share = np.maximum(counts[-1], 1) / len(design)  # Gaps shrink a product by this much.
    cross = (sums[:-1] - counts[:-1] * means) / share
    return _Sums(device.serially(np.matmul, design.T, design), cross, to_host(squares) - means * sums[-1], counts[-1])
