import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import ensemble as sk
from sklearn.tree import DecisionTreeClassifier

import gpuxspace as gx
from gpuxspace.device.devices import Device
from gpuxspace.trees import treeshap
from gpuxspace.trees.contribs import pred_contribs
from gpuxspace.trees.ensemble import Ensemble, Nodes
from gpuxspace.trees.treeshap import tree_shap
from tests import naive
from tests.cohorts import planted

xgboost = pytest.importorskip("xgboost")

CPU = Device(2)


def dense(explained, width):
    full = np.zeros((len(explained.values), width))
    full[:, explained.columns] = explained.values
    return full


@pytest.mark.parametrize("explainer", [tree_shap, pred_contribs])
@pytest.mark.parametrize("seed", range(4))
def test_equals_brute_force_with_missing_values_and_repeated_features(explainer, seed):
    values, is_case, _ = planted(60, 4, effect=1.0, seed=seed, missing=0.15)
    ensemble = gx.ExplanationSpace(3, seed=seed, min_leaf=1 + seed).fit(values, is_case).ensemble_
    explained = explainer(CPU, ensemble, values, np.arange(12))
    np.testing.assert_allclose(dense(explained, 4), [naive.shapley(ensemble, row) for row in values[:12]], atol=1e-6)
    assert explained.base_value == pytest.approx(naive.output(ensemble, values[0], ()), abs=1e-6)


MODELS = {
    "forest": lambda: sk.RandomForestClassifier(20, class_weight="balanced", random_state=0),
    "extra trees": lambda: sk.ExtraTreesClassifier(10, random_state=0),
    "best-first tree": lambda: DecisionTreeClassifier(max_leaf_nodes=20, random_state=0),
    "boosting": lambda: sk.GradientBoostingClassifier(n_estimators=20, random_state=0),
    "histogram boosting": lambda: sk.HistGradientBoostingClassifier(max_iter=20),
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=30),
    "pruned xgboost": lambda: xgboost.XGBClassifier(n_estimators=10, tree_method="exact", gamma=3),
    "xgboost forest": lambda: xgboost.XGBClassifier(n_estimators=2, num_parallel_tree=5, subsample=0.7),
}


def model_output(model, values):
    if isinstance(model, xgboost.XGBModel):
        return model.predict(values, output_margin=True)
    return model.decision_function(values) if hasattr(model, "decision_function") else model.predict_proba(values)[:, 1]


@pytest.mark.parametrize("name", MODELS)
def test_equals_shap_and_pred_contribs_and_adds_up(name):
    shap = pytest.importorskip("shap")
    values, is_case, _ = planted(400, 30, effect=1.0, missing=0 if name == "boosting" else 0.1)
    model = MODELS[name]().fit(values, is_case)
    ours, library = gx.explain(model, values), gx.explain(model, values, engine="library")
    np.testing.assert_allclose(ours.values, library.values, atol=1e-5)
    np.testing.assert_allclose(ours.values.sum(axis=1) + ours.base_value, model_output(model, values), atol=1e-5)
    complete = np.nan_to_num(values)
    theirs = shap.TreeExplainer(model).shap_values(complete, check_additivity=False)
    np.testing.assert_allclose(
        dense(gx.explain(model, complete), 30), theirs[..., 1] if theirs.ndim == 3 else theirs, atol=1e-5
    )


def test_the_library_engine_is_right_on_trees_too_deep_for_some_releases_of_xgboost():
    rng = np.random.default_rng(0)
    values, is_case = rng.standard_normal((4000, 300), np.float32), rng.random(4000) < 0.8
    forest = sk.RandomForestClassifier(1, max_features=60, random_state=0).fit(values, is_case)
    assert forest.estimators_[0].get_depth() > 35
    library = gx.explain(forest, values[:100], engine="library")
    np.testing.assert_allclose(library.values, gx.explain(forest, values[:100]).values, atol=1e-4)


def comb(depth, rng):
    """Each split peels off one sample, on a feature of its own."""
    size = 2 * depth + 1
    left, feature, cover = np.full(size, -1), np.zeros(size, int), np.ones(size)
    spine = np.r_[0, 2 * np.arange(1, depth + 1)]
    left[spine[:-1]], feature[spine[:-1]], cover[spine] = (
        spine[1:] - 1,
        np.arange(depth),
        1000 + depth - np.arange(depth + 1),
    )
    return Ensemble.of([Nodes(left, feature, np.zeros(size), np.zeros(size, bool), cover, rng.random(size))], depth)


