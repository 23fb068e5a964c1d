"""Fitted scikit-learn and xgboost models as an Ensemble."""

import json
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuxspace.errors import InputError
from gpuxspace.trees.ensemble import LARGEST, LEAF, NODE_TYPES, Ensemble, Nodes

_CATEGORICAL = "categorical splits are not supported; encode those features as numbers"


def to_ensemble(model: Any) -> Ensemble:
    """A forest's output is the probability of its second class, and a booster's is its margin.

    The trees of a model that `compares_in_float64` take its `bin_numbers`, and all others the values.
    """
    if is_xgboost(model):
        return _from_xgboost(model)
    if hasattr(model, "as_sklearn"):  # cuML
        model = model.as_sklearn()

    from sklearn import ensemble, tree

    forests = (ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier, tree.DecisionTreeClassifier)
    boosters = (ensemble.GradientBoostingClassifier, ensemble.HistGradientBoostingClassifier)
    if not isinstance(model, forests + boosters):
        raise InputError(
            f"{type(model).__name__} is not a scikit-learn or xgboost forest or booster for classification"
        )
    if not hasattr(model, "classes_"):
        raise InputError(f"the {type(model).__name__} is not fitted")
    if isinstance(model.classes_, list) or len(model.classes_) != 2:
        raise InputError("the model must have one output with two classes: controls and cases")
    if getattr(model, "is_categorical_", None) is not None:
        raise InputError(_CATEGORICAL)
    if isinstance(model, forests):
        return _from_forest(model)
    if isinstance(model, ensemble.GradientBoostingClassifier):
        return _from_gradient_boosting(model)
    return _from_histogram_boosting(model)


def is_xgboost(model: Any) -> bool:
    return any(kind.__module__.startswith("xgboost") for kind in type(model).__mro__)


def compares_in_float64(model: Any) -> bool:
    """HistGradientBoosting does. Rounding to float32 would move some values across its thresholds."""
    return hasattr(model, "_bin_mapper")


def bin_numbers(model: Any, values: np.ndarray) -> np.ndarray:
    bins = model._bin_mapper.transform(np.asarray(values, np.float64))
    return np.where(bins == model._bin_mapper.missing_values_bin_idx_, np.float32(np.nan), bins)


def _from_forest(model: Any) -> Ensemble:
    members = [member.tree_ for member in getattr(model, "estimators_", [model])]
    weights = np.concatenate([member.value[:, 0] for member in members])
    totals = weights.sum(axis=1)
    return _from_cart(members, weights[:, 1] / np.where(totals > 0, totals, 1) / len(members), model.n_features_in_)


def _from_gradient_boosting(model: Any) -> Ensemble:
    if model.init not in (None, "zero"):
        raise InputError("a booster that starts from another model (init=) cannot be explained by its trees")
    members = [member.tree_ for member in model.estimators_[:, 0]]
    values = model.learning_rate * np.concatenate([member.value[:, 0, 0] for member in members])
    intercept = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32)).item()
    return _from_cart(members, values, model.n_features_in_)._replace(intercept=intercept)


def _from_cart(members: list[Any], values: np.ndarray, n_features: int) -> Ensemble:
    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(member, name) for member in members])

    weights = joined("weighted_n_node_samples")
    nodes = Nodes(
        joined("children_left"),
        joined("feature"),
        _round_down(joined("threshold")),
        joined("missing_go_to_left"),
        np.where(np.isnan(weights), joined("n_node_samples"), weights),  # cuML's trees record only counts of draws.
        values,
    )
    return _renumbered(nodes, joined("children_right"), [member.node_count for member in members], n_features)


def _from_histogram_boosting(model: Any) -> Ensemble:
    tables = [predictor.nodes for (predictor,) in model._predictors]
    table = np.concatenate(tables)
    nodes = Nodes(
        np.where(table["is_leaf"], LEAF, table["left"].astype(np.int64)),
        table["feature_idx"],
        table["bin_threshold"],
        table["missing_go_to_left"],
        table["count"],
        table["value"],
    )
    ensemble = _renumbered(nodes, table["right"], list(map(len, tables)), model.n_features_in_)
    return ensemble._replace(intercept=model._baseline_prediction.item())


