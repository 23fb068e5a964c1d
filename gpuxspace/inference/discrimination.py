"""Can the model tell cases from controls, among samples that it has not seen?"""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.engines.native import NativeEngine
from gpuxspace.engines.runner import Runner
from gpuxspace.options import Settings
from gpuxspace.recipes.fitted import FittedAssay, FittedRecipe
from gpuxspace.recipes.preparation import Prepared
from gpuxspace.trees.forest import Growth

_ROC_POINTS = 200
_SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")


class HeldOut(NamedTuple):
    """P(case), from trees that did not see the sample."""

    cases: np.ndarray  # for each; the whole model's where there are no such trees, and NaN without the assay
    controls: np.ndarray


class Discrimination(NamedTuple):
    auroc: float
    p_value: float  # one-sided Mann-Whitney, with a group counted once
    source: str | None
    p_case: np.ndarray  # for each case
    roc: pd.DataFrame | None
    by_assay: Mapping[str, HeldOut] = {}  # for each that has controls


def measure_discrimination(runner: Runner, prepared: Prepared, fit: FittedRecipe, settings: Settings) -> Discrimination:
    """Of several assays, a sample has the mean score of those that it has."""
    samples, source = prepared.everyone, None
    held_out, by_assay = {}, {}
    # How well a model knows a foil says nothing of a disease.
    for assay in (each for each in fit.assays if each.part.samples.has_controls and each.encoder.width):
        positions, own, source = _held_out_scores(runner, prepared, assay, settings)
        held_out[assay.part.name] = of_all = np.full(samples.size, np.nan)
        of_all[positions] = own
        cases, controls = of_all[samples.cases], of_all[samples.controls]
        by_assay[assay.part.name] = HeldOut(
            np.where(np.isnan(cases), assay.p_case, cases), controls[~np.isnan(controls)]
        )
    if not held_out:
        return Discrimination(math.nan, math.nan, None, np.full(len(samples.cases), np.nan), None)
    p_case, each = mean_of_known([own.cases for own in by_assay.values()]), list(held_out.values())
    scores = each[0] if len(each) == 1 else mean_of_known([_balanced_ranks(own, samples.is_case) for own in each])
    scored = np.flatnonzero(~np.isnan(scores))
    scores, is_case = scores[scored], samples.is_case[scored]
    if is_case.all() or not is_case.any():
        diagonal = _roc(np.array([0.0, 0.0]), np.array([True, False]))
        return Discrimination(math.nan, math.nan, source, p_case, diagonal, by_assay)

    patients = samples.patients[scored]
    n, m = len(np.unique(patients[is_case])), len(np.unique(patients[~is_case]))
    area = auroc(scores, is_case)
    z = (area - 0.5) / math.sqrt((n + m + 1) / (12 * n * m))
    return Discrimination(area, 0.5 * math.erfc(z / math.sqrt(2)), source, p_case, _roc(scores, is_case), by_assay)


def _balanced_ranks(scores: np.ndarray, is_case: np.ndarray) -> np.ndarray:
    """A forest with few controls scores everyone high, so who has an assay would pass for skill. Ranks do not."""
    classes = (np.sort(scores[members & ~np.isnan(scores)]) for members in (is_case, ~is_case))
    ranks = [own.searchsorted(scores, side) / max(len(own), 1) for own in classes for side in _SIDES]
    return np.where(np.isnan(scores), np.nan, np.mean(ranks, axis=0))


def mean_of_known(scores: list[np.ndarray]) -> np.ndarray:
    known = (~np.isnan(scores)).sum(axis=0)
    return np.where(known > 0, np.nansum(scores, axis=0) / np.maximum(known, 1), np.nan)


def _held_out_scores(
    runner: Runner, prepared: Prepared, fit: FittedAssay, settings: Settings
) -> tuple[np.ndarray, np.ndarray, str]:
    """Which samples were scored, their scores, and where those come from.

    A balanced bootstrap almost never leaves out a sample of a rare class, other models keep no such score, and
    screened features were chosen on every sample. Then a second, native forest is grown on all the features, in which
    each tree leaves out 37% of each class.
    """
    samples, part, tuning = prepared.everyone, fit.part.samples, settings.parameters.forest
    is_case = samples.is_case[fit.trained_on]
    held_out_trees = min(trees_without_a_sample(samples, fit, members) for members in (is_case, ~is_case))
    if fit.model.out_of_bag is not None and fit.screened is None and held_out_trees >= tuning.min_held_out_trees:
        return fit.trained_on, fit.model.out_of_bag, "out of bag"

    min_leaf = max(1, part.size // tuning.second_forest_leaves)
    growth = Growth(tuning.second_forest_trees, settings.seed, min_leaf, part.patients)
    grow = NativeEngine(runner.device).forest
    second = runner.run("held-out forest", grow, part.rows, part.is_case, growth, runner.workers)
    assert second.out_of_bag is not None
    return prepared.positions[fit.part.positions], second.out_of_bag, "out of bag, in a second forest"


def trees_without_a_sample(everyone: CaseControl, fit: FittedAssay, members: np.ndarray) -> float:
    """How many trees of a native forest leave out a sample of a class, which is a mask of those that it saw."""
    times_drawn = 1 if everyone.groups is not None else 0.5 / members.mean()
    return fit.model.ensemble.n_trees * math.exp(-times_drawn)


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
