"""Each takes a NumPy or CuPy array, a DataFrame, a sparse matrix or an AnnData, and returns CuPy only for CuPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from gpuxspace.choices import DeviceName, EngineName
from gpuxspace.cluster.linkage import linkage
from gpuxspace.cohort.arrays import as_matrix, as_pandas, feature_names_of
from gpuxspace.cohort.model import as_names, kept_apart
from gpuxspace.cohort.rows import finite_values
from gpuxspace.device.devices import Device, like, select, to_host
from gpuxspace.device.team import Array
from gpuxspace.embed import isomap as _isomap
from gpuxspace.embed import tsne as _tsne
from gpuxspace.engines.runner import ENGINES
from gpuxspace.errors import InputError, listing, require_choice, whole_number
from gpuxspace.linalg import pca as _pca
from gpuxspace.linalg.neighbours import nearest_neighbours
from gpuxspace.linalg.space import Space
from gpuxspace.trees.explanations import Explanations
from gpuxspace.trees.importing import bin_numbers, compares_in_float64, is_xgboost, to_ensemble


def explain(
    model: Any, X: Any, *, engine: EngineName = "native", device: DeviceName = "auto", threads: int | None = None
) -> Explanations:
    """TreeSHAP values of a fitted binary forest or booster, from scikit-learn, xgboost or cuML.

    They explain the second class: a forest's probability, or a booster's margin.

    Args:
        model: The fitted model.
        X: Samples × features. Named features may be in any order.
        engine: "library" takes xgboost's TreeSHAP.
        device: "auto" takes a working GPU.
        threads: All cores by default.

    Returns:
        The `values` for each sample and used feature, with those features' `columns` and the `base_value`.

    Example:
        >>> from sklearn.ensemble import RandomForestClassifier
        >>> forest = RandomForestClassifier(10).fit(X, is_case)
        >>> explained = gx.explain(forest, X)
        >>> predicted = explained.base_value + explained.values.sum(axis=1)
        >>> np.allclose(predicted, forest.predict_proba(X)[:, 1], atol=1e-5)
        True
    """
    require_choice("engine", engine, EngineName)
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
    arguments = ensemble, finite_values(place, on_device), np.arange(len(values))
    shap = ENGINES[engine](place).explain(*arguments).value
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


def ward(points: Any, *, device: DeviceName = "auto", threads: int | None = None) -> Array:
    """Exact Ward linkage.

    Args:
        points: A row for each point.
        device: "auto" takes a working GPU.
        threads: All cores by default.

    Returns:
        SciPy's linkage matrix.

    Example:
        >>> gx.ward(np.array([[0.0], [1.0], [9.0]]))[0].tolist()
        [0.0, 1.0, 1.0, 2.0]
    """
    return _on_device(points, device, threads, linkage)


def pca(points: Any, n_components: int = 2, *, device: DeviceName = "auto", threads: int | None = None) -> Array:
    """Principal component scores, with scikit-learn's signs.

    Args:
        points: A row for each point.
        n_components: How many coordinates to give.
        device: "auto" takes a working GPU.
        threads: All cores by default.

    Returns:
        Points × components.

    Example:
        >>> gx.pca(X, 3).shape
        (200, 3)
    """
    count = whole_number("n_components", n_components, 1)
    return _on_device(points, device, threads, lambda place, values: _pca.pca(Space(place, values), count).scores)


def isomap(
    points: Any,
    n_components: int = 2,
    *,
    n_neighbors: int = _isomap.NEIGHBOURS,
    device: DeviceName = "auto",
    threads: int | None = None,
) -> Array:
    """Isomap coordinates. A disconnected neighbour graph is bridged, so every point is kept.

    Args:
        points: A row for each point.
        n_components: How many coordinates to give.
        n_neighbors: How many neighbours each point is linked to.
        device: "auto" takes a working GPU.
        threads: All cores by default.

    Returns:
        Points × components.

    Example:
        >>> gx.isomap(X).shape
        (200, 2)
    """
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
    device: DeviceName = "auto",
    threads: int | None = None,
) -> Array:
    """Two t-SNE coordinates. The perplexity shrinks to fit a small set of points.

    Args:
        points: A row for each point.
        perplexity: About how many neighbours each point keeps near.
        seed: It jitters the start, which is the first two principal components.
        device: "auto" takes a working GPU.
        threads: All cores by default.

    Returns:
        Points × 2.

    Example:
        >>> gx.tsne(X).shape
        (200, 2)
    """
    seed = whole_number("seed", seed, 0)
    if not perplexity >= 1:
        raise InputError(f"perplexity must be at least 1, not {perplexity!r}")

    def embed(place: Device, values: Array) -> Array:
        space = Space(place, values)
        neighbours = nearest_neighbours(space, _tsne.neighbours_needed(perplexity))
        return _tsne.tsne(space, neighbours, _pca.pca(space).scores, seed, perplexity)

    return _on_device(points, device, threads, embed)


def _on_device(points: Any, device: DeviceName, threads: int | None, stage: Callable[[Device, Array], Array]) -> Array:
    given, place = as_matrix(points, keep_float64=True), select(device, threads)
    if len(given) < 2:
        raise InputError("at least two points are needed")
    return like(given, stage(place, place.put(given)), place)
