"""Fitted scikit-learn and xgboost models as an Ensemble."""

import json
from typing import Any

import numpy as np

from gpuxspace.errors import InputError
from gpuxspace.trees.ensemble import LARGEST, LEAF, Ensemble, Nodes

_CATEGORICAL = "categorical splits are not supported; encode those features as numbers"


def to_ensemble(model: Any) -> Ensemble:
    """A forest's output is the probability of its second class, and a booster's is its margin."""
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


def _from_forest(model: Any) -> Ensemble:
    trees = []
    members = [member.tree_ for member in getattr(model, "estimators_", [model])]
    for member in members:
        totals = member.value[:, 0].sum(axis=1)
        trees.append(_from_cart(member, member.value[:, 0, 1] / np.where(totals > 0, totals, 1) / len(members)))
    return Ensemble.of(trees, model.n_features_in_)


def _from_cart(tree: Any, values: np.ndarray) -> Nodes:
    weights = tree.weighted_n_node_samples
    nodes = Nodes(
        tree.children_left,
        tree.feature,
        _round_down(tree.threshold),
        tree.missing_go_to_left,
        np.where(np.isnan(weights), tree.n_node_samples, weights),  # cuML's trees record only counts of draws.
        values,
    )
    return _with_adjacent_children(nodes, tree.children_right)


def _from_gradient_boosting(model: Any) -> Ensemble:
    if model.init not in (None, "zero"):
        raise InputError("a booster that starts from another model (init=) cannot be explained by its trees")
    members = [member.tree_ for member in model.estimators_[:, 0]]
    trees = [_from_cart(member, model.learning_rate * member.value[:, 0, 0]) for member in members]
    intercept = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32)).item()
    return Ensemble.of(trees, model.n_features_in_, intercept)


def _from_histogram_boosting(model: Any) -> Ensemble:
    trees = []
    for (predictor,) in model._predictors:
        table = predictor.nodes
        nodes = Nodes(
            np.where(table["is_leaf"], LEAF, table["left"].astype(np.int64)),
            table["feature_idx"],
            # This model compares in float64, and a threshold can be a training value: round it as values are rounded.
            np.clip(table["num_threshold"], -LARGEST, LARGEST),
            table["missing_go_to_left"],
            table["count"],
            table["value"],
        )
        trees.append(_with_adjacent_children(nodes, table["right"]))
    return Ensemble.of(trees, model.n_features_in_, model._baseline_prediction.item())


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
    trees = [_from_xgboost_tree(tree, weight) for tree, weight in zip(forest["trees"], weights, strict=True)]

    # The margin of one row gives the intercept, whatever the objective's link function is.
    n_features = int(shape["num_feature"])
    nothing = xgboost.DMatrix(np.full((1, n_features), np.nan, np.float32))
    margin = booster.predict(nothing, output_margin=True, validate_features=False).item()
    return Ensemble.of(trees, n_features, margin - sum(map(_value_if_all_missing, trees)))


def _from_xgboost_tree(tree: dict[str, Any], weight: float) -> Nodes:
    if any(tree["split_type"]):
        raise InputError(_CATEGORICAL)
    conditions = np.array(tree["split_conditions"], np.float32)  # A leaf keeps its value here.
    nodes = Nodes(
        np.array(tree["left_children"]),
        np.array(tree["split_indices"]),
        np.nextafter(conditions, np.float32(-np.inf)),  # xgboost splits on <
        np.array(tree["default_left"]),
        np.array(tree["sum_hessian"]),
        weight * conditions,
    )
    return _with_adjacent_children(nodes, np.array(tree["right_children"]))


def _value_if_all_missing(tree: Nodes) -> float:
    node = 0
    while tree.left[node] != LEAF:
        node = tree.left[node] + (not tree.missing_left[node])
    return float(tree.value[node])


def _with_adjacent_children(nodes: Nodes, right: np.ndarray) -> Nodes:
    """Renumber a tree so that each right child follows its sibling. Pruned nodes drop out."""
    splits = np.flatnonzero(nodes.left != LEAF)
    order = np.r_[0, np.column_stack([nodes.left[splits], right[splits]]).ravel()]
    left = np.full(len(nodes.left), LEAF)
    left[splits] = 1 + 2 * np.arange(len(splits))
    tidy = nodes._replace(left=left, feature=np.where(left == LEAF, 0, nodes.feature))
    return Nodes(*(field[order] for field in tidy))


def _round_down(thresholds: np.ndarray) -> np.ndarray:
    """The float32 thresholds that send every finite float32 the same way as these float64 ones."""
    exact = np.clip(thresholds, -LARGEST, LARGEST)
    rounded = exact.astype(np.float32)
    return np.where(rounded > exact, np.nextafter(rounded, np.float32(-LARGEST)), rounded)