def _from_xgboost(model: Any) -> Ensemble:
    import xgboost

    booster = model
    if not isinstance(model, xgboost.Booster):
        if not model.__sklearn_is_fitted__():
            raise InputError(f"the {type(model).__name__} is not fitted")
        booster = model.get_booster()
        if booster.attr("best_iteration") is not None:  # The wrapper predicts with these rounds alone.
            booster = booster[: booster.best_iteration + 1]
    learner = json.loads(booster.save_raw("json"))["learner"]
    shape, body = learner["learner_model_param"], learner["gradient_booster"]
    if int(shape["num_class"]) > 1 or int(shape["num_target"]) > 1:
        raise InputError("the model must have one output: train it with a binary objective")
    forest = body.get("gbtree", body)["model"]
    if not forest.get("trees"):
        raise InputError("the xgboost model has no trees")
    weights = body.get("weight_drop") or forest.get("weight_drop") or np.ones(len(forest["trees"]))
    ensemble = _from_xgboost_trees(forest["trees"], weights, int(shape["num_feature"]))

    # The margin of one row gives the intercept, whatever the objective's link function is.
    nothing = xgboost.DMatrix(np.full((1, ensemble.n_features), np.nan, np.float32))
    margin = booster.predict(nothing, output_margin=True, validate_features=False).item()
    return ensemble._replace(intercept=margin - _output_if_all_missing(ensemble))


def _from_xgboost_trees(trees: list[dict[str, Any]], weights: Any, n_features: int) -> Ensemble:
    def joined(name: str, dtype: DTypeLike = np.int64) -> np.ndarray:
        return np.fromiter(chain.from_iterable(tree[name] for tree in trees), dtype)

    if joined("split_type").any():
        raise InputError(_CATEGORICAL)
    sizes = [len(tree["left_children"]) for tree in trees]
    conditions = joined("split_conditions", np.float32)  # A leaf keeps its value here.
    nodes = Nodes(
        joined("left_children"),
        joined("split_indices"),
        np.nextafter(conditions, np.float32(-np.inf)),  # xgboost splits on <
        joined("default_left"),
        joined("sum_hessian", np.float32),
        np.repeat(weights, sizes) * conditions,
    )
    return _renumbered(nodes, joined("right_children"), sizes, n_features)


def _output_if_all_missing(ensemble: Ensemble) -> float:
    nodes, roots = ensemble.nodes, ensemble.starts[:-1]
    reached = roots
    while (splits := nodes.left[reached] != LEAF).any():
        reached = np.where(splits, roots + nodes.left[reached] + ~nodes.missing_left[reached], reached)
    return float(nodes.value[reached].sum(dtype=np.float64))


def _renumbered(nodes: Nodes, right: np.ndarray, sizes: list[int], n_features: int) -> Ensemble:
    """From trees laid end to end, so that each right child follows its sibling. Pruned nodes drop out."""
    trees, splits = np.arange(len(sizes)), np.flatnonzero(nodes.left != LEAF)
    roots, tree_of = np.cumsum(sizes) - sizes, np.repeat(trees, sizes)[splits]
    starts = np.r_[0, np.cumsum(1 + 2 * np.bincount(tree_of, minlength=len(sizes)))]
    places = 2 * np.arange(len(splits)) + tree_of + 1  # of the left children: after the earlier ones, and the roots
    order = np.empty(starts[-1], np.int64)
    order[starts[:-1]] = roots
    order[places], order[places + 1] = roots[tree_of] + nodes.left[splits], roots[tree_of] + right[splits]
    left = np.full(len(nodes.left), LEAF)
    left[splits] = places - starts[tree_of]
    tidy = nodes._replace(left=left, feature=np.where(left == LEAF, 0, nodes.feature))
    fields = (field[order].astype(dtype) for field, dtype in zip(tidy, NODE_TYPES, strict=True))
    return Ensemble(Nodes(*fields), starts, 0.0, n_features)


def _round_down(thresholds: np.ndarray) -> np.ndarray:
    """The float32 thresholds that send every finite float32 the same way as these float64 ones."""
    exact = np.clip(thresholds, -LARGEST, LARGEST)
    rounded = exact.astype(np.float32)
    return np.where(rounded > exact, np.nextafter(rounded, np.float32(-LARGEST)), rounded)
