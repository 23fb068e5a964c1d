"""Gradient-boosted trees, trained by xgboost on either device."""

import numpy as np

from gpuxspace.device.devices import Device
from gpuxspace.device.team import Array
from gpuxspace.parameters import BoostingParameters
from gpuxspace.trees.binning import bin_features
from gpuxspace.trees.contribs import xgboost_device
from gpuxspace.trees.ensemble import LEAF
from gpuxspace.trees.forest import Growth, Model, grow_forest, in_bag
from gpuxspace.trees.importing import to_ensemble


def boost(device: Device, values: Array, is_case: np.ndarray, growth: Growth, tuning: BoostingParameters) -> Model:
    import xgboost

    n_features = values.shape[1]
    columns = np.arange(n_features)
    if n_features > tuning.max_features:
        columns = _screen(device, values, is_case, growth, tuning)
        values = values[:, device.put(columns)]
    parameters = {
        "objective": "binary:logistic",
        "learning_rate": tuning.learning_rate,
        "max_depth": tuning.max_depth,
        "max_bin": tuning.bins,
        "max_cached_hist_node": 128,
        "subsample": tuning.subsample if growth.groups is None else 1,
        # Each of several correlated markers gets its turn, as in a forest.
        "colsample_bynode": len(columns) ** -0.5,
        "scale_pos_weight": float((~is_case).sum() / is_case.sum()),
        "base_score": 0.5,
        "seed": growth.seed,
        **xgboost_device(device),
    }
    labels = device.put(is_case, np.float32)
    matrix = xgboost.QuantileDMatrix(values, labels, max_bin=tuning.bins, nthread=device.threads)
    booster, rng = xgboost.Booster(parameters, [matrix]), np.random.default_rng(growth.seed)
    for turn in range(growth.trees):
        if growth.groups is not None:
            matrix.set_weight(device.put(in_bag(growth.groups, is_case, tuning.subsample, rng), np.float32))
        booster.update(matrix, turn)
    return Model(to_ensemble(booster).widened(columns, n_features), None, log_odds=True)


def _screen(
    device: Device, values: Array, is_case: np.ndarray, growth: Growth, tuning: BoostingParameters
) -> np.ndarray:
    """The features that split the most training weight in a forest. A marker of one subtype alone counts too."""
    forest = grow_forest(device, bin_features(device, values), is_case, growth._replace(trees=tuning.screening_trees))
    nodes = forest.ensemble.nodes
    weight = np.bincount(nodes.feature, nodes.cover * (nodes.left != LEAF), values.shape[1])
    return np.sort(np.argsort(-weight, kind="stable")[: min(tuning.max_features, max(1, np.count_nonzero(weight)))])
