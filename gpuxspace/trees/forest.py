"""The native random forest."""

import math
from typing import NamedTuple

import numpy as np

from gpuxspace.device.devices import Device, slices, to_host
from gpuxspace.trees.binning import Bins
from gpuxspace.trees.ensemble import NODE_TYPES, Ensemble, Nodes
from gpuxspace.trees.growing import MAX_PENDING, VOTE_SCALE, Training, Workspace, grow
from gpuxspace.trees.splitting import Rules

_NODES_AT_ONCE = 1 << 25


class Model(NamedTuple):
    ensemble: Ensemble
    out_of_bag: np.ndarray | None  # P(case) from the trees that did not see a sample; NaN if all of them did


class Growth(NamedTuple):
    """What to grow. The defaults are the paper's forest."""

    trees: int = 100
    seed: int = 0
    min_leaf: int = 1
    groups: np.ndarray | None = None  # an integer for each sample; a group is in a tree's bag or out of it


def grow_forest(device: Device, bins: Bins, is_case: np.ndarray, growth: Growth) -> Model:
    """Grow trees on class-balanced bootstraps until their leaves are pure or cannot keep `min_leaf` draws each."""
    xp = device.xp
    trees, seed, min_leaf, groups = growth
    n_features, n_samples = bins.codes.shape
    data = Training(
        bins.codes.reshape(-1),
        bins.edges,
        device.put(is_case, np.uint8),
        device.put(np.argsort(is_case, kind="stable"), np.int32),
        device.put(np.zeros(0) if groups is None else groups, np.int32),
        int(n_samples - is_case.sum()),
        seed,
    )
    rules = Rules(n_samples, n_features, ((n_features - 1).bit_length() + 1) // 2, math.isqrt(n_features), min_leaf)
    teams = device.teams(trees, 36 * n_samples)
    work = Workspace(
        xp.empty((teams, n_samples), np.int32),
        xp.empty((teams, 2, n_samples), np.int64),
        xp.empty((teams, MAX_PENDING, 8), np.int64),
        xp.zeros((teams, 2, n_samples), np.int64),
    )
    capacity = 2 * n_samples
    at_once = min(trees, teams * max(1, min(16, _NODES_AT_ONCE // (teams * capacity))))
    out = Nodes(*(xp.empty((at_once, capacity), dtype) for dtype in NODE_TYPES))
    grown: list[Nodes] = []
    for batch in slices(trees, at_once):
        sizes = xp.empty(batch.stop - batch.start, np.int64)
        device.launch(grow, teams, data, rules, batch.start, work, out, sizes)
        sizes = to_host(sizes)
        fields = [to_host(field[: len(sizes), : sizes.max()].copy()) for field in out]
        grown += [Nodes(*(field[tree, :size] for field in fields)) for tree, size in enumerate(sizes)]

    ensemble = Ensemble.of(grown, n_features)
    ensemble.nodes.value[:] /= trees
    total, count = to_host(work.votes.sum(axis=0))
    return Model(ensemble, np.where(count > 0, total / (VOTE_SCALE * np.maximum(count, 1)), np.nan))