def test_stays_additive_at_depth_150():
    rng = np.random.default_rng(0)
    ensemble = comb(150, rng)
    values = np.where(rng.random((66, 150)) < np.linspace(0, 1, 66)[:, None], 1, -1).astype(np.float32)
    explained = tree_shap(CPU, ensemble, values, np.arange(66))
    np.testing.assert_allclose(
        explained.values.sum(axis=1) + explained.base_value, [naive.output(ensemble, row) for row in values], atol=1e-5
    )


def test_batches_of_trees_rows_and_memory_order_change_nothing(monkeypatch):
    values, is_case, _ = planted(100, 300)
    ensemble, rows = gx.ExplanationSpace().fit(values, is_case).ensemble_, np.array([99, 3, 3, 50])
    whole = tree_shap(CPU, ensemble, values, np.arange(100)).values
    np.testing.assert_array_equal(tree_shap(CPU, ensemble, np.asfortranarray(values), rows).values, whole[rows])
    monkeypatch.setattr(treeshap, "_NODES_AT_ONCE", 100)
    np.testing.assert_allclose(tree_shap(CPU, ensemble, values, np.arange(100)).values, whole, atol=1e-7)


def test_values_on_a_threshold_go_the_way_each_library_sends_them():
    values = np.random.default_rng(0).integers(4, size=(300, 5)).astype(np.float32)
    is_case, probes = values[:, 0] + values[:, 1] > 3, np.random.default_rng(1).integers(8, size=(200, 5)) / 2
    for model in (MODELS["forest"](), MODELS["xgboost"](), MODELS["histogram boosting"]()):
        explained = gx.explain(model.fit(values, is_case), probes)
        np.testing.assert_allclose(
            explained.values.sum(axis=1) + explained.base_value, model_output(model, probes), atol=1e-5
        )
    space = gx.ExplanationSpace().fit(values, is_case)
    predicted = space.to_xgboost().predict(xgboost.DMatrix(probes))
    np.testing.assert_allclose(space.transform(probes).sum(axis=1) + space.base_value_, predicted, atol=1e-5)


@pytest.mark.parametrize("kind", ["early stopping", "dart", "sparse", "missing marker"])
def test_follows_xgboosts_own_prediction_rules(kind):
    values, is_case, _ = planted(300, 12, effect=0.7)
    values[values < -0.5] = 0
    options = {
        "early stopping": {"early_stopping_rounds": 2},
        "dart": {"booster": "dart", "rate_drop": 0.3},
        "missing marker": {"missing": 0},
    }
    data = scipy.sparse.csr_matrix(values) if kind == "sparse" else values
    model = xgboost.XGBClassifier(n_estimators=40, **options.get(kind, {}))
    model.fit(data[:200], is_case[:200], eval_set=[(data[200:], is_case[200:])], verbose=False)
    explained = gx.explain(model, data)
    np.testing.assert_allclose(
        explained.values.sum(axis=1) + explained.base_value, model_output(model, data), atol=1e-5
    )


def test_a_frames_columns_are_matched_by_name():
    values, is_case, _ = planted(100, 6)
    frame = pd.DataFrame(values, columns=list("abcdef"))
    model = MODELS["forest"]().fit(frame, is_case)
    np.testing.assert_array_equal(gx.explain(model, frame[list("fedcba")]).values, gx.explain(model, frame).values)
    with pytest.raises(gx.InputError, match=r"lacks .* 'f'"):
        gx.explain(model, frame[list("abcde")])


@pytest.mark.parametrize("engine", ["native", "library"])
def test_a_model_without_splits_has_no_columns(engine):
    values = np.zeros((10, 3))
    explained = gx.explain(DecisionTreeClassifier().fit(values, np.arange(10) < 3), values, engine=engine)
    assert explained.values.shape == (10, 0)
    assert explained.base_value == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("model", "width", "message"),
    [
        (sk.RandomForestClassifier(), 3, "not fitted"),
        (sk.RandomForestRegressor(2).fit(np.eye(3), [0, 1, 2]), 3, "not a scikit-learn or xgboost"),
        (sk.RandomForestClassifier(2).fit(np.eye(3), [0, 1, 2]), 3, "two classes"),
        (xgboost.XGBClassifier(n_estimators=1).fit(np.eye(3), [0, 1, 2]), 3, "one output"),
        (sk.RandomForestClassifier(2).fit(np.eye(3), [0, 1, 1]), 2, "takes 3 features"),
    ],
)
def test_models_that_cannot_be_explained_are_refused(model, width, message):
    with pytest.raises(gx.InputError, match=message):
        gx.explain(model, np.eye(width))
