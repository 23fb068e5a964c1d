"""Narrow a wide matrix once, by what a null cohort keeps: each feature's values among cases and among controls."""

import numpy as np

from gpuxspace.cohort.moments import Moments, Scaler

_VARIANCE_FLOOR = 0.1  # of a feature's whole variance, so that one which is constant in the controls does not win


def screened_features(moments: Moments, count: int) -> np.ndarray:
    """The features that rank best by any of three measures, ascending. The last one keeps a rare subtype's markers."""
    of_controls, of_cases = moments.squares / np.maximum(moments.count, 1)
    deviation = Scaler.of(moments).deviation.astype(np.float64)
    scale = np.where((deviation > 0) & (moments.count > 1).all(axis=0), deviation, np.inf)
    difference = np.abs(moments.mean[1] - moments.mean[0]) / scale
    variance_ratio = of_cases / (of_controls + _VARIANCE_FLOOR * scale**2)
    measured = moments.count[1] / max(moments.count[1].max(), 1)  # A few values are extreme by chance.
    merits = (of_cases, difference, variance_ratio) if moments.count[0].any() else (of_cases,)
    best_rank = np.min([_ranks(merit * measured) for merit in merits], axis=0)
    return np.sort(np.argsort(best_rank, kind="stable")[:count])


def _ranks(merit: np.ndarray) -> np.ndarray:
    """Rounded first, so that the order of a sum cannot break a tie."""
    ranks = np.empty(len(merit), np.int64)
    with np.errstate(over="ignore"):
        ranks[np.argsort(-merit.astype(np.float32), kind="stable")] = np.arange(len(merit))
    return ranks
