"""Can the model tell cases from controls, among samples that it has not seen?"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.engines.native import NativeEngine
from gpuxspace.engines.runner import Runner
from gpuxspace.options import Settings
from gpuxspace.recipes.fitted import FittedRecipe
from gpuxspace.recipes.preparation import Prepared
from gpuxspace.trees.forest import Growth

_ROC_POINTS = 200


class Discrimination(NamedTuple):
    auroc: float
    p_value: float  # one-sided Mann-Whitney, with a group counted once
    source: str | None
    p_case: np.ndarray  # for each case
    roc: pd.DataFrame | None


def measure_discrimination(runner: Runner, prepared: Prepared, fit: FittedRecipe, settings: Settings) -> Discrimination:
    samples = prepared.everyone
    if not samples.has_controls:  # How well a model knows a foil says nothing of a disease.
        return Discrimination(math.nan, math.nan, None, np.full(samples.size, np.nan), None)
    scored, scores, source = _held_out_scores(runner, prepared, fit, settings)
    known = ~np.isnan(scores)
    scored, scores = scored[known], scores[known]
    is_case = samples.is_case[scored]
    p_case = fit.encoded.p_case.copy()
    p_case[np.searchsorted(samples.cases, scored[is_case])] = scores[is_case]
    if is_case.all() or not is_case.any():
        diagonal = _roc(np.array([0.0, 0.0]), np.array([True, False]))
        return Discrimination(math.nan, math.nan, source, p_case, diagonal)

    patients = samples.patients[scored]
    n, m = len(np.unique(patients[is_case])), len(np.unique(patients[~is_case]))
    area = auroc(scores, is_case)
    z = (area - 0.5) / math.sqrt((n + m + 1) / (12 * n * m))
    return Discrimination(area, 0.5 * math.erfc(z / math.sqrt(2)), source, p_case, _roc(scores, is_case))


def _held_out_scores(
    runner: Runner, prepared: Prepared, fit: FittedRecipe, settings: Settings
) -> tuple[np.ndarray, np.ndarray, str]:
    """Which samples were scored, their scores, and where those come from.

    A balanced bootstrap almost never leaves out a sample of a rare class, other models keep no such score, and
    screened features were chosen on every sample. Then a second, native forest is grown on all the features, in which
    each tree leaves out 37% of each class.
    """
    samples, part, tuning = prepared.everyone, prepared.part, settings.parameters.forest
    rarer_share = np.bincount(samples.is_case[fit.trained_on]).min() / len(fit.trained_on)
    times_drawn = 1 if samples.groups is not None else 0.5 / rarer_share
    held_out_trees = fit.model.ensemble.n_trees * math.exp(-times_drawn)
    if fit.model.out_of_bag is not None and held_out_trees >= tuning.min_held_out_trees:
        return fit.trained_on, fit.model.out_of_bag, "out of bag"

    min_leaf = max(1, part.size // tuning.second_forest_leaves)
    growth = Growth(tuning.second_forest_trees, settings.seed, min_leaf, part.patients)
    grow = NativeEngine(runner.device).forest
    second = runner.run("held-out forest", grow, part.rows, part.is_case, growth, runner.workers)
    assert second.out_of_bag is not None
    return prepared.positions, second.out_of_bag, "out of bag, in a second forest"


def auroc(scores: np.ndarray, is_case: np.ndarray) -> float:
    """Mann and Whitney's U, from pandas' ranks. Importing scikit-learn for it would take longer than a small run."""
    ranks = pd.Series(scores).rank().to_numpy()
    n_cases, n_controls = is_case.sum(), (~is_case).sum()
    return float((ranks[is_case].sum() - n_cases * (n_cases + 1) / 2) / n_cases / n_controls)


def _roc(scores: np.ndarray, is_case: np.ndarray) -> pd.DataFrame:
    quantiles = np.quantile(scores, np.linspace(0, 1, _ROC_POINTS), method="lower")
    cuts = np.r_[np.inf, np.unique(quantiles)[::-1]]

    def share_called(members: np.ndarray) -> np.ndarray:
        return 1 - np.searchsorted(np.sort(scores[members]), cuts) / members.sum()

    return pd.DataFrame({"false_positive_rate": share_called(~is_case), "true_positive_rate": share_called(is_case)})
