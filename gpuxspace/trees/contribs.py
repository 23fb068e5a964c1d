"""An Ensemble as an xgboost booster, and TreeSHAP through xgboost's `pred_contribs`."""

import json
from functools import cache
from typing import Any

import numpy as np

from gpuxspace.device.devices import Device, slices
from gpuxspace.device.team import Array
from gpuxspace.errors import InputError
from gpuxspace.trees.ensemble import LARGEST, LEAF, Ensemble, Nodes
from gpuxspace.trees.explanations import Explanations
from gpuxspace.trees.treeshap import tree_shap

_NO_PARENT = 2**31 - 1
_VALUES_AT_ONCE = 1 << 25  # `pred_contribs` returns a dense block on the host.
_ROUNDING = 1e-4  # as a share of the output; a sound sum in float32 misses by about 1e-7


def to_booster(ensemble: Ensemble) -> Any:
    """A booster whose prediction is the ensemble's output."""
    import xgboost

    features = str(ensemble.n_features)
    forest = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(ensemble.n_trees)},
        "iteration_indptr": list(range(ensemble.n_trees + 1)),
        "tree_info": [0] * ensemble.n_trees,
        "trees": [_tree_document(ensemble.tree(index), index, features) for index in range(ensemble.n_trees)],
    }
    learner = {
        "attributes": {},
        "feature_names": [],
        "feature_types": [],
        "gradient_booster": {"name": "gbtree", "model": forest},
        "learner_model_param": {
            "base_score": f"[{ensemble.intercept:.9E}]",
            "boost_from_average": "0",
            "num_class": "0",
            "num_feature": features,
            "num_target": "1",
        },
        "objective": {"name": "reg:squarederror", "reg_loss_param": {"scale_pos_weight": "1"}},
    }
    return xgboost.Booster(model_file=bytearray(json.dumps({"learner": learner, "version": [3, 2, 0]}), "ascii"))


def _tree_document(tree: Nodes, index: int, features: str) -> dict[str, Any]:
    size, is_leaf = len(tree.left), tree.left == LEAF
    splits = np.flatnonzero(~is_leaf)
    parents = np.full(size, _NO_PARENT)
    parents[tree.left[splits]] = parents[tree.left[splits] + 1] = splits
    below: np.ndarray = np.nextafter(tree.threshold, np.float32(LARGEST))  # xgboost splits on <
    return {
        "id": index,
        "tree_param": {"num_deleted": "0", "num_feature": features, "num_nodes": str(size), "size_leaf_vector": "1"},
        "left_children": tree.left.tolist(),
        "right_children": np.where(is_leaf, LEAF, tree.left + 1).tolist(),
        "parents": parents.tolist(),
        "split_indices": tree.feature.tolist(),
        "split_conditions": np.where(is_leaf, tree.value, below).tolist(),
        "split_type": [0] * size,
        "default_left": tree.missing_left.astype(int).tolist(),
        "sum_hessian": tree.cover.tolist(),
        "base_weights": tree.value.tolist(),
        "loss_changes": [0.0] * size,
        **{name: [] for name in ("categories", "categories_nodes", "categories_segments", "categories_sizes")},
    }


def xgboost_device(device: Device) -> dict[str, Any]:
    """xgboost's parameters for a device, which is made ready for it."""
    require_xgboost(device)
    device.make_room()
    return {"device": device.ordinal, "nthread": device.threads}


def require_xgboost(device: Device) -> None:
    """Called before any training too. Without a GPU that it can use, xgboost would only warn, and take the CPU."""
    if device.name == "cuda" and (fault := _gpu_fault(device.ordinal)):
        raise InputError(f"xgboost cannot use the GPU: {fault}. The native engine's forest does not need it")


@cache
def _gpu_fault(ordinal: str) -> str | None:
    try:
        import xgboost
    except ImportError:
        return "it is not installed"
    if not xgboost.build_info()["USE_CUDA"]:
        return "it was built without CUDA; install the xgboost package, not xgboost-cpu"
    try:
        with xgboost.config_context(verbosity=0):
            trial = xgboost.train({"device": ordinal}, xgboost.DMatrix(np.eye(2), np.arange(2)), 1)
    except xgboost.core.XGBoostError as error:
        return str(error).splitlines()[0]
    used = json.loads(trial.save_config())["learner"]["generic_param"]["device"]
    return None if used == ordinal else "its CUDA runtime finds none"


def gpu_depth_fault(ensemble: Ensemble, version: str) -> str | None:
    """Why this release of xgboost cannot explain these trees on a GPU, or None if it can."""
    release, depth = tuple(map(int, version.split(".")[:2])), ensemble.depth()
    if release < (3, 3):  # It counts a feature once on a path.
        limit, fits = "31 features on a path", min(depth, len(ensemble.used_features())) <= 31
    else:
        deepest = 63 if release == (3, 3) else 127
        limit, fits = f"depth {deepest}", depth <= deepest
    return None if fits else f"on a GPU, xgboost {version} stops at {limit}, and the trees reach depth {depth}"


def library_shap(device: Device, ensemble: Ensemble, values: Array, rows: np.ndarray) -> tuple[Explanations, str]:
    """xgboost's TreeSHAP. Where that fails, the native kernel gives the values, with the reason."""
    import xgboost

    if not (fault := device.name == "cuda" and gpu_depth_fault(ensemble, xgboost.__version__)):
        try:
            return pred_contribs(device, ensemble, values, rows), ""
        except (xgboost.core.XGBoostError, FloatingPointError) as error:
            fault = f"xgboost failed: {str(error).splitlines()[0]}"
    return tree_shap(device, ensemble, values, rows), fault


def pred_contribs(device: Device, ensemble: Ensemble, values: Array, rows: np.ndarray) -> Explanations:
    """The same result as `tree_shap`, from xgboost."""
    import xgboost

    columns = ensemble.used_features()
    given = columns if len(columns) else np.array([0])  # xgboost refuses a model without features.
    booster = to_booster(ensemble.restricted_to(given))
    booster.set_param(xgboost_device(device))
    out = device.xp.empty((len(rows), len(columns)), np.float32)
    for block in slices(len(rows), max(1, _VALUES_AT_ONCE // len(given))):
        inputs = values[device.put(rows[block])[:, None], device.put(given)]
        matrix = xgboost.DMatrix(inputs, nthread=device.threads)
        contributions = booster.predict(matrix, pred_contribs=True)
        _require_adding_up(contributions, booster.predict(matrix, output_margin=True))
        out[block] = device.put(contributions[:, : len(columns)])
    return Explanations(out, columns, float(contributions[0, -1]))


def _require_adding_up(contributions: np.ndarray, output: np.ndarray) -> None:
    """In xgboost 3.2, rounding errors grow with a path's length, and on the deepest trees they swamp the values."""
    error = np.abs(contributions.sum(axis=1, dtype=np.float64) - output).max()
    if not error <= _ROUNDING * max(1, np.abs(output).max()):
        raise FloatingPointError(f"its explanations miss the model's output by {error:.1g}")
