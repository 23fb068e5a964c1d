"""Every feature's effect in every subtype, ranked for gene set enrichment."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cohort.moments import Moments
from gpuxspace.describe.markers import effects


class FeatureStatistics(NamedTuple):
    """Kept small, since there is one for each k. The first class is the controls, and the others are the subtypes."""

    counts: np.ndarray  # (classes, features); (classes, 1) where no value is missing
    offsets: np.ndarray  # (classes, features) float32: means, from the mean of all
    deviations: np.ndarray  # (classes, features) float32
    explained: np.ndarray  # the features that the trees use
    mean_shap: np.ndarray  # (subtypes, those features) float32

    @classmethod
    def of(cls, moments: Moments, mean_shap: np.ndarray) -> "FeatureStatistics":
        counts = moments.count[:, :1] if (moments.count == moments.count[:, :1]).all() else moments.count
        offsets, deviations = moments.mean - moments.pooled().mean, np.sqrt(moments.squares / np.maximum(counts, 1))
        explained = np.flatnonzero(mean_shap.any(axis=0))
        singles = (each.astype(np.float32) for each in (offsets, deviations, mean_shap[:, explained]))
        return cls(counts.astype(np.int32), next(singles), next(singles), explained, next(singles))

    @property
    def moments(self) -> Moments:
        count = np.broadcast_to(self.counts, self.offsets.shape).astype(np.float64)
        return Moments(count, self.offsets.astype(np.float64), count * self.deviations.astype(np.float64) ** 2)


def feature_table(
    statistics: FeatureStatistics, names: Mapping[str, np.ndarray], subtype_shap: np.ndarray
) -> pd.DataFrame:
    """Each subtype's features, from the most raised to the most lowered. `names` are the columns that identify them."""
    controls, subtypes = statistics.moments.of(slice(1)), statistics.moments.of(slice(1, None))
    others, (k, width) = subtypes.pooled().without(subtypes), subtypes.count.shape
    mean_shap = np.zeros((k, width), np.float32)
    mean_shap[:, statistics.explained] = statistics.mean_shap

    def against(rest: Moments) -> np.ndarray:
        return np.where((subtypes.count > 0) & (rest.count > 0), effects(subtypes, rest)[0], np.nan)

    columns = {
        "effect_vs_other_cases": against(others),
        "effect_vs_controls": against(controls),
        "n_subtype": subtypes.count.astype(np.int64),
        "n_other_cases": others.count.astype(np.int64),
        "n_controls": np.broadcast_to(controls.count, (k, width)).astype(np.int64),
        "mean_shap": mean_shap,
        "subtype_shap": subtype_shap,
    }
    order = np.argsort(-columns["effect_vs_other_cases" if k > 1 else "effect_vs_controls"], axis=1, kind="stable")
    if not controls.count.any():
        columns = {name: values for name, values in columns.items() if not name.endswith("_controls")}
    ranked = {name: np.take_along_axis(values, order, axis=1).ravel() for name, values in columns.items()}
    identities = {heading: own[order.ravel()] for heading, own in names.items()}
    return pd.DataFrame({"subtype": np.arange(k).repeat(width), **identities, **ranked})
