import numpy as np
import pytest
from scipy.cluster import hierarchy as scipy
from sklearn.metrics import adjusted_rand_score

import gpuxspace as gx
from gpuxspace.cluster.hierarchy import cut
from gpuxspace.cluster.linkage import linkage
from gpuxspace.device.devices import Device

CPU = Device(2)
SHAPES = {
    "plain": lambda points, rng: points,
    "offset": lambda points, rng: points + 1e6,
    "float32 offset": lambda points, rng: (points + 300).astype(np.float32),
    "tight far clusters": lambda points, rng: points + 1e4 * rng.integers(3, size=(len(points), 1)),
    "huge": lambda points, rng: (points * 1e30).astype(np.float32),
    "tiny": lambda points, rng: points * 1e-25,
    "exponential": lambda points, rng: points * 1.2 ** np.arange(len(points))[:, None].clip(0, 100),
}


@pytest.fixture(autouse=True, params=[500, 10], ids=["few points", "many points"])
def both_methods(request, monkeypatch):
    monkeypatch.setattr("gpuxspace.cluster.linkage.FEW_POINTS", request.param)


@pytest.mark.parametrize("dimensions", [1, 5, 300])
@pytest.mark.parametrize("shape", SHAPES)
def test_ward_equals_scipy(shape, dimensions):
    rng = np.random.default_rng(dimensions)
    points = SHAPES[shape](rng.standard_normal((60 if dimensions == 1 else 400, dimensions)), rng)
    ours, theirs = gx.ward(points), scipy.linkage(points.astype(float), "ward")
    np.testing.assert_allclose(ours[:, 2], theirs[:, 2], rtol=1e-6)
    np.testing.assert_allclose(scipy.cophenet(ours), scipy.cophenet(theirs), rtol=1e-6)
    if "32" not in shape:  # On float32's grid, equal heights can be listed in either order.
        np.testing.assert_array_equal(ours[:, [0, 1, 3]], theirs[:, [0, 1, 3]])


@pytest.mark.parametrize("dimensions", [2, 200])
@pytest.mark.parametrize("distinct", [1, 3, 100])
def test_ward_equals_scipy_with_duplicate_rows(distinct, dimensions):
    rng = np.random.default_rng(0)
    points = 1e3 + rng.standard_normal((distinct, dimensions))[rng.integers(distinct, size=300)]
    ours = gx.ward(points)
    assert scipy.is_valid_linkage(ours)
    np.testing.assert_allclose(scipy.cophenet(ours), scipy.cophenet(scipy.linkage(points, "ward")), atol=1e-8)


@pytest.mark.parametrize("seed", range(5))
def test_on_a_lattice_every_merge_is_a_cheapest_one(seed):
    points = np.random.default_rng(seed).integers(3, size=(40, 3)).astype(float)
    members = {index: [index] for index in range(40)}

    def height(a, b):
        gap = points[members[a]].mean(axis=0) - points[members[b]].mean(axis=0)
        return np.sqrt(2 * gap @ gap / (1 / len(members[a]) + 1 / len(members[b])))

    for step, (a, b, found, _) in enumerate(gx.ward(points)):
        assert found == pytest.approx(height(a, b))
        assert found == pytest.approx(min(height(c, d) for c in members for d in members if c < d))
        members[40 + step] = members.pop(a) + members.pop(b)


def test_a_weight_is_so_many_copies():
    rng = np.random.default_rng(0)
    points, weights = rng.standard_normal((50, 3)), rng.integers(1, 5, 50)
    expected = scipy.linkage(points.repeat(weights, axis=0), "ward")[-49:, 2]
    np.testing.assert_allclose(linkage(CPU, points, "ward", weights.astype(float))[:, 2], expected)


@pytest.mark.parametrize("dimensions", [2, 20, 150])
@pytest.mark.parametrize("method", ["average", "complete", "single"])
def test_other_linkages_equal_scipy(method, dimensions):
    points = np.random.default_rng(0).standard_normal((200, dimensions))
    points[5] = points[6]
    ours, theirs = linkage(CPU, points, method), scipy.linkage(points, method)
    np.testing.assert_allclose(scipy.cophenet(ours), scipy.cophenet(theirs), rtol=1e-4, atol=0.02)


@pytest.mark.parametrize("k", [1, 2, 7, 50])
def test_a_cut_has_k_clusters_largest_first(k):
    tree = scipy.linkage(np.random.default_rng(0).random((50, 2)), "ward")
    labels = cut(tree, k)
    assert adjusted_rand_score(labels, scipy.fcluster(tree, k, "maxclust")) == 1
    assert list(np.bincount(labels)) == sorted(np.bincount(labels), reverse=True)


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ([[1, 0], [0, np.inf]], "infinite"),
        ([[1.0, 2.0]], "two points"),
        ([[1, np.nan], [0, 0]], "missing"),
        ([1, 2, 3], "shape"),
    ],
)
def test_bad_points_are_refused(points, message):
    with pytest.raises(gx.InputError, match=message):
        gx.ward(points)
