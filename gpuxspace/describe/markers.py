"""The features that set each subtype apart. There are no p-values: the same data made the clusters."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpuxspace.cohort.moments import Moments

PER_SUBTYPE = 50


def with_controls(is_case: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A class for each sample: 0 for a control, and 1 more than its subtype for a case."""
    classes = np.zeros(len(is_case), np.int64)
    classes[is_case] = labels + 1
    return classes


def effect_size(one: Moments, other: Moments) -> np.ndarray:
    """Cohen's d for each feature; 0 where either side has no values."""
    gap, both = one.mean[0] - other.mean[0], (one.count[0] > 0) & (other.count[0] > 0)
    variance = (one.squares[0] + other.squares[0]) / np.maximum(one.count[0] + other.count[0] - 2, 1)
    # A feature that is constant on each side would have an infinite effect: it gets 100.
    deviation = np.maximum(np.sqrt(variance), np.maximum(np.abs(gap) / 100, 1e-7 * np.abs(one.mean[0]) + 1e-300))
    return np.where(both, gap / deviation, 0)


def _contrasts(moments: Moments, subtype: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The effect against the controls, the effect against the other cases, and the features from best to worst."""
    classes = np.arange(len(moments.count))
    own, controls = moments.of(classes == subtype + 1), moments.of(classes == 0)
    others = moments.of((classes != subtype + 1) & (classes != 0)).pooled()
    against_controls, against_cases = effect_size(own, controls), effect_size(own, others)
    # Rank by the weaker contrast, less a standard error, so that a feature seen in three samples does not lead.
    merit = np.abs(against_controls) - _noise(own, controls, against_controls)
    if len(classes) > 2:
        merit = np.minimum(merit, np.abs(against_cases) - _noise(own, others, against_cases))
    best = np.argpartition(-merit, min(PER_SUBTYPE, len(merit)) - 1)[:PER_SUBTYPE]
    best = best[np.lexsort((best, -merit[best]))]
    return against_controls, against_cases if len(classes) > 2 else np.full(len(merit), np.nan), best


def _noise(one: Moments, other: Moments, effect: np.ndarray) -> np.ndarray:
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
