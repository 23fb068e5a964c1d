"""Are the clusters tighter than the recipe makes them in one population? And at which k?"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.parameters import VerdictParameters


class Evidence(NamedTuple):
    k: int  # the best of those tried
    table: pd.DataFrame  # the silhouette at each k: observed, and in the null
    p_value: float | None = None
    draws: int = 0
    rejects_null: bool = False


def weigh(ks: Sequence[int], observed: np.ndarray, null: np.ndarray, tuning: VerdictParameters) -> Evidence:
    """`null` is (draws, ks). Every draw gets the same search over k as the cases, which corrects for that search."""
    table = pd.DataFrame({"k": ks, "observed": observed})
    if len(null) == 0:
        return Evidence(ks[int(np.nan_to_num(observed).argmax())], table)
    table = table.assign(null_mean=null.mean(axis=0), null_min=null.min(axis=0), null_max=null.max(axis=0))

    cohorts = np.vstack([observed, null])
    standardised = (cohorts - cohorts.mean(axis=0)) / np.maximum(cohorts.std(axis=0), 1e-12)
    best = standardised.max(axis=1)
    p_value = float((best >= best[0]).mean())
    rejects_null = p_value <= max(tuning.level, 1 / len(cohorts))  # With few draws, the cases must beat every one.

    lead = observed - null.mean(axis=0)
    noise = null[:, lead.argmax()].std()
    nearly_best = np.flatnonzero(lead >= lead.max() - tuning.k_margin * noise)
    return Evidence(ks[nearly_best[0]], table, p_value, len(null), rejects_null)
