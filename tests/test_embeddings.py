import numpy as np
import pytest
from scipy.spatial import procrustes
from sklearn import datasets, decomposition, manifold, metrics
from sklearn.neighbors import NearestNeighbors

import gpuxspace as gx
from gpuxspace.cluster import indices
from gpuxspace.device.devices import Device
from gpuxspace.embed import isomap, repulsion
from gpuxspace.linalg.neighbours import nearest_neighbours
from gpuxspace.linalg.space import Space
from tests.cohorts import planted

CPU = Device(2)


def assert_close(found, expected, tolerance=1e-4):
    np.testing.assert_allclose(found, expected, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("shape", [(3, 2), (40, 3), (500, 300), (60, 2000), (1200, 1500)])
def test_pca_equals_scikit_learn(shape):
    points = np.random.default_rng(0).standard_normal(shape) * np.linspace(2, 1, shape[1]) ** 8 + 1e4
    assert_close(gx.pca(points), decomposition.PCA(2, svd_solver="full").fit_transform(points), 1e-3)


def test_pca_beyond_the_rank_is_zero():
    line = np.outer(np.arange(300.0), np.ones(400))
    assert_close(np.abs(gx.pca(line)), np.column_stack([20 * np.abs(np.arange(300) - 149.5), np.zeros(300)]), 1e-3)
    assert not gx.pca(np.ones((300, 400))).any()
    assert gx.pca(line[:, :1]).shape == (300, 2)


@pytest.mark.parametrize("dimensions", [2, 30, 200])
def test_neighbours_equal_scikit_learns(dimensions):
    points = np.random.default_rng(0).standard_normal((333, dimensions))
    space = Space(CPU, points)
    found, (distances, expected) = (
        nearest_neighbours(space, 20),
        NearestNeighbors(n_neighbors=20).fit(points).kneighbors(),
    )
    assert (found.indices == expected).mean() > 0.999
    np.testing.assert_allclose(np.sqrt(found.squared) / space.scale, distances, rtol=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "points",
    [
        datasets.make_swiss_roll(600, random_state=0)[0],
        planted(300, 200)[0],
        datasets.make_blobs(300, 4, centers=5, cluster_std=0.3, random_state=0)[0],
    ],
    ids=["roll", "wide", "disconnected"],
)
def test_isomap_equals_scikit_learn(points):
    assert_close(gx.isomap(points), manifold.Isomap().fit_transform(points))


def test_landmarks_and_many_parts_keep_the_shape(monkeypatch):
    roll = datasets.make_swiss_roll(3000, random_state=0)[0]
    exact = gx.isomap(roll)
    monkeypatch.setattr(isomap, "MAX_EXACT", 1000)
    monkeypatch.setattr(isomap, "_LANDMARK_VALUES", 0)
    assert procrustes(exact, gx.isomap(roll))[2] < 0.01
    monkeypatch.setattr(isomap, "_MAX_BRIDGED_PAIRWISE", 2)
    beads = (np.arange(400) // 10 + 0.01 * np.random.default_rng(0).random(400))[:, None]
    assert abs(np.corrcoef(gx.isomap(beads)[:, 0], beads[:, 0])[0, 1]) > 0.999


@pytest.mark.parametrize("embed", [gx.pca, gx.isomap, gx.tsne])
@pytest.mark.parametrize(
    "points",
    [np.eye(2), np.eye(4), np.zeros((30, 3)), np.eye(3).repeat(20, axis=0)],
    ids=["2", "4", "equal", "repeats"],
)
def test_small_and_degenerate_sets_keep_every_point(embed, points):
    plane = embed(points)
    assert plane.shape == (len(points), 2)
    assert np.isfinite(plane).all()


@pytest.mark.parametrize("exact_up_to", [10_000, 0], ids=["exact", "grid"])
def test_tsne_is_as_trustworthy_as_scikit_learns(exact_up_to, monkeypatch):
    monkeypatch.setitem(repulsion.MAX_EXACT, "cpu", exact_up_to)
    points = datasets.load_digits().data[:700]
    theirs = manifold.trustworthiness(points, manifold.TSNE(random_state=0).fit_transform(points))
    assert manifold.trustworthiness(points, gx.tsne(points)) > theirs - 0.005


def test_tsne_is_seeded_and_ignores_threads():
    points = planted(700, 150)[0]
    np.testing.assert_array_equal(gx.tsne(points, threads=1), gx.tsne(points, threads=3))
    assert not np.array_equal(gx.tsne(points[:50]), gx.tsne(points[:50], seed=1))


@pytest.mark.parametrize("spread", [0.01, 3, 25])
def test_repulsion_equals_the_sum_over_pairs(spread):
    position = (spread * np.random.default_rng(0).standard_normal((2, 1500))).astype(np.float32)
    gaps = position[:, :, None].astype(float) - position[:, None]
    w = 1 / (1 + (gaps**2).sum(axis=0))
    for repel, tolerance in ((repulsion.repulsion_for(CPU, 1500), 1e-4), (repulsion.GridRepulsion(CPU), 0.05)):
        push, totals = repel(position)
        expected = (w**2 * gaps).sum(axis=2)
        assert np.linalg.norm(push - expected) < tolerance * np.linalg.norm(expected)
        assert totals.sum() == pytest.approx(w.sum() - 1500, rel=tolerance)


@pytest.mark.parametrize("dimensions", [2, 20, 300])
def test_indices_equal_scikit_learns(dimensions, monkeypatch):
    points, labels = datasets.make_blobs(1500, dimensions, centers=4, cluster_std=4, random_state=0)
    labels[0] = 4
    space, expected = Space(CPU, points + 1e4), metrics.silhouette_score(points, labels)
    scores = metrics.davies_bouldin_score(points, labels), metrics.calinski_harabasz_score(points, labels)
    assert indices.centroid_indices(space, labels) == pytest.approx(scores, rel=1e-5)
    assert indices.silhouette(space, labels) == pytest.approx(expected, abs=1e-6)
    monkeypatch.setattr(indices, "MAX_EXACT_SILHOUETTE", 100)
    monkeypatch.setattr(indices, "_SILHOUETTE_SAMPLE", 1000)
    assert indices.silhouette(space, labels) == pytest.approx(expected, abs=0.02)
