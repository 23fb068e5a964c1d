"""The features that set each subtype apart. There are no p-values: the same data made the clusters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cluster.consensus import overlaps
from gpuxspace.cohort.moments import Moments, class_moments
from gpuxspace.device.devices import Device, slices

PER_SUBTYPE = 50
RIVALS = 200  # of each subtype's best features; a refit ranks these again, since others seldom reach its first 50

_MAX_EFFECT = 100  # A feature that is constant on each side would have an infinite one.
_MIN_MEASURED = 10  # on each side of a contrast, or all of a side that is smaller
_STANDARD_ERRORS = 2  # An effect is ranked by the near end of its 95% interval.
_VALUES_AT_ONCE = 1 << 18


class Contrasts(NamedTuple):
    """(subtypes, their best features), best first."""

    features: np.ndarray
    is_measured: np.ndarray  # in enough samples to be a marker
    against_controls: np.ndarray  # 0 without controls
    against_cases: np.ndarray  # NaN where there is one subtype


def with_controls(is_case: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A class for each sample: 0 for a control, and 1 more than its subtype for a case."""
    classes = np.zeros(len(is_case), np.int64)
    classes[is_case] = labels + 1
    return classes


def contrasts(host: Device, moments: Moments, count: int) -> Contrasts:
    """From the moments of the controls and of each subtype. A feature ranks by the weaker of its two contrasts."""
    controls, subtypes = moments.of(slice(1)), moments.of(slice(1, None))
    cases, (k, width) = subtypes.pooled(), subtypes.count.shape

    def of_some(some: slice) -> Contrasts:
        own = subtypes.of(some)
        against_controls, merit, is_measured = effects(own, controls)
        against_cases = np.full(merit.shape, np.nan)
        if not controls.count.any():
            merit[:] = np.inf
        if k > 1:
            against_cases, other_merit, other_is_measured = effects(own, cases.without(own))
            merit, is_measured = np.minimum(merit, other_merit), is_measured & other_is_measured
        merit[~is_measured] -= 10 * _MAX_EFFECT
        best = np.sort(np.argpartition(-merit, min(count, width) - 1, axis=1)[:, :count], axis=1)
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(merit, best, 1), axis=1, kind="stable"), 1)
        return Contrasts(
            best, *(np.take_along_axis(each, best, 1) for each in (is_measured, against_controls, against_cases))
        )

    parts = host.map(of_some, slices(k, max(1, _VALUES_AT_ONCE // width)))
    return Contrasts(*map(np.concatenate, zip(*parts, strict=True)))


def effects(one: Moments, other: Moments) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cohen's d, which is 0 where a side has no values; its size less its error; and whether it rests on enough."""
    difference = one.mean - other.mean
    deviation = np.sqrt((one.squares + other.squares) / np.maximum(one.count + other.count - 2, 1))
    rounding = 1e-7 * np.abs(one.mean) + 1e-300
    least = np.maximum(np.abs(difference) / _MAX_EFFECT, rounding)
    effect = np.where((one.count > 0) & (other.count > 0), difference / np.maximum(deviation, least), 0)

    n, m = np.maximum(one.count, 1), np.maximum(other.count, 1)
    error = np.sqrt(1 / n + 1 / m + effect**2 / (2 * (n + m)))
    enough = [side.count >= np.minimum(_MIN_MEASURED, side.count.max(axis=1, keepdims=True)) for side in (one, other)]
    return effect, np.abs(effect) - _STANDARD_ERRORS * error, enough[0] & enough[1]


def refit_frequencies(
    host: Device,
    best: np.ndarray,
    rivals: np.ndarray,
    values: np.ndarray,
    is_case: np.ndarray,
    labels: np.ndarray,
    labelings: np.ndarray,
    kept: Sequence[np.ndarray],
) -> np.ndarray:
    """How often each subtype's `best` features lead its most similar cluster in a refit. `values` has the `rivals`."""
    k = len(best)
    most_similar = overlaps(labels, labelings, k).argmax(axis=2)
    best = np.searchsorted(rivals, best)

    def picked(refit: int) -> np.ndarray:
        classes = np.full(len(is_case), k + 1)  # A further class takes the samples that were left out.
        classes[kept[refit]] = with_controls(is_case, labelings[refit])[kept[refit]]
        moments = class_moments(host, values, classes, k + 2).of(slice(k + 1))
        leads = np.zeros((k, len(rivals)), bool)
        np.put_along_axis(leads, contrasts(host, moments, PER_SUBTYPE).features, True, axis=1)
        return np.take_along_axis(leads[most_similar[refit]], best, axis=1)

    return np.mean(host.map(picked, range(len(kept))), axis=0)


def marker_table(
    best: Contrasts, moments: Moments, mean_shap: np.ndarray, names: np.ndarray, frequencies: np.ndarray | None
) -> pd.DataFrame:
    """`mean_shap` is (subtypes, features), and `frequencies` is like `best`. A subtype always keeps its first row."""
    subtype, rank = np.nonzero(
        best.is_measured[:, :PER_SUBTYPE] | (np.arange(best.features.shape[1]) == 0)[:PER_SUBTYPE]
    )
    feature, counts = best.features[subtype, rank], moments.count.astype(np.int64)
    against_controls, against_cases = best.against_controls[subtype, rank], best.against_cases[subtype, rank]
    columns = {
        "subtype": subtype,
        "rank": rank + 1,
        "feature": names[feature],
        "mean_shap": mean_shap[subtype, feature],
        "direction_vs_controls": _direction(against_controls),
        "effect_vs_controls": against_controls,
        "direction_vs_other_cases": _direction(against_cases),
        "effect_vs_other_cases": against_cases,
        "refit_frequency": np.nan if frequencies is None else frequencies[subtype, rank],
        "n_subtype": counts[subtype + 1, feature],
        "n_controls": counts[0, feature],
        "n_other_cases": counts[1:, feature].sum(axis=0) - counts[subtype + 1, feature],
    }
    if counts[0].any():
        return pd.DataFrame(columns)
    table = pd.DataFrame({name: column for name, column in columns.items() if not name.endswith("_controls")})
    return table if len(best.features) > 1 else table.iloc[:0]  # One group has nothing to differ from.


def of_every_assay(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """One table, by subtype and then by assay. An assay without controls leaves their columns empty."""
    headings = max((table.columns.tolist() for table in tables.values()), key=len)
    filled = {name: table for name, table in tables.items() if len(table)} or tables
    joined = pd.concat([table.assign(assay=name) for name, table in filled.items()], ignore_index=True)
    joined = joined.reindex(columns=[headings[0], "assay", *headings[1:]])
    return joined.sort_values("subtype", kind="stable", ignore_index=True)


def _direction(effects: np.ndarray) -> np.ndarray:
    return np.select([effects > 0, effects < 0], ["up", "down"], "none").astype(object)
