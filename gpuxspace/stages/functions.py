"""Each takes a NumPy or CuPy array, a DataFrame, a sparse matrix or an AnnData, and returns CuPy only for CuPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from gpuxspace.cohort.arrays import as_matrix, as_pandas, feature_names_of
from gpuxspace.cohort.model import as_names, kept_apart
from gpuxspace.cohort.rows import finite_values
from gpuxspace.device.devices import Device, like, select, to_host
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
from gpuxspace.trees.importing import bin_numbers, compares_in_float64, is_xgboost, to_ensemble


def explain(
    model: Any, X: Any, *, engine: str = "native", device: str = "auto", threads: int | None = None
) -> Explanations:
    """TreeSHAP values of a fitted binary forest or booster, from scikit-learn, xgboost or cuML.

    They explain the second class: a forest's probability, or a booster's margin.
    """
    require_choice("engine", engine, ENGINES)
    ensemble, place = to_ensemble(model), select(device, threads)
    X = as_pandas(X)
    order, names = _training_order(model, X), feature_names_of(X)
    if order is not None and names is not None and isinstance(X, pd.DataFrame):  # Its other columns may be text.
        X, names, order = X.iloc[:, order], names[order], None
    # To xgboost, a sparse matrix's gaps are missing values.
    values = as_matrix(X, keep_float64=compares_in_float64(model), absent=np.nan if is_xgboost(model) else 0)
    if order is not None and names is not None:
        values, names = values.take(order.tolist(), axis=1), names[order]
    if values.shape[1] != ensemble.n_features:
        raise InputError(f"the model takes {ensemble.n_features:,} features, but X has {values.shape[1]:,}")
    on_device = place.put(bin_numbers(model, to_host(values)) if compares_in_float64(model) else values)
    if is_xgboost(model) and not pd.isna(marker := getattr(model, "missing", None)):
        on_device = place.xp.where(on_device == np.float32(marker), np.float32(np.nan), on_device)
    shap = ENGINES[engine].shap_on(place, ensemble, finite_values(place, on_device), np.arange(len(values)))
    names = np.array([f"x{column}" for column in range(values.shape[1])], object) if names is None else names
    return Explanations(like(values, shap.values, place), shap.columns, shap.base_value, values, names)


def _training_order(model: Any, X: Any) -> np.ndarray | None:
    """Where the model's features are in X; None if they are all of it and in order, or either has no names."""
    trained, given = getattr(model, "feature_names_in_", getattr(model, "feature_names", None)), feature_names_of(X)
    if trained is None or given is None:
        return None
    order = pd.Index(given).get_indexer(pd.Index(kept_apart(as_names(trained))))
    if (order < 0).any():
        raise InputError(f"X lacks features that the model was trained on: {listing(np.asarray(trained)[order < 0])}")
    return None if np.array_equal(order, np.arange(len(given))) else order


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
