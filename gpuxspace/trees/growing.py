"""Grow whole trees, one for each team, depth first."""

import math
from typing import NamedTuple

from gpuxspace.device.hashing import below, draw
from gpuxspace.device.kernels import kernel, routine
from gpuxspace.device.team import (
    Array,
    Team,
    int64,
    jobs,
    rank,
    spread,
    sync,
    team_add,
    team_min,
    team_sum,
    uint64,
)
from gpuxspace.trees.binning import MISSING, N_CODES
from gpuxspace.trees.ensemble import LARGEST, LEAF, Nodes
from gpuxspace.trees.splitting import FLOATS, GROUP, INTS, THREADS, Features, Node, Rules, best_split, pack, unpack
from gpuxspace.trees.uncommon import Uncommon

BOOTSTRAP_SHARE = 1 - math.exp(-1)  # of the rows, that a bootstrap draws
VOTE_SCALE = 1 << 20  # Votes are added as integers, so that their order does not matter.
MAX_PENDING = 40  # The smaller child is grown first, so about log₂(samples) nodes wait at most.

_CURSORS = INTS
_BOOTSTRAP, _NODES, _GROUPS = 0, 1, 2
_IN_BAG = round(BOOTSTRAP_SHARE * 2**30)


class Training(NamedTuple):
    codes: Array  # (features × samples,)
    uncommon: Uncommon
    edges: Array  # (features, N_CODES)
    is_case: Array  # (samples,) uint8
    by_class: Array  # (samples,) int32; the controls' rows, then the cases'
    groups: Array  # (samples,) int32, or empty
    n_controls: int
    seed: int


class Workspace(NamedTuple):
    """A row for each team."""

    draws: Array  # (teams, samples) int32; once the bootstrap has cleared them, they mark a node's samples
    samples: Array  # (teams, 2, samples) int64; packed, in the bag and then out of it. A split moves them across.
    pending: Array  # (teams, MAX_PENDING, 8) int64
    votes: Array  # (teams, 2, samples) int64; the sum of out-of-bag leaf values, and their number


@kernel(gpu_threads=THREADS, lanes=GROUP, ints=INTS + 2, floats=FLOATS)
def grow(team: Team, data: Training, rules: Rules, first_tree: int, work: Workspace, out: Nodes, sizes: Array) -> None:
    """Fill a row of each of `out`'s (trees, capacity) arrays for each tree."""
    samples, pending, votes = work.samples[team.number], work.pending[team.number], work.votes[team.number]
    features = Features(data.codes, data.uncommon, work.draws[team.number])
    for tree in jobs(team, len(sizes)):
        key = draw(draw(data.seed, 0), first_tree + tree)
        root, out_of_bag = _bootstrap(team, data, key, work.draws[team.number], samples[0])
        _set_aside(pending, 0, 0, 0, root, out_of_bag, rules.n_samples)
        n_nodes = waiting = 1
        while waiting > 0:
            waiting -= 1
            sync()
            entry = pending[waiting]
            index, side, out_start, out_stop = entry[0], entry[1], entry[6], entry[7]
            node = Node(entry[2], entry[3], entry[4], entry[5])
            source, target = samples[side], samples[1 - side]
            feature, cut = -1, 0
            if 0 < node.cases < node.weight and node.weight >= 2 * rules.min_leaf:
                feature, cut = best_split(team, features, source, node, draw(draw(key, _NODES), index), rules)
            if feature < 0:
                _write(out, tree, index, LEAF, 0, 0.0, False, node)
                _vote(votes, source, out_start, out_stop, _balanced_vote(node, root))
                continue

            column = data.codes[feature * rules.n_samples : (feature + 1) * rules.n_samples]
            last, missing_left = cut // 2, cut % 2 == 1
            middle, weight, cases, next_code, missing = _partition(
                team, column, source, target, node.start, node.stop, last, missing_left
            )
            left = Node(node.start, middle, weight, cases)
            right = Node(middle, node.stop, node.weight - weight, node.cases - cases)
            # Rows that the tree has not seen are cut in the middle of the gap; if missing, they follow the majority.
            last = MISSING - 1 if next_code == MISSING else (last + next_code - 1) // 2
            missing_left = missing_left if missing else left.weight > right.weight
            out_middle = _partition(team, column, source, target, out_start, out_stop, last, missing_left)[0]
            _write(out, tree, index, n_nodes, feature, min(data.edges[feature, last], LARGEST), missing_left, node)
            left_first = 1 if 2 * middle < node.start + node.stop else 0
            _set_aside(pending, waiting + left_first, n_nodes, 1 - side, left, out_start, out_middle)
            _set_aside(pending, waiting + 1 - left_first, n_nodes + 1, 1 - side, right, out_middle, out_stop)
            n_nodes += 2
            waiting += 2
        if rank() == 0:
            sizes[tree] = n_nodes


