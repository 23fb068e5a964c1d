"""The library engine's GPU calls.

cuML needs real hardware. Elsewhere scikit-learn answers each call, once the real cuML has checked it, if that is
installed. The arrays are CuPy's under an emulator, and NumPy's without one.
"""

import inspect
import sys
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
import xgboost
from sklearn.ensemble import RandomForestClassifier

import gpuxspace as gx
from gpuxspace.device import devices
from gpuxspace.device.devices import Device, Gpu, on_gpu, select, to_host
from gpuxspace.embed import tsne
from gpuxspace.engines import library
from gpuxspace.trees import contribs
from gpuxspace.trees.ensemble import LEAF, Ensemble, Nodes
from gpuxspace.trees.importing import to_ensemble
from tests.cohorts import planted
from tests.cuda.conftest import HAS_GPU

HAS_CUML = find_spec("cuml") is not None

pytestmark = pytest.mark.cuda

# What cuML 26.10 accepts once it fits, from its source: the constructors check nothing.
ACCEPTED = {
    "RandomForestClassifier": lambda o, X: (
        o["max_depth"] is None
        and type(o["min_samples_leaf"]) is int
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


class HostAsGpu(Device):
    name, ordinal = "cuda", "cuda:0"


def from_device(*arrays):
    assert all(on_gpu(array) == HAS_GPU for array in arrays)
    return map(to_host, arrays)


class Answered:
    def __init__(self, real, twin, options):
        self.real, self.options = real and real(**options), options
        self.twin = twin(
            **{name: value for name, value in options.items() if name in twin().get_params() and name != "connectivity"}
        )

    def _call(self, method, X, *rest):
        assert not HAS_CUML or hasattr(self.real, method)
        assert ACCEPTED[type(self.twin).__name__](self.options, X)
        return getattr(self.twin, method)(*from_device(X, *rest))

    def fit(self, X, *rest):
        fitted = self._call("fit", X, *rest)
        if hasattr(fitted, "children_"):
            return SimpleNamespace(children_=select("cuda").put(fitted.children_))
        assert not HAS_CUML or hasattr(self.real, "as_sklearn")
        return SimpleNamespace(as_sklearn=lambda: fitted)

    def fit_transform(self, X):
        return select("cuda").put(self._call("fit_transform", X))


class AnsweredModule:
    def __init__(self, path):
        self.path = path

    def __getattr__(self, name):
        real = getattr(import_module(self.path), name) if HAS_CUML else None
        twin = getattr(import_module(self.path.replace("cuml", "sklearn")), name)
        if inspect.isclass(twin):
            return lambda **options: Answered(real, twin, options)
        return lambda *arguments: inspect.signature(real or twin).bind(*arguments) and twin(*from_device(*arguments))


@pytest.fixture
def some_gpu(monkeypatch):
    if not HAS_GPU:
        monkeypatch.setattr(devices, "gpu_fault", lambda: None)
        monkeypatch.setattr(devices, "Gpu", HostAsGpu)


@pytest.fixture
def rapids(some_gpu, monkeypatch):
    monkeypatch.setattr(tsne, "_PHASES", ((20, 12.0), (20, 1.0)))
    if HAS_GPU and HAS_CUML:
        return
    pred_contribs, device = contribs.pred_contribs, select("cuda")

    def on_host(device, ensemble, values, rows):
        shap = pred_contribs(device.host, ensemble, *from_device(values), rows)
        return replace(shap, values=device.put(shap.values))

    monkeypatch.setattr(library, "import_module", AnsweredModule)
    monkeypatch.setattr(contribs, "_gpu_fault", lambda ordinal: None)
    monkeypatch.setattr(contribs, "pred_contribs", on_host)
    if HAS_GPU:  # An emulator lacks cuSOLVER's.
        monkeypatch.setattr(device.xp.linalg, "eigh", lambda matrix: map(device.put, np.linalg.eigh(matrix.get())))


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
    assert ran_by["treeshap"] == "xgboost"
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


def test_without_cuml_the_error_gives_the_install_command(some_gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuml", None)
    with pytest.raises(gx.InputError, match=r'pip install "\.\[rapids\]"'):
        library.LibraryEngine(select("cuda"))
    assert library.LibraryEngine(Device(1)).library == "scikit-learn"


def comb(depth, n_features):
    """One tree in which every right child but the last is split again."""
    left = np.full(2 * depth + 1, LEAF)
    left[0:-1:2] = np.arange(1, 2 * depth, 2)
    ones = np.ones(len(left))
    return Ensemble.of([Nodes(left, np.arange(len(left)) // 2 % n_features, ones, ones, ones, ones)], n_features)


@pytest.mark.parametrize(
    ("version", "n_features", "deepest"), [("3.2.0", 200, 31), ("3.3.0", 5, 63), ("3.4.1", 5, 127), ("4.0.0", 200, 127)]
)
def test_the_depth_limit_is_the_installed_xgboosts(version, n_features, deepest):
    assert contribs.gpu_depth_fault(comb(deepest, n_features), version) is None
    assert f"reach depth {deepest + 1}" in contribs.gpu_depth_fault(comb(deepest + 1, n_features), version)
    assert contribs.gpu_depth_fault(comb(200, 31), "3.2.0") is None


def test_depth_is_scikit_learns():
    forest = RandomForestClassifier(7, random_state=0).fit(*planted(effect=0.3)[:2])
    assert to_ensemble(forest).depth() == max(tree.get_depth() for tree in forest)


@pytest.mark.parametrize("cause", ["too deep", "out of memory"])
def test_a_trained_forest_is_explained_whatever_xgboost_says(rapids, monkeypatch, cause):
    def refuse(*arguments):
        raise xgboost.core.XGBoostError(f"{cause}\nStack trace")

    values, is_case, _ = planted(100, 24, effect=4.0)
    options = {"k": 3, "null_draws": 0, "trees": 20, "recipe": "paper", "engine": "library", "device": "cuda"}
    expected = gx.discover(values, is_case, **options)
    monkeypatch.setattr(contribs, "pred_contribs", refuse)
    if cause == "too deep":
        monkeypatch.setattr(Ensemble, "depth", lambda self: 500)
        monkeypatch.setattr(xgboost, "__version__", "3.3.0")
    found = gx.discover(values, is_case, **options)
    assert found.labels.tolist() == expected.labels.tolist()
    assert (expected.summary["ran_by"]["treeshap"], found.summary["ran_by"]["treeshap"]) == ("xgboost", "gpuxspace")
    assert ("stops at depth 63" if cause == "too deep" else cause) in found.summary["approximations"]["treeshap"]


def test_an_xgboost_without_the_gpu_is_refused_before_the_matrix_is_read(some_gpu):
    if contribs._gpu_fault("cuda:0") is None:
        pytest.skip("xgboost has a GPU")
    with pytest.raises(gx.InputError, match="xgboost cannot use the GPU"):
        gx.discover("no such file", label="status", model="xgboost", device="cuda")


@pytest.mark.parametrize("pooled_by_the_user", [False, True])
def test_cupy_has_a_pool_again_after_cuml_is_imported(monkeypatch, pooled_by_the_user):
    cupy = pytest.importorskip("cupy")
    if HAS_CUML:  # Its import does set this allocator.
        adapter = import_module("rmm.allocators.cupy")
    else:
        adapter = SimpleNamespace(rmm_cupy_allocator=lambda size: cupy.cuda.memory.alloc(size))
    resource = type("CudaMemoryResource", (), {})
    current = object() if pooled_by_the_user else resource()
    rmm = SimpleNamespace(mr=SimpleNamespace(CudaMemoryResource=resource, get_current_device_resource=lambda: current))

    def import_cuml(name):
        monkeypatch.setitem(sys.modules, "rmm", rmm)
        monkeypatch.setitem(sys.modules, "rmm.allocators.cupy", adapter)
        cupy.cuda.set_allocator(adapter.rmm_cupy_allocator)

    monkeypatch.setattr(library, "import_module", import_cuml)
    monkeypatch.setattr(contribs, "_gpu_fault", lambda ordinal: None)
    gpu, before = Gpu.__new__(Gpu), cupy.cuda.get_allocator()  # Without a driver, it cannot ask for its number.
    gpu.xp = cupy
    try:
        library.LibraryEngine(gpu)
        after = cupy.cuda.get_allocator()
    finally:
        cupy.cuda.set_allocator(before)
    assert after == (adapter.rmm_cupy_allocator if pooled_by_the_user else cupy.get_default_memory_pool().malloc)
