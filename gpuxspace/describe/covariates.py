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
    numbers, keys = as_measurement(column), as_keys(column)
    known = keys != "" if numbers is None else ~np.isnan(numbers)
    result = {"name": str(column.name), "missing": int((~known).sum()), "effect_size": 0.0, "explained": 0.0}
    result["measure"] = "Cramér's V" if numbers is None else "eta"
    labels, n = labels[known], int(known.sum())
    if n < 3:
        return result | {"by_subtype": {}}
    if numbers is None:
        categories = pd.factorize(keys[known])[0]
        spelled = column[known].astype(str).groupby(categories).transform("first").to_numpy()
        table = pd.crosstab(spelled, labels)
        common = table.loc[table.sum(axis=1).sort_values(ascending=False, kind="stable").index[:_LEVELS_SHOWN]]
        effect, by_subtype = _cramers_v(table.to_numpy(np.float64)), common.to_dict()
    else:
        categories, groups = quantile_codes(numbers[known], labels), pd.Series(numbers[known]).groupby(labels)
        within = ((numbers[known] - groups.transform("mean")) ** 2).sum() / max(n - groups.ngroups, 1)
        total = numbers[known].var(ddof=1)
        effect = math.sqrt(max(0, 1 - within / total)) if total else 0.0
        quartiles = groups.describe()[list(_QUARTILES)]
        by_subtype = quartiles.rename(columns=_QUARTILES).T.to_dict()
    by_subtype = {str(subtype): entry for subtype, entry in by_subtype.items()}
    return result | {"effect_size": effect, "explained": explained_share(labels, categories), "by_subtype": by_subtype}


def _cramers_v(table: np.ndarray) -> float:
    n, (rows, columns) = table.sum(), table.shape
    phi_squared = (table**2 / np.outer(table.sum(axis=1), table.sum(axis=0))).sum() - 1
    room = min(size - (size - 1) ** 2 / (n - 1) for size in (rows, columns)) - 1
    excess = max(0, phi_squared - (rows - 1) * (columns - 1) / (n - 1))
    return min(1.0, math.sqrt(excess / room)) if room > 1e-9 else 0.0