@routine
def _bootstrap(team: Team, data: Training, tree_key: int, draws: Array, samples: Array) -> tuple[Node, int]:
    """Draw n rows, each from either class with equal chance. Return the root, and where the out-of-bag rows start.

    With groups, the tree first takes a bootstrap's share of the groups, and draws from those alone. Only the other
    groups are out of the bag.
    """
    n_samples, key, group_key = len(draws), draw(tree_key, _BOOTSTRAP), draw(tree_key, _GROUPS)
    always = _draw_row(data, draw(group_key, 0), 0), _draw_row(data, draw(group_key, 1), 1)  # one of each class
    for row in spread(0, n_samples):
        draws[row] = 0
    _start_cursors(team, 0, n_samples)
    cases = 0
    for turn in spread(0, n_samples):
        bits = draw(key, turn)
        is_case = bits >> 62
        row = _draw_row(data, bits, is_case)
        while len(data.groups) and not _group_in_bag(data, group_key, always, row):
            bits = draw(bits, 0)
            row = _draw_row(data, bits, is_case)
        team_add(draws, row, 1)
        cases += is_case
    sync()
    for row in spread(0, n_samples):
        if draws[row] > 0:
            _place(team, samples, pack(row, int64(draws[row]), int64(data.is_case[row])), 0)
        elif len(data.groups) == 0 or not _group_in_bag(data, group_key, always, row):
            _place(team, samples, pack(row, 0, 0), 1)
        draws[row] = 0
    cases = int64(team_sum(cases))
    return Node(0, int64(team.ints[_CURSORS]), n_samples, cases), int64(team.ints[_CURSORS + 1]) + 1


@routine
def _draw_row(data: Training, bits: int, is_case: int) -> int:
    size = len(data.by_class) - data.n_controls if is_case else data.n_controls
    return int64(data.by_class[is_case * data.n_controls + below(bits, size)])


@routine
def _group_in_bag(data: Training, key: int, always: tuple[int, int], row: int) -> bool:
    group = int64(data.groups[row])
    return draw(key, 2 + group) >> 33 < _IN_BAG or group == data.groups[always[0]] or group == data.groups[always[1]]


@routine
def _partition(
    team: Team, column: Array, source: Array, target: Array, start: int, stop: int, last: int, missing_left: bool
) -> tuple[int, int, int, int, bool]:
    """Return the right side's start, the left's weight and cases, the right's lowest code, and if any is missing."""
    _start_cursors(team, start, stop)
    weight = cases = missing = 0
    next_code = MISSING
    for position in spread(start, stop):
        sample = source[uint64(position)]
        row, draws, is_case = unpack(sample)
        code = int64(column[uint64(row)])
        absent = 1 if code == MISSING else 0
        left = (1 if code <= last else 0) | (absent if missing_left else 0)
        _place(team, target, sample, 1 - left)
        weight += left * draws
        cases += left * is_case * draws
        missing |= absent
        next_code = min(next_code, code + left * N_CODES)
    weight, cases = int64(team_sum(weight)), int64(team_sum(cases))
    return int64(team.ints[_CURSORS]), weight, cases, team_min(next_code), team_min(-missing) < 0


@routine
def _start_cursors(team: Team, start: int, stop: int) -> None:
    sync()
    if rank() == 0:
        team.ints[_CURSORS], team.ints[_CURSORS + 1] = start, stop - 1
    sync()


@routine
def _place(team: Team, target: Array, sample: int, side: int) -> None:
    """Fill side 0 from the front and side 1 from the back."""
    target[uint64(team_add(team.ints, uint64(_CURSORS + side), 1 - 2 * side))] = sample


@routine
def _set_aside(pending: Array, slot: int, index: int, side: int, node: Node, out_start: int, out_stop: int) -> None:
    if rank() == 0:
        entry = pending[slot]
        entry[0], entry[1], entry[6], entry[7] = index, side, out_start, out_stop
        entry[2], entry[3], entry[4], entry[5] = node


@routine
def _write(
    out: Nodes, tree: int, index: int, left: int, feature: int, threshold: float, missing_left: bool, node: Node
) -> None:
    if rank() == 0:
        out.left[tree, index], out.feature[tree, index] = left, feature
        out.threshold[tree, index], out.missing_left[tree, index] = threshold, missing_left
        out.cover[tree, index], out.value[tree, index] = node.weight, node.cases / node.weight if left == LEAF else 0


@routine
def _balanced_vote(leaf: Node, root: Node) -> int:
    """As if the tree had drawn both classes equally: one that leaves out a case tends to have fewer cases."""
    cases, controls = leaf.cases / max(root.cases, 1), (leaf.weight - leaf.cases) / max(root.weight - root.cases, 1)
    return int64(VOTE_SCALE * cases / (cases + controls))


@routine
def _vote(votes: Array, samples: Array, start: int, stop: int, value: int) -> None:
    for position in spread(start, stop):
        row = unpack(samples[position])[0]
        votes[0, row] += value
        votes[1, row] += 1
