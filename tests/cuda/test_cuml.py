"""The library engine's GPU calls. Without a GPU, the real cuML checks each call, and scikit-learn then answers it."""

import inspect
import sys
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

import gpuxspace as gx
from gpuxspace.device.devices import Device, select
from gpuxspace.engines import library
from gpuxspace.trees.treeshap import tree_shap
from tests.cohorts import planted
from tests.cuda import stand_in
from tests.cuda.conftest import HAS_GPU

pytestmark = pytest.mark.cuda

# What cuML 26.10 accepts once it fits, from its source: the constructors check nothing.
ACCEPTED = {
    "RandomForestClassifier": lambda o, X: (
        type(o["max_depth"]) is type(o["min_samples_leaf"]) is int
        and o["max_depth"] <= 127
        and o["n_bins"] <= len(X)
        and o["class_weight"] == "balanced"
    ),
    "AgglomerativeClustering": lambda o, X: (
        o["linkage"] == "single" and o["connectivity"] in ("knn", "pairwise") and 1 <= o["n_clusters"] <= len(X)
    ),
    "PCA": lambda o, X: o["n_components"] <= X.shape[1] <= len(X),
    "TSNE": lambda o, X: (
        o["learning_rate_method"] == "none"
        and o["init"] in ("random", "pca")
        and o["perplexity"] < o["n_neighbors"] <= min(len(X), 1023)
        and o["learning_rate"] > 0
    ),
}


class Answered:
    def __init__(self, real, twin, options):
        self.real, self.options = real(**options), options
        self.twin = twin(
            **{name: value for name, value in options.items() if name in twin().get_params() and name != "connectivity"}
        )

    def _call(self, method, X, *rest):
        assert hasattr(self.real, method)
        assert ACCEPTED[type(self.real).__name__](self.options, X)
        return getattr(self.twin, method)(*stand_in.unwrap((X, *rest)))

    def fit(self, X, *rest):
        fitted = self._call("fit", X, *rest)
        if hasattr(fitted, "children_"):
            return SimpleNamespace(children_=stand_in.wrap(fitted.children_))
        assert hasattr(self.real, "as_sklearn")
        return SimpleNamespace(as_sklearn=lambda: fitted)

    def fit_transform(self, X):
        return stand_in.wrap(self._call("fit_transform", X))


@pytest.fixture
def rapids(monkeypatch):
    pytest.importorskip("cuml")
    if HAS_GPU:
        yield
        return
    modules = {
        name: import_module(f"cuml.{name}")
        for name in ("ensemble", "cluster", "decomposition", "manifold", "metrics.cluster")
    }

    class Module:
        def __init__(self, path):
            self.path = path.removeprefix("cuml.")

        def __getattr__(self, name):
            real, twin = getattr(modules[self.path], name), getattr(import_module(f"sklearn.{self.path}"), name)
            if inspect.isclass(real):
                return lambda **options: Answered(real, twin, options)
            return lambda *arguments: inspect.signature(real).bind(*arguments) and twin(*stand_in.unwrap(arguments))

    monkeypatch.setattr(library, "import_module", Module)
    monkeypatch.setattr(library.LibraryEngine, "shap_on", staticmethod(tree_shap))  # xgboost would need real pointers.
    with stand_in.installed():
        yield


@pytest.mark.parametrize("linkage", ["single", "ward"])
def test_evaluate_on_cuml(rapids, linkage):
    values, is_case, truth = planted(100, 200, effect=4.0)
    classes = np.full(100, 9)
    classes[is_case] = truth
    options = {"case": [0, 1, 2], "linkage": linkage, "trees": 20}
    table = gx.evaluate(values, classes, engine="library", device="cuda", **options)
    np.testing.assert_allclose(
        table.iloc[[0, 2, 4], 2:], gx.evaluate(values, classes, device="cpu", **options).iloc[[0, 2, 4], 2:], rtol=1e-2
    )
    ran_by = table.attrs["ran_by"]
    assert (ran_by["forest"], ran_by["tsne"], ran_by["isomap"]) == ("cuML", "cuML", "gpuxspace")
    assert ran_by["clustering"] == ("cuML" if linkage == "single" else "gpuxspace")


def test_cumls_forest_refuses_missing_values(rapids):
    with pytest.raises(gx.InputError, match="missing values"):
        gx.discover(*planted(missing=0.1)[:2], engine="library", device="cuda")


def test_a_forest_exported_as_cuml_exports_it_keeps_its_explanations():
    treelite = pytest.importorskip("treelite")
    values, is_case, _ = planted(100, 10)
    forest = RandomForestClassifier(5, bootstrap=False, random_state=0).fit(values, is_case)
    stored = treelite.sklearn.import_model(forest)
    for tree in range(5):  # cuML records each node's count of draws, and no weights.
        accessor = stored.get_tree_accessor(tree)
        accessor.set_field("sum_hess_present", np.zeros_like(accessor.get_field("sum_hess_present")))
    exported = treelite.sklearn.export_model(stored)
    assert np.isnan(exported.estimators_[0].tree_.weighted_n_node_samples).all()
    np.testing.assert_allclose(
        gx.explain(SimpleNamespace(as_sklearn=lambda: exported), values).values,
        gx.explain(forest, values).values,
        atol=1e-7,
    )


def test_without_cuml_the_error_gives_the_install_command(cupy, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuml", None)
    with pytest.raises(gx.InputError, match=r'pip install "\.\[rapids\]"'):
        library.LibraryEngine(select("cuda"))
    assert library.LibraryEngine(Device(1)).library == "scikit-learn"
