"""Are the clusters tighter than the recipe makes them in one population? And is each split?"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.inference.tightness import Tightness
from gpuxspace.parameters import Parameters


class Evidence(NamedTuple):
    table: pd.DataFrame  # a row for each k: the silhouette, observed and in the null, and what a split must exceed
    p_value: float | None = None
    draws: int = 0
    as_tight: int = 0  # the null cohorts that cluster at least as tightly as the cases
    from_tail: bool = False  # whether the p-value is from a fitted tail, and not counted
    rejects_null: bool = False


def weigh(
    ks: Sequence[int], observed: Tightness, null: Sequence[Tightness], tuning: Parameters, *, fit_tail: bool = False
) -> Evidence:
    """Every null cohort gets the same search over k as the cases, which corrects for that search."""
    silhouettes = np.array([each.silhouette + (observed.from_shape - each.from_shape) for each in (observed, *null)])
    leads = _against_the_others(silhouettes).max(axis=1)
    # An island hardly moves the silhouette. Its gap is in standard deviations too, so the greater counts.
    gaps = np.array([each.gap.max() or -np.inf for each in (observed, *null)])
    scores = np.maximum(leads, gaps)
    as_tight = int((scores[1:] >= scores[0]).sum())
    p_value = counted = (1 + as_tight) / len(scores)
    if fit_tail and as_tight == 0:
        p_value = min(counted, max(_tail(leads[0], len(null), len(ks)), tuning.sequential.least_p))
    # If the user asked for few draws, the cases must beat every one.
    level = tuning.verdict.level if fit_tail else max(tuning.verdict.level, 1 / len(scores))

    splits = pd.DataFrame([each.weakest_split for each in null]).replace(np.inf, np.nan)
    columns = {
        "k": ks,
        "observed": observed.silhouette,
        "null_mean": silhouettes[1:].mean(axis=0),
        "null_min": silhouettes[1:].min(axis=0),
        "null_max": silhouettes[1:].max(axis=0),
        "split_needed": (splits.mean() + tuning.verdict.split_margin * splits.std().fillna(0)).fillna(0).to_numpy(),
    }
    return Evidence(pd.DataFrame(columns), p_value, len(null), as_tight, p_value < counted, p_value <= level)


def is_settled(evidence: Evidence, tuning: Parameters) -> bool:
    """Whether more draws are unlikely to change the answer."""
    if evidence.as_tight:
        return evidence.as_tight >= tuning.sequential.enough_ties
    return evidence.p_value == tuning.sequential.least_p or 1 / (evidence.draws + 1) <= tuning.verdict.level


def _against_the_others(values: np.ndarray) -> np.ndarray:
    """Each row, in the standard deviations of the other rows, so that one which stands out does not dilute itself."""
    n = len(values)
    offsets = values - values.mean(axis=0)
    others_squares = (offsets**2).sum(axis=0) - offsets**2 * n / (n - 1)
    return offsets * n / (n - 1) / np.sqrt(np.maximum(others_squares / max(n - 2, 1), 1e-12))


def _tail(lead: float, draws: int, n_ks: int) -> float:
    """The chance of such a lead at any k, if the null's silhouettes are normal: Student's t, and Bonferroni's bound."""
    from scipy.special import stdtr

    return n_ks * float(stdtr(draws - 1, -lead / math.sqrt(1 + 1 / draws)))
