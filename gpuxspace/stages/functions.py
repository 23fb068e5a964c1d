"""Each takes a NumPy or CuPy array, a DataFrame, a sparse matrix or an AnnData, and returns CuPy only for CuPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from gpuxspace.cohort.arrays import as_matrix, feature_names_of
from gpuxspace.cohort.rows import finite_values
from gpuxspace.device.devices import Device, like, select
from gpuxspace.device.team import Array
from gpuxspace.engines.library import ENGINES
from gpuxspace.errors import InputError, listing, require_choice
from gpuxspace.geometry import isomap as _isomap
from gpuxspace.geometry import pca as _pca
from gpuxspace.geometry import tsne as _tsne
from gpuxspace.geometry.linkage import linkage
from gpuxspace.geometry.neighbours import nearest_neighbours
from gpuxspace.geometry.space import Space
from gpuxspace.subtypes.settings import whole_number
from gpuxspace.trees.explanations import Explanations
from gpuxspace.trees.importing import is_xgboost, to_ensemble


def explain(
    model: Any, X: Any, *, engine: str = "native", device: str = "auto", threads: int | None = None
) -> Explanations:
    """TreeSHAP values of a fitted binary forest or booster, from scikit-learn, xgboost or cuML.

    They explain the second class: a forest's probability, or a booster's margin.
    """
    require_choice("engine", engine, ENGINES)
    ensemble, place = to_ensemble(model), select(device, threads)
    X = _in_training_order(model, X)
    # To xgboost, a sparse matrix's gaps are missing values.
    values = as_matrix(X, absent=np.nan if is_xgboost(model) else 0)
    if values.shape[1] != ensemble.n_features:
        raise InputError(f"the model takes {ensemble.n_features:,} features, but X has {values.shape[1]:,}")
    on_device = place.put(values)
    if is_xgboost(model) and not pd.isna(marker := getattr(model, "missing", None)):
        on_device = place.xp.where(on_device == np.float32(marker), np.float32(np.nan), on_device)
    shap = ENGINES[engine].shap_on(place, ensemble, finite_values(place, on_device), np.arange(len(values)))
    names = feature_names_of(X)
    names = np.array([f"x{column}" for column in range(values.shape[1])], object) if names is None else names
    return Explanations(like(values, shap.values, place), shap.columns, shap.base_value, values, names)


def _in_training_order(model: Any, X: Any) -> Any:
    trained = getattr(model, "feature_names_in_", getattr(model, "feature_names", None))
    if trained is None or not isinstance(X, pd.DataFrame):
        return X
    given = X.columns.astype(str)
    if lacking := [name for name in trained if name not in given]:
        raise InputError(f"X lacks features that the model was trained on: {listing(lacking)}")
    return X if list(given) == list(trained) else X.iloc[:, given.get_indexer(trained)]


def ward(points: Any, *, device: str = "auto", threads: int | None = None) -> Array:
    """Exact Ward linkage, as SciPy's linkage matrix."""
    return _on_device(points, device, threads, linkage)


def pca(points: Any, n_components: int = 2, *, device: str = "auto", threads: int | None = None) -> Array:
    """Principal component scores, with scikit-learn's signs."""
    count = whole_number("n_components", n_components, 1)
    return _on_device(points, device, threads, lambda place, values: _pca.pca(Space(place, values), count).scores)


def isomap(
    points: Any,
    n_components: int = 2,
    *,
    n_neighbors: int = _isomap.NEIGHBOURS,
    device: str = "auto",
    threads: int | None = None,
) -> Array:
    """Isomap coordinates. A disconnected neighbour graph is bridged, so every point is kept."""
    count, linked = whole_number("n_components", n_components, 1), whole_number("n_neighbors", n_neighbors, 1)

    def embed(place: Device, values: Array) -> Array:
        space = Space(place, values)
        return _isomap.isomap(space, nearest_neighbours(space, linked + _isomap.SPARE_NEIGHBOURS), count, linked)

    return _on_device(points, device, threads, embed)


def tsne(
    points: Any,
    *,
    perplexity: float = _tsne.PERPLEXITY,
    seed: int = 0,
    device: str = "auto",
    threads: int | None = None,
) -> Array:
    """Two t-SNE coordinates. The perplexity shrinks to fit a small set of points."""
    seed = whole_number("seed", seed, 0)
    if not perplexity >= 1:
        raise InputError(f"perplexity must be at least 1, not {perplexity!r}")

    def embed(place: Device, values: Array) -> Array:
        space = Space(place, values)
        neighbours = nearest_neighbours(space, _tsne.neighbours_needed(perplexity))
        return _tsne.tsne(space, neighbours, _pca.pca(space).scores, seed, perplexity)

    return _on_device(points, device, threads, embed)


def _on_device(points: Any, device: str, threads: int | None, stage: Callable[[Device, Array], Array]) -> Array:
    given, place = as_matrix(points, keep_float64=True), select(device, threads)
    if len(given) < 2:
        raise InputError("at least two points are needed")
    return like(given, stage(place, place.put(given)), place)
