"""Can the model tell cases from controls, among samples that it has not seen?"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cohort.rows import Rows
from gpuxspace.engines.native import Engine
from gpuxspace.subtypes.encoder import Fit
from gpuxspace.subtypes.sample import Sample
from gpuxspace.trees.forest import Growth

_MIN_VOTES = 3
_SECOND_FOREST_TREES = 100
_ROC_POINTS = 200


class Signal(NamedTuple):
    auroc: float
    p_value: float  # one-sided Mann-Whitney, with a group counted once
    source: str
    p_case: np.ndarray  # for each case
    roc: pd.DataFrame


def measure_signal(engine: Engine, sample: Sample, fit: Fit, seed: int) -> Signal:
    """A balanced bootstrap almost never leaves out a sample of a rare class, and other models keep no such score.

    Then a second, native forest is grown, in which each tree leaves out 37% of each class.
    """
    scored, scores, source = fit.trained, fit.model.out_of_bag, "out of bag"
    rarer = np.bincount(sample.is_case[scored]).min() / len(scored)
    votes = fit.model.ensemble.n_trees * math.exp(-1 if sample.groups is not None else -0.5 / rarer)
    if scores is None or votes < _MIN_VOTES:
        scored, source = fit.seen, "out of bag, in a second forest"
        with engine.clock.stage("held-out forest"):
            growth = Growth(_SECOND_FOREST_TREES, seed, max(1, len(scored) // 5000), sample.subset(scored).patients)
            scores = Engine.forest(engine, Rows.ready(fit.values), sample.is_case[scored], growth).out_of_bag
    assert scores is not None
    scored, scores = scored[~np.isnan(scores)], scores[~np.isnan(scores)]
    is_case = sample.is_case[scored]
    p_case = fit.encoded.p_case.copy()
    p_case[np.searchsorted(sample.cases, scored[is_case])] = scores[is_case]
    if is_case.all() or not is_case.any():
        return Signal(math.nan, math.nan, source, p_case, _roc(np.array([0.0, 0.0]), np.array([True, False])))
    units = sample.patients[scored]
    n, m = len(np.unique(units[is_case])), len(np.unique(units[~is_case]))
    area = auroc(scores, is_case)
    z = (area - 0.5) / math.sqrt((n + m + 1) / (12 * n * m))
    return Signal(area, 0.5 * math.erfc(z / math.sqrt(2)), source, p_case, _roc(scores, is_case))


def auroc(scores: np.ndarray, is_case: np.ndarray) -> float:
    controls = np.sort(scores[~is_case])
    beaten = np.searchsorted(controls, scores[is_case], "left") + np.searchsorted(controls, scores[is_case], "right")
    return float(beaten.mean() / (2 * len(controls)))


def _roc(scores: np.ndarray, is_case: np.ndarray) -> pd.DataFrame:
    cuts = np.r_[np.inf, np.unique(np.quantile(scores, np.linspace(0, 1, _ROC_POINTS), method="lower"))[::-1]]
    rates = (1 - np.searchsorted(np.sort(scores[kind]), cuts) / kind.sum() for kind in (~is_case, is_case))
    return pd.DataFrame(dict(zip(("false_positive_rate", "true_positive_rate"), rates, strict=True)))
