"""Gradient-boosted trees, trained by xgboost on either device."""

import numpy as np

from gpuxspace.device.devices import Device
from gpuxspace.device.team import Array
from gpuxspace.trees.binning import bin_features
from gpuxspace.trees.contribs import xgboost_device
from gpuxspace.trees.ensemble import LEAF
from gpuxspace.trees.forest import Growth, Model, grow_forest
from gpuxspace.trees.importing import to_ensemble

MAX_FEATURES = 2048  # xgboost builds a histogram of every feature at every node, whatever it samples.

_SCREENING_TREES = 300


def boost(device: Device, values: Array, is_case: np.ndarray, growth: Growth) -> Model:
    import xgboost

    n_features = values.shape[1]
    columns = np.arange(n_features)
    if n_features > MAX_FEATURES:
        columns = _screen(device, values, is_case, growth)
        values = values[:, device.put(columns)]
    parameters = {
        "objective": "binary:logistic",
        "learning_rate": 0.1,
        "max_depth": 6,
        "max_bin": 64,
        "max_cached_hist_node": 128,
        "subsample": 0.8,
        # Each of several correlated markers gets its turn, as in a forest.
        "colsample_bynode": len(columns) ** -0.5,
        "scale_pos_weight": float((~is_case).sum() / is_case.sum()),
        "base_score": 0.5,
        "seed": growth.seed,
        **xgboost_device(device),
    }
    labels = device.put(is_case, np.float32)
    matrix = xgboost.QuantileDMatrix(values, labels, max_bin=parameters["max_bin"], nthread=device.threads)
    narrow = to_ensemble(xgboost.train(parameters, matrix, growth.trees))
    nodes = narrow.nodes._replace(feature=columns[narrow.nodes.feature].astype(np.int32))
    return Model(narrow._replace(nodes=nodes, n_features=n_features), None, log_odds=True)


def _screen(device: Device, values: Array, is_case: np.ndarray, growth: Growth) -> np.ndarray:
    """The features that split the most training weight in a forest. A marker of one subtype alone counts too."""
    forest = grow_forest(device, bin_features(device, values), is_case, growth._replace(trees=_SCREENING_TREES))
    nodes = forest.ensemble.nodes
    weight = np.bincount(nodes.feature, nodes.cover * (nodes.left != LEAF), values.shape[1])
    return np.sort(np.argsort(-weight, kind="stable")[: min(MAX_FEATURES, max(1, np.count_nonzero(weight)))])
