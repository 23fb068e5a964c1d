"""The features that set each subtype apart. There are no p-values: the same data made the clusters."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpuxspace.cohort.moments import Moments

PER_SUBTYPE = 50

_MAX_EFFECT = 100  # A feature that is constant on each side would have an infinite one.


def with_controls(is_case: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A class for each sample: 0 for a control, and 1 more than its subtype for a case."""
    classes = np.zeros(len(is_case), np.int64)
    classes[is_case] = labels + 1
    return classes


def effect_size(one: Moments, other: Moments) -> np.ndarray:
    """Cohen's d for each feature; 0 where either side has no values."""
    difference = one.mean[0] - other.mean[0]
    freedom = np.maximum(one.count[0] + other.count[0] - 2, 1)
    deviation = np.sqrt((one.squares[0] + other.squares[0]) / freedom)
    rounding = 1e-7 * np.abs(one.mean[0]) + 1e-300
    least = np.maximum(np.abs(difference) / _MAX_EFFECT, rounding)
    measured = (one.count[0] > 0) & (other.count[0] > 0)
    return np.where(measured, difference / np.maximum(deviation, least), 0)


def _contrasts(moments: Moments, subtype: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The effect against the controls, the effect against the other cases, and the best features in order."""
    classes = np.arange(len(moments.count))
    own = moments.of(classes == subtype + 1)
    controls = moments.of(classes == 0)
    # Rank by the weaker contrast, less a standard error, so that a feature seen in three samples does not lead.
    against_controls = effect_size(own, controls)
    merit = np.abs(against_controls) - _standard_error(own, controls, against_controls)
    against_cases = np.full(len(merit), np.nan)
    if len(classes) > 2:
        others = moments.of((classes != subtype + 1) & (classes != 0)).pooled()
        against_cases = effect_size(own, others)
        merit = np.minimum(merit, np.abs(against_cases) - _standard_error(own, others, against_cases))
    best = np.argpartition(-merit, min(PER_SUBTYPE, len(merit)) - 1)[:PER_SUBTYPE]
    return against_controls, against_cases, best[np.lexsort((best, -merit[best]))]


def _standard_error(one: Moments, other: Moments, effect: np.ndarray) -> np.ndarray:
    n, m = np.maximum(one.count[0], 1), np.maximum(other.count[0], 1)
    return np.sqrt(1 / n + 1 / m + effect**2 / np.minimum(n, m))


def top_markers(moments: Moments) -> list[np.ndarray]:
    return [_contrasts(moments, subtype)[2] for subtype in range(len(moments.count) - 1)]


def marker_table(
    moments: Moments, mean_shap: np.ndarray, names: np.ndarray, picked: Sequence[Sequence[np.ndarray]] | None
) -> pd.DataFrame:
    """`mean_shap` is (subtypes, features). `picked` holds, for each subtype, the markers from each refit."""
    tables = []
    for subtype in range(len(moments.count) - 1):
        against_controls, against_cases, best = _contrasts(moments, subtype)
        refits = [np.isin(best, chosen) for chosen in picked[subtype]] if picked else []
        columns = {
            "subtype": subtype,
            "rank": np.arange(1, len(best) + 1),
            "feature": names[best],
            "mean_shap": mean_shap[subtype, best],
            "direction_vs_controls": _direction(against_controls[best]),
            "effect_vs_controls": against_controls[best],
            "direction_vs_other_cases": _direction(against_cases[best]),
            "effect_vs_other_cases": against_cases[best],
            "refit_frequency": np.mean(refits, axis=0) if refits else np.nan,
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def _direction(effects: np.ndarray) -> np.ndarray:
    return np.select([effects > 0, effects < 0], ["up", "down"], "none").astype(object)
