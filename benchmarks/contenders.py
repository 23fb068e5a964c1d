"""Each stage as gpuxspace does it, and as its peers do. Every one gets all cores.

A contender takes an `Inputs`. A forest returns a function that scores the held-out rows, which is not timed.
"""

import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import gpuxspace as gx
from gpuxspace.cluster import indices
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import select, to_host
from gpuxspace.engines.native import NativeEngine
from gpuxspace.engines.runner import Runner
from gpuxspace.linalg.space import Space
from gpuxspace.parameters import DEFAULTS
from gpuxspace.trees.contribs import xgboost_device
from gpuxspace.trees.forest import Growth
from gpuxspace.trees.treeshap import tree_shap

CORES = select("cpu").threads


class Inputs(NamedTuple):
    values: np.ndarray
    subtype: np.ndarray
    new_values: np.ndarray
    device: str
    trees: int
    ensemble: Any = None  # for TreeSHAP; `values` then has only its used columns
    booster: Any = None


def our_forest(given: Inputs) -> Callable[[], np.ndarray]:
    runner = Runner(NativeEngine(select(given.device)))
    model = runner.train(
        Rows.ready(runner.device.put(given.values)), given.subtype > 0, Growth(given.trees), DEFAULTS.boosting
    )

    def predict() -> np.ndarray:
        shap = runner.explain(model.ensemble, runner.device.put(given.new_values))
        return shap.base_value + to_host(shap.values.sum(axis=1, dtype=np.float64))

    return predict


def _scored(model: Any, given: Inputs, **options: Any) -> Callable[[], np.ndarray]:
    model.fit(given.values, (given.subtype > 0).astype(int), **options)
    return lambda: model.predict_proba(given.new_values)[:, 1]


def _balanced(given: Inputs) -> np.ndarray:
    is_case = given.subtype > 0
    return np.where(is_case, 0.5 / is_case.mean(), 0.5 / (1 - is_case.mean()))


def sklearn_forest(given: Inputs) -> Callable[[], np.ndarray]:
    from sklearn.ensemble import RandomForestClassifier

    return _scored(RandomForestClassifier(given.trees, class_weight="balanced", n_jobs=-1, random_state=0), given)


def intelex_forest(given: Inputs) -> Callable[[], np.ndarray]:
    from sklearnex.ensemble import RandomForestClassifier

    # Its own class weights would make it hand the job back to scikit-learn, or slow it; this is its fastest path.
    return _scored(RandomForestClassifier(given.trees, n_jobs=-1, random_state=0), given)


