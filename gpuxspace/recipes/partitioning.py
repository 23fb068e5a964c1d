"""From the default recipe's coordinates to k clusters: in one fit, or as the consensus of many."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from gpuxspace.cluster.hierarchy import by_size, cut
from gpuxspace.cluster.islands import MAINLAND, find_islands, islands_among
from gpuxspace.cluster.kmeans import k_means
from gpuxspace.cluster.linkage import linkage
from gpuxspace.cluster.mixture import Mixture, fit_mixture
from gpuxspace.cluster.prototypes import Prototypes, nearest_of
from gpuxspace.cluster.smoothing import smoothed
from gpuxspace.device.devices import Device
from gpuxspace.engines.runner import Runner
from gpuxspace.linalg.space import squared_norms
from gpuxspace.options import Settings
from gpuxspace.parameters import ClusteringParameters, Parameters
from gpuxspace.recipes.fitted import FittedRecipe, Partition
from gpuxspace.recipes.views import columns_of

_RECLUSTER_STREAM = 3  # of random numbers


def partition_cases(
    runner: Runner, fit: FittedRecipe, fitted_cases: np.ndarray, settings: Settings
) -> dict[int, Partition]:
    """Cluster the coordinates of the cases that the views saw, or of some of them, and label every case."""
    assert fit.linear is not None
    host, tuning = runner.device.host, settings.parameters.clustering
    chosen = clustered_cases(len(fitted_cases), settings)
    if len(chosen) < len(fitted_cases):
        runner.clock.approximate("clustering", f"fitted on {len(chosen):,} cases, then applied to every case")
    points = fit.coordinates[fitted_cases[chosen]].astype(np.float64)
    contracted = _contracted(host, points, list(fit.blocks.values()), settings.parameters)
    islands = find_islands(host, fit.linear[chosen], settings.ks, tuning)

    partitions, emptied = {}, []
    for k in settings.ks:
        start, k_means_converged = _around_islands(host, contracted, islands[k], k, settings.seed, tuning)
        mixture = fit_mixture(points, start, k, tuning)
        partition = _called_by(host, mixture, fit.measured)
        if partition is None:
            partition = _by_ward(host, fit.coordinates, k)
            emptied.append(str(k))
        partitions[k] = partition._replace(not_converged=() if k_means_converged else ("k-means",))
    if emptied:
        how = f"replaced by Ward's linkage at k = {', '.join(emptied)}, where it left a cluster empty"
        runner.clock.approximate("mixture", how)
    return partitions


def _contracted(host: Device, points: np.ndarray, assays: Sequence[slice], tuning: Parameters) -> np.ndarray:
    if len(assays) > 1:
        within = replace(tuning.clustering, smoothing_steps=tuning.fusion.smoothing_steps)
        parts = [points[:, block] for block in assays]
        points = np.hstack([smoothed(host, own.copy(), within) * np.sqrt(squared_norms(own).mean()) for own in parts])
    return smoothed(host, points, tuning.clustering)


def clustered_cases(n_cases: int, settings: Settings) -> np.ndarray:
    size = min(n_cases, max(settings.parameters.size.max_clustered_cases, 2 * max(settings.ks)))
    return np.sort(np.random.default_rng(settings.seed).choice(n_cases, size, replace=False))


def _around_islands(
    host: Device, points: np.ndarray, islands: np.ndarray, k: int, seed: int, tuning: ClusteringParameters
) -> tuple[np.ndarray, bool]:
    """Each island is a cluster, and k-means shares the other clusters among the rest."""
    on_mainland, n_islands = islands == MAINLAND, islands.max() + 1
    clusters, converged = k_means(host, points[on_mainland], k - n_islands, seed, tuning)
    labels = islands.copy()
    labels[on_mainland] = n_islands + clusters
    return labels, converged


def _called_by(host: Device, mixture: Mixture, every: np.ndarray) -> Partition | None:
    """None if a cluster is left empty."""
    labels, confidence = mixture.classify(host, every)
    present, first_case = np.unique(labels, return_index=True)
    if len(present) < len(mixture.means):
        return None
    labels = by_size(labels)
    return Partition(labels, confidence, mixture.renumbered(labels[first_case]))


def _by_ward(host: Device, coordinates: np.ndarray, k: int) -> Partition:
    """It delivers k clusters however few distinct cases there are."""
    labels = cut(linkage(host, coordinates), k)
    prototypes = Prototypes(coordinates, labels)
    return Partition(labels, prototypes.confidence(coordinates, labels), prototypes)


def partition_like(
    host: Device,
    fit: FittedRecipe,
    cases: np.ndarray,
    labels: np.ndarray,
    k: int,
    tuning: ClusteringParameters,
    *,
    refine: bool,
) -> Partition | None:
    """The partition of every case by a mixture that is fitted to these labels of some of them.

    Its first step takes the labels as they are. To `refine` is to let further steps move the borders.
    """
    if len(np.unique(labels)) < k:
        return None
    steps = tuning.mixture_steps if refine else 1
    mixture = fit_mixture(fit.coordinates[cases].astype(np.float64), labels, k, replace(tuning, mixture_steps=steps))
    return _called_by(host, mixture, fit.measured)


def reclusterer(
    host: Device, fit: FittedRecipe, fitted_cases: np.ndarray, cases: np.ndarray, settings: Settings
) -> Callable[[int], np.ndarray]:
    """A cheap stand-in for a refit: cluster most of `cases` again, with the views or the assays weighted at random.

    The function takes a number, and returns (ks, cases) labels. Islands stay as the fit found them.
    """
    assert fit.linear is not None
    resampling = settings.parameters.stability
    tuning = replace(settings.parameters.clustering, k_means_starts=resampling.k_means_starts)
    assays = list(fit.blocks.values())
    leading = next(assay.encoder for assay in fit.assays if assay.encoder.width)
    views = assays if len(assays) > 1 else list(columns_of(leading.views).values())
    coordinates = fit.coordinates[cases].astype(np.float64)
    among_fitted = np.searchsorted(fitted_cases, cases)
    islands = {
        k: islands_among(fit.linear, partition.labels[fitted_cases], tuning)[among_fitted]
        for k, partition in fit.partitions.items()
    }
    on_an_island = np.flatnonzero(np.any([each != MAINLAND for each in islands.values()], axis=0))
    most = len(cases) - len(cases) // resampling.folds
    size = min(most, max(resampling.reclustered_cases, tuning.cases_per_subtype * settings.ks[-1]))

    def recluster(number: int) -> np.ndarray:
        rng = np.random.default_rng([settings.seed, _RECLUSTER_STREAM, number])
        points = coordinates.copy()
        for view, weight in zip(views, rng.dirichlet([resampling.view_concentration] * len(views)), strict=True):
            points[:, view] *= np.sqrt(weight)
        kept = np.union1d(rng.permutation(len(points))[:size], on_an_island)
        contracted, seed = _contracted(host, points[kept], assays, settings.parameters), int(rng.integers(2**31))
        labelings = np.empty((len(settings.ks), len(points)), np.int64)
        for labels, k in zip(labelings, settings.ks, strict=True):
            clusters, _ = _around_islands(host, contracted, islands[k][kept], k, seed, tuning)
            members = clusters == np.unique(clusters)[:, None]
            centres = members @ points[kept] / members.sum(axis=1, keepdims=True)
            labels[:] = np.unique(clusters)[nearest_of(host, centres, points)]
            labels[kept] = clusters
        return labelings

    return recluster
