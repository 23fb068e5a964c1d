"""How much of the subtypes a covariate explains."""

import math
from typing import Any

import numpy as np
import pandas as pd

from gpuxspace.cohort.adjustment import as_keys, as_measurement, explained_share, quantile_codes

_LEVELS_SHOWN = 30
_QUARTILES = {"25%": "lower quartile", "50%": "median", "75%": "upper quartile"}


def compare_covariate(column: pd.Series, labels: np.ndarray) -> dict[str, Any]:
    """The effect size is Cramér's V for categories and η for a measurement, each corrected for chance."""
    numbers = as_measurement(column)
    known = as_keys(column) != "" if numbers is None else ~np.isnan(numbers)
    labels = labels[known]
    if len(labels) < 3:
        effect, explained, by_subtype = 0.0, 0.0, pd.DataFrame()
    elif numbers is None:
        effect, explained, by_subtype = _compare_categories(column[known], labels)
    else:
        effect, explained, by_subtype = _compare_measurement(numbers[known], labels)
    return {
        "name": str(column.name),
        "missing": int((~known).sum()),
        "effect_size": effect,
        "explained": explained,
        "measure": "Cramér's V" if numbers is None else "eta",
        "by_subtype": by_subtype.rename(columns=str).to_dict(),
    }


def _compare_categories(column: pd.Series, labels: np.ndarray) -> tuple[float, float, pd.DataFrame]:
    categories, _ = pd.factorize(as_keys(column))
    first_spelling = column.astype(str).groupby(categories).transform("first").to_numpy()
    counts = pd.crosstab(first_spelling, labels)
    commonest = counts.sum(axis=1).sort_values(ascending=False, kind="stable").index[:_LEVELS_SHOWN]
    return _cramers_v(counts.to_numpy(np.float64)), explained_share(labels, categories), counts.loc[commonest]


def _compare_measurement(numbers: np.ndarray, labels: np.ndarray) -> tuple[float, float, pd.DataFrame]:
    subtypes = pd.Series(numbers).groupby(labels)
    residuals = numbers - subtypes.transform("mean")
    within = (residuals**2).sum() / max(len(numbers) - subtypes.ngroups, 1)
    total = numbers.var(ddof=1)
    eta = math.sqrt(max(0, 1 - within / total)) if total else 0.0
    quartiles = subtypes.describe()[list(_QUARTILES)].rename(columns=_QUARTILES)
    return eta, explained_share(labels, quantile_codes(numbers, labels)), quartiles.T


def _cramers_v(counts: np.ndarray) -> float:
    """With Bergsma's correction for bias."""
    n = counts.sum()
    rows, columns = counts.shape
    phi_squared = (counts**2 / np.outer(counts.sum(axis=1), counts.sum(axis=0))).sum() - 1
    excess = max(0, phi_squared - (rows - 1) * (columns - 1) / (n - 1))
    largest = min(size - (size - 1) ** 2 / (n - 1) for size in (rows, columns)) - 1
    return min(1.0, math.sqrt(excess / largest)) if largest > 1e-9 else 0.0
