"""Small jobs that together launch every CUDA kernel. Each must give on a GPU what it gives on the CPU.

`python -m tests.cuda.twins` checks them without pytest, and without CuPy's pool, in which an overrun would go unseen.
"""

import importlib
import pkgutil
import sys
from unittest import mock

import numpy as np

import gpuxspace
from gpuxspace.cluster.linkage import linkage
from gpuxspace.cohort.moments import Scaler, class_moments
from gpuxspace.device.devices import Device, Gpu, select, to_host
from gpuxspace.device.kernels import Kernel
from gpuxspace.device.probe import exercise
from gpuxspace.embed import repulsion, tsne
from gpuxspace.embed.isomap import isomap
from gpuxspace.inference.null import GaussianCopula
from gpuxspace.linalg.neighbours import nearest_neighbours
from gpuxspace.linalg.space import Space
from gpuxspace.parameters import DEFAULTS
from gpuxspace.trees.binning import Bins, bin_features
from gpuxspace.trees.forest import Growth, grow_forest
from gpuxspace.trees.treeshap import tree_shap


def cohort(n=60, p=5):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((n, p)).astype(np.float32)
    is_case = values[:, 0] + 0.3 * values[:, 1] > 0
    values[:, 0:2] += values[:, 2:4] / 4
    values[:, 2:] = values[:, :1] + values[:, 2:] / 2
    values[rng.random((n, p)) < 0.05] = np.nan
    return values, is_case


def points(n, p):
    return np.random.default_rng(1).standard_normal((n, p)).astype(np.float32)


def grown(device, bins, is_case, growth):
    model = grow_forest(device, bins, is_case, growth)
    return [*model.ensemble.nodes, model.out_of_bag]


def forest(device):
    """Noisy labels and rounded values, so that deep, small nodes have many equally good cuts."""
    values, is_case = cohort(300, 30)
    values, is_case = (4 * values).round(), is_case ^ (np.arange(300) % 4 == 0)
    values[:, 9], values[:, 10], values[:, 11] = values[:, 8], 1, np.nan
    bins = bin_features(device, device.put(values))
    growths = Growth(4), Growth(2, 1, 3, np.arange(300) // 3)
    return [*bins, *(part for growth in growths for part in grown(device, bins, is_case, growth))]


def sparse_forest(device):
    """Most features are listed, and a few are not."""
    values, is_case = cohort(600, 30)
    values[:, 4:][values[:, 4:] < 1.5] = 0
    return grown(device, bin_features(device, device.put(values)), is_case, Growth(2, min_leaf=12))


def wide_forest(device):
    """More candidates than one batch holds; and so few that vary that the search must go on past them."""
    rng, is_case = np.random.default_rng(0), np.arange(60) % 2 == 0
    codes = rng.integers(256, size=(70_000, 60), dtype=np.uint8)
    edges = np.broadcast_to(np.arange(256, dtype=np.float32), (70_000, 256))
    rare = codes[:400] * (np.arange(400) % 100 == 0)[:, None]
    both = (Bins(device.put(each), device.put(edges[: len(each)].copy())) for each in (codes, rare))
    return [part for bins in both for part in grown(device, bins, is_case, Growth(1))]


def treeshap(device):
    (values, is_case), host = cohort(100, 20), Device(1)
    ensemble = grow_forest(host, bin_features(host, values), is_case, Growth(70)).ensemble

    def explained(trees):
        return tree_shap(device, ensemble.part(slice(0, trees)), device.put(values), np.arange(70)).values

    with mock.patch.object(Gpu, "scratch_bytes", 1), mock.patch("gpuxspace.trees.treeshap._NODES_AT_ONCE", 40):
        in_waves_and_parts = explained(9)
    return [explained(1), explained(70), in_waves_and_parts]


def ward(device):
    lattice = np.array([[0, 0], [0, 1], [1, 0], [0, 1], [5, 5]], np.float64)  # with a tie, and a duplicate
    with mock.patch("gpuxspace.cluster.linkage.FEW_POINTS", 2):
        return [linkage(device, device.put(each)) for each in (points(5, 100), lattice)]


def chain(device):
    space = Space(device, device.put(points(5, 4)))
    trees = [linkage(device, space, "complete"), linkage(device, space, "ward", device.put(np.arange(1.0, 6)))]
    with mock.patch("gpuxspace.cluster.linkage.FEW_POINTS", 0):
        return [*trees, linkage(device, space, "average")]


def embeddings(device):
    space = Space(device, device.put(points(41, 2)))
    neighbours = nearest_neighbours(space, 4)
    with mock.patch.object(tsne, "_PHASES", ((1, 12.0), (1, 1.0))):
        return [
            *neighbours,
            isomap(space, nearest_neighbours(space, 2), 2, 2),
            tsne.tsne(space, neighbours, space.points, 0) * 100,
        ]


def grid(device):
    return list(repulsion.GridRepulsion(device)(device.put(3 * points(2, 20))))


def statistics(device):
    exercise(device)
    values, is_case = cohort(12, 5)
    moments = class_moments(device, device.put(values), is_case)
    scores = Scaler.of(moments).apply(device, device.put(values), np.arange(6), 1.5)
    population = GaussianCopula.of(device, device.put(values[:, :3]), None, DEFAULTS.null)
    drawn = device.xp.empty((12, 3), np.float32)
    population.draw(device, np.random.default_rng(0), drawn, np.arange(12), DEFAULTS.null)
    return [*moments, scores, population.scores, drawn]


TWINS = {
    job.__name__: job
    for job in (forest, sparse_forest, wide_forest, treeshap, ward, chain, embeddings, grid, statistics)
}
TOLERANCES = {"forest": 0, "sparse_forest": 0, "wide_forest": 0, "embeddings": 1e-3, "grid": 1e-3}


def check(name):
    tolerance = TOLERANCES.get(name, 1e-5)
    for found, expected in zip(TWINS[name](select("cuda")), TWINS[name](Device(2)), strict=True):
        np.testing.assert_allclose(to_host(found), expected, rtol=tolerance, atol=tolerance and 2e-6)


def gpu_kernels():
    names = (module.name for module in pkgutil.walk_packages(gpuxspace.__path__, "gpuxspace."))
    values = (value for name in names for value in vars(importlib.import_module(name)).values())
    return {value for value in values if isinstance(value, Kernel) and value.gpu_threads}


if __name__ == "__main__":
    select("cuda").xp.cuda.set_allocator(None)
    for name in sys.argv[1:] or TWINS:
        check(name)
        print(f"{name}: as on the CPU", flush=True)
