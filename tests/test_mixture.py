"""k-means, smoothing and the Gaussian mixture, against scikit-learn and SciPy."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

from gpuxspace.cluster.kmeans import k_means
from gpuxspace.cluster.mixture import fit_mixture, gaussians
from gpuxspace.cluster.smoothing import smoothed
from gpuxspace.device.devices import Device
from gpuxspace.parameters import DEFAULTS

CPU, TUNING = Device(2), DEFAULTS.clustering


@pytest.mark.parametrize("seed", range(8))
def test_k_means_ends_at_a_fixed_point_as_tight_as_scikit_learns(seed):
    k = 2 + seed % 4
    points, _ = make_blobs(300, 2 + 3 * seed, centers=k, cluster_std=3, random_state=seed)
    labels, converged = k_means(CPU, points, k, seed, TUNING)
    centres = np.stack([points[labels == cluster].mean(axis=0) for cluster in range(k)])
    squared = ((points[:, None] - centres) ** 2).sum(axis=2)
    assert converged
    np.testing.assert_array_equal(squared.argmin(axis=1), labels)
    assert squared.min(axis=1).sum() < 1.01 * KMeans(k, n_init=10, random_state=0).fit(points).inertia_
    np.testing.assert_array_equal(k_means(Device(1), points, k, seed, TUNING)[0], labels)


def test_k_means_of_equal_points_leaves_clusters_empty():
    labels, converged = k_means(CPU, np.ones((20, 3)), 4, 0, TUNING)
    assert (set(labels), converged) == ({0}, True)


@pytest.mark.parametrize("seed", range(5))
def test_responsibilities_follow_the_shrunken_gaussians(seed):
    rng = np.random.default_rng(seed)
    n, dimensions, k = 90, 2 + seed, 3
    points = rng.standard_normal((n, dimensions))
    shares = rng.dirichlet(np.full(k, 0.3), n).T
    scatters = [np.cov(points.T, aweights=own, bias=True) * own.sum() for own in shares]
    pooled = sum(scatters) / n
    ridge = TUNING.ridge * pooled.diagonal().mean() * np.eye(dimensions)
    densities = []
    for own, scatter in zip(shares, scatters, strict=True):
        covariance = (scatter + dimensions * pooled) / (own.sum() + dimensions) + ridge
        densities.append(own.sum() * multivariate_normal(np.average(points, 0, own), covariance).pdf(points))
    found = gaussians(points, shares, TUNING.ridge).responsibilities(points)
    np.testing.assert_allclose(found, densities / np.sum(densities, axis=0), atol=1e-7)


def test_the_mixture_mends_wrong_borders():
    points, truth = make_blobs(300, 4, centers=3, random_state=1)
    start = np.where(np.arange(300) % 5, truth, 0)
    assert adjusted_rand_score(truth, fit_mixture(points, start, 3, TUNING).classify(CPU, points)[0]) == 1


def test_smoothing_is_a_random_walk_on_the_neighbour_graph():
    points = np.random.default_rng(0).standard_normal((160, 6))
    edges = kneighbors_graph(points, TUNING.neighbours).toarray() + np.eye(160)
    edges += edges.T
    walked = np.linalg.matrix_power(edges / edges.sum(axis=1, keepdims=True), TUNING.smoothing_steps) @ points
    np.testing.assert_allclose(smoothed(CPU, points, TUNING), walked / np.linalg.norm(walked, axis=1, keepdims=True))