def lightgbm_forest(given: Inputs) -> Callable[[], np.ndarray]:
    from lightgbm import LGBMClassifier

    bagging = {"subsample": 0.632, "subsample_freq": 1, "feature_fraction_bynode": given.values.shape[1] ** -0.5}
    full = {
        "num_leaves": min(131072, max(2, len(given.values) // 4)),
        "min_child_samples": 1,
        "histogram_pool_size": 4096,
    }
    forest = LGBMClassifier(boosting_type="rf", n_estimators=given.trees, n_jobs=CORES, verbose=-1, **bagging, **full)
    return _scored(forest, given, sample_weight=_balanced(given))


def xgboost_forest(given: Inputs) -> Callable[[], np.ndarray]:
    import xgboost

    options = {
        "learning_rate": 1,
        "max_depth": 30,
        "reg_lambda": 1e-5,
        "min_child_weight": 0.1,
        "max_cached_hist_node": 16,
    }
    options |= {"subsample": 0.632, "colsample_bynode": given.values.shape[1] ** -0.5}
    options["device"] = xgboost_device(select(given.device))["device"]
    forest = xgboost.XGBClassifier(n_estimators=1, num_parallel_tree=given.trees, **options)
    return _scored(forest, given, sample_weight=_balanced(given))


def ydf_forest(given: Inputs) -> Callable[[], np.ndarray]:
    import ydf

    ydf.verbose(0)
    options = {"max_depth": -1, "min_examples": 1, "compute_oob_performances": False, "num_threads": CORES}
    learner = ydf.RandomForestLearner("y", num_trees=given.trees, discretize_numerical_columns=True, **options)
    model = learner.train({"x": given.values, "y": given.subtype > 0})
    return lambda: model.predict({"x": given.new_values})


def our_treeshap(given: Inputs) -> Callable[[], np.ndarray]:
    device = select(given.device)
    values = tree_shap(device, given.ensemble, device.put(given.values), np.arange(len(given.values))).values
    device.wait()
    return lambda: to_host(values[:200])


def our_explain(given: Inputs) -> Callable[[], np.ndarray]:
    """As a user calls it, with the time to read the booster."""
    explained = gx.explain(given.booster, given.values, device=given.device)
    return lambda: explained.values[:200]


def pred_contribs(given: Inputs) -> np.ndarray:
    import xgboost

    given.booster.set_param(xgboost_device(select(given.device)))
    return given.booster.predict(xgboost.DMatrix(given.values), pred_contribs=True)[:200, :-1]


def fastcluster_matrix(given: Inputs) -> np.ndarray:
    import fastcluster

    return fastcluster.linkage(given.values, "ward")


def fastcluster_vector(given: Inputs) -> np.ndarray:
    import fastcluster

    return fastcluster.linkage_vector(given.values, "ward")


def open_tsne(given: Inputs) -> np.ndarray:
    import openTSNE

    logging.disable(logging.WARNING)
    return np.array(openTSNE.TSNE(n_jobs=-1, random_state=0).fit(given.values))


def sklearn_isomap(given: Inputs) -> np.ndarray:
    from sklearn.manifold import Isomap

    return Isomap(n_jobs=-1).fit_transform(given.values)


def sklearn_pca(given: Inputs) -> np.ndarray:
    from sklearn.decomposition import PCA

    return PCA(2, random_state=0).fit_transform(given.values)


def our_silhouette(given: Inputs) -> float:
    device = select(given.device)
    return indices.silhouette(Space(device, device.put(given.values)), given.subtype - 1)


def sklearn_silhouette(given: Inputs) -> float:
    from sklearn.metrics import silhouette_score

    return silhouette_score(given.values, given.subtype)


def our_recipe(given: Inputs, engine: str = "native") -> np.ndarray:
    options = {"k": 3, "recipe": "paper", "null_draws": 0, "trees": given.trees, "device": given.device}
    return gx.discover(given.values, given.subtype > 0, engine=engine, **options).labels


def our_default(given: Inputs) -> np.ndarray:
    """Every default: the search over k, the null draws and the refits."""
    return gx.discover(given.values, given.subtype > 0, device=given.device).labels


def sklearn_and_shap(given: Inputs) -> np.ndarray:
    import shap
    from sklearn.cluster import AgglomerativeClustering
    from sklearn.ensemble import RandomForestClassifier

    is_case = given.subtype > 0
    forest = RandomForestClassifier(given.trees, class_weight="balanced", n_jobs=-1, random_state=0)
    forest.fit(given.values, is_case)
    explainer, cases = shap.TreeExplainer(forest), np.flatnonzero(is_case)
    # In blocks, because shap returns float64 for both classes: 6.6 GB at the paper's shape.
    blocks = np.array_split(cases, math.ceil(len(cases) / 1000))
    explanations = np.concatenate(
        [explainer.shap_values(given.values[rows], check_additivity=False)[..., 1].copy() for rows in blocks]
    )
    return AgglomerativeClustering(3).fit_predict(explanations)


# gpuxspace comes first, and then the peer that a stage's target names.
CONTENDERS: dict[str, dict[str, Callable[[Inputs], Any]]] = {
    "forest": {
        "gpuxspace": our_forest,
        "scikit-learn": sklearn_forest,
        "scikit-learn-intelex": intelex_forest,
        "LightGBM": lightgbm_forest,
        "xgboost": xgboost_forest,
        "YDF": ydf_forest,
    },
    "treeshap": {"gpuxspace": our_treeshap, "pred_contribs": pred_contribs},
    "treeshap-boosted": {"gpuxspace": our_treeshap, "pred_contribs": pred_contribs},
    "explain": {"gpuxspace": our_explain, "pred_contribs": pred_contribs},
    "ward": {
        "gpuxspace": lambda given: gx.ward(given.values, device=given.device),
        "fastcluster": fastcluster_matrix,
        "fastcluster vector": fastcluster_vector,
    },
    "tsne": {"gpuxspace": lambda given: gx.tsne(given.values, device=given.device), "openTSNE": open_tsne},
    "isomap": {"gpuxspace": lambda given: gx.isomap(given.values, device=given.device), "scikit-learn": sklearn_isomap},
    "pca": {"gpuxspace": lambda given: gx.pca(given.values, device=given.device), "scikit-learn": sklearn_pca},
    "silhouette": {"gpuxspace": our_silhouette, "scikit-learn": sklearn_silhouette},
    "recipe": {
        "gpuxspace": our_recipe,
        "scikit-learn + shap": sklearn_and_shap,
        "library engine": lambda given: our_recipe(given, "library"),
    },
    "default": {"gpuxspace": our_default},
}
GPU_PEERS = ("xgboost", "pred_contribs", "library engine")
