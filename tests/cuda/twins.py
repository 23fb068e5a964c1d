"""Tiny jobs that together launch every CUDA kernel. Each must give on a GPU what it gives on the CPU.

Run as a module, this checks them in the CUDA simulator, which needs a process of its own.
"""

import importlib
import pkgutil
import sys
from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np

import gpuxspace
from gpuxspace.cohort.moments import Scaler, class_moments
from gpuxspace.device.devices import Device, select, to_host
from gpuxspace.device.kernels import Kernel
from gpuxspace.device.probe import exercise
from gpuxspace.geometry import repulsion, tsne
from gpuxspace.geometry.isomap import isomap
from gpuxspace.geometry.linkage import linkage
from gpuxspace.geometry.neighbours import nearest_neighbours
from gpuxspace.geometry.space import Space
from gpuxspace.subtypes.null import Population
from gpuxspace.trees.binning import bin_features
from gpuxspace.trees.forest import Growth, grow_forest
from gpuxspace.trees.treeshap import tree_shap
from tests.cuda import stand_in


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


def forest(device):
    values, is_case = cohort()
    bins = bin_features(device, device.put(values))
    plain = grow_forest(device, bins, is_case, Growth(1))
    grouped = grow_forest(device, bins, is_case, Growth(1, 1, 12, np.arange(60) // 3))
    return [*bins, *plain.ensemble.nodes, plain.out_of_bag, *grouped.ensemble.nodes, grouped.out_of_bag]


def treeshap(device):
    (values, is_case), host = cohort(), Device(1)
    ensemble = grow_forest(host, bin_features(host, values), is_case, Growth(2)).ensemble
    return [tree_shap(device, ensemble, device.put(values), np.arange(35)).values]


def ward(device):
    lattice = np.array([[0, 0], [0, 1], [1, 0], [0, 1], [5, 5]], np.float64)  # with a tie, and a duplicate
    with mock.patch("gpuxspace.geometry.linkage.FEW_POINTS", 2):
        return [linkage(device, device.put(each)) for each in (points(5, 100), lattice)]


def chain(device):
    space = Space(device, device.put(points(5, 4)))
    trees = [linkage(device, space, "complete"), linkage(device, space, "ward", device.put(np.arange(1.0, 6)))]
    with mock.patch("gpuxspace.geometry.linkage.FEW_POINTS", 0):
        return [*trees, linkage(device, space, "average")]


def embeddings(device):
    space = Space(device, device.put(points(9, 2)))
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
    population, drawn = Population.of(device, device.put(values[:, :3]), None), device.xp.empty((12, 3), np.float32)
    population.draw(device, np.random.default_rng(0), drawn, np.arange(12))
    return [*moments, scores, population.scores, drawn]


TWINS = {job.__name__: job for job in (forest, treeshap, ward, chain, embeddings, grid, statistics)}


def check(name):
    for found, expected in zip(TWINS[name](select("cuda")), TWINS[name](Device(2)), strict=True):
        if name == "forest":
            np.testing.assert_array_equal(to_host(found), expected)
        else:
            np.testing.assert_allclose(
                to_host(found), expected, rtol=1e-3 if name in ("embeddings", "grid") else 1e-5, atol=2e-6
            )


def gpu_kernels():
    names = (module.name for module in pkgutil.walk_packages(gpuxspace.__path__, "gpuxspace."))
    modules = (importlib.import_module(name) for name in names if name != "gpuxspace.device.cuda")
    return {
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, Kernel) and value.gpu_threads
    }


@cache
def with_one_warp(kernel):
    """Each simulated thread is a Python thread."""
    return replace(kernel, gpu_threads=min(kernel.gpu_threads, 32))


def run_in_simulator(kernel, teams, arguments):
    from gpuxspace.device import cuda

    with mock.patch.object(cuda, "_as_argument", lambda value: value):
        cuda.launch(with_one_warp(kernel), teams, arguments, 0)


if __name__ == "__main__":
    sys.setswitchinterval(1e-5)  # The simulator's barrier is a busy loop.
    with stand_in.installed(run_in_simulator):
        check(sys.argv[1])
