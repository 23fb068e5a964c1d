"""The native random forest."""

import math
from typing import NamedTuple

import numpy as np

from gpuxspace.device.devices import Device, all_to_host, slices, to_host
from gpuxspace.device.progress import tracked
from gpuxspace.device.team import Array
from gpuxspace.trees.binning import Bins
from gpuxspace.trees.ensemble import NODE_TYPES, Ensemble, Nodes
from gpuxspace.trees.growing import MAX_PENDING, VOTE_SCALE, Training, Workspace, grow
from gpuxspace.trees.splitting import Rules
from gpuxspace.trees.uncommon import list_uncommon

_NODES_AT_ONCE = 1 << 22
_SAMPLE_BYTES = 36  # in a team's Workspace
_NODE_BYTES = sum(np.dtype(kind).itemsize for kind in NODE_TYPES)


class Growth(NamedTuple):
    """What to grow. The defaults are the paper's forest."""

    trees: int = 100
    seed: int = 0
    min_leaf: int = 1
    groups: np.ndarray | None = None  # an integer for each sample; a group is in a tree's bag or out of it
    edges: Array | None = None  # the native forest's bins, from values like these


def in_bag(groups: np.ndarray, is_case: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """For a library that draws by row: the rows of about this share of the groups, with one of each class at least."""
    is_drawn = rng.random(groups.max() + 1) < share
    is_drawn[[rng.choice(groups[members]) for members in (is_case, ~is_case)]] = True
    return is_drawn[groups]


class Model(NamedTuple):
    ensemble: Ensemble
    out_of_bag: np.ndarray | None  # P(case) from the trees that did not see a sample; NaN if all of them did
    log_odds: bool = False  # whether the output is a margin, not a probability


class Grove(NamedTuple):
    """Some of a forest's trees."""

    trees: list[Nodes]
    votes: np.ndarray  # (2, samples): the sum of out-of-bag leaf values, and their number


def grow_forest(device: Device, bins: Bins, is_case: np.ndarray, growth: Growth) -> Model:
    """Grow trees on class-balanced bootstraps until their leaves are pure or cannot keep `min_leaf` draws each."""
    return joined([grow_trees(device, bins, is_case, growth, slice(0, growth.trees))], len(bins.codes))


def joined(groves: list[Grove], n_features: int) -> Model:
    ensemble = Ensemble.of([tree for grove in groves for tree in grove.trees], n_features)
    ensemble.nodes.value[:] /= ensemble.n_trees
    total, count = np.sum([grove.votes for grove in groves], axis=0)
    return Model(ensemble, np.where(count > 0, total / (VOTE_SCALE * np.maximum(count, 1)), np.nan))


def scratch_needed(device: Device, n_samples: int, growth: Growth) -> int:
    """The bytes that growing takes, besides the bins."""
    teams, at_once, capacity = _room(device, n_samples, growth.trees, growth.min_leaf)
    return teams * _SAMPLE_BYTES * n_samples + at_once * capacity * _NODE_BYTES


def _room(device: Device, n_samples: int, n_trees: int, min_leaf: int) -> tuple[int, int, int]:
    """How many teams grow trees, how many trees one launch grows, and the most nodes in a tree."""
    capacity = 2 * (n_samples // min_leaf) + 1
    teams = device.teams(n_trees, _SAMPLE_BYTES * n_samples + _NODE_BYTES * capacity)
    return teams, min(n_trees, teams * max(1, _NODES_AT_ONCE // (teams * capacity))), capacity


def grow_trees(device: Device, bins: Bins, is_case: np.ndarray, growth: Growth, which: slice) -> Grove:
    xp, (n_features, n_samples), count = device.xp, bins.codes.shape, which.stop - which.start
    data = Training(
        bins.codes.reshape(-1),
        list_uncommon(device, bins.codes),
        bins.edges,
        device.put(is_case, np.uint8),
        device.put(np.argsort(is_case, kind="stable"), np.int32),
        device.put(np.zeros(0) if growth.groups is None else growth.groups, np.int32),
        int(n_samples - is_case.sum()),
        growth.seed,
    )
    half_bits = ((n_features - 1).bit_length() + 1) // 2
    rules = Rules(n_samples, n_features, half_bits, math.isqrt(n_features), growth.min_leaf)
    teams, at_once, capacity = _room(device, n_samples, count, growth.min_leaf)
    work = Workspace(
        xp.empty((teams, n_samples), np.int32),
        xp.empty((teams, 2, n_samples), np.int64),
        xp.empty((teams, MAX_PENDING, 8), np.int64),
        xp.zeros((teams, 2, n_samples), np.int64),
    )
    out = Nodes(*(xp.empty((at_once, capacity), dtype) for dtype in NODE_TYPES))
    trees: list[Nodes] = []
    batches = slices(count, at_once)
    for batch in tracked(batches, "growing trees", len(batches)):
        sizes = xp.empty(batch.stop - batch.start, np.int64)
        device.launch(grow, teams, data, rules, which.start + batch.start, work, out, sizes)
        sizes = to_host(sizes)
        used = (field[: len(sizes), : int(sizes.max())].copy() for field in out)
        votes, *fields = all_to_host(work.votes.sum(axis=0), *used)
        trees += [Nodes(*(field[tree, :size] for field in fields)) for tree, size in enumerate(sizes)]
    return Grove(trees, votes)
