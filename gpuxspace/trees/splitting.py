"""The best Gini split of one node. Candidate features are tried `GROUP` at a time, one in each lane.

Weights are whole numbers and the score has no operation that a compiler may fuse or reorder, so the CPU and the GPU
choose the same split.
"""

from typing import NamedTuple

from gpuxspace.device.hashing import shuffled
from gpuxspace.device.kernels import routine
from gpuxspace.device.lanes import Lanes, fused, load, prefetch, splat, store, where
from gpuxspace.device.team import Array, Team, float32, int64, rank, spread, sync, team_add, uint64
from gpuxspace.trees.binning import MISSING, N_CODES

GROUP = 16
FEW = 28  # Up to this many samples, comparing all pairs is quicker than walking a histogram.

# In the team's ints: a histogram [class][code][lane] or a few codes [sample][lane]; then two groups' features.
_CASES = N_CODES * GROUP
_FEATURES = 2 * _CASES
INTS = _FEATURES + 2 * GROUP
# In floats: each lane's best score and cut; then a few samples' weights, and their weights as cases.
_CUTS, _WEIGHTS = GROUP, 2 * GROUP
_CASE_WEIGHTS = _WEIGHTS + FEW
FLOATS = _CASE_WEIGHTS + FEW

_NO_SPLIT = float32(-1)


class Rules(NamedTuple):
    n_samples: int
    n_features: int
    half_bits: int  # for `shuffled`
    candidates: int
    min_leaf: int


class Node(NamedTuple):
    start: int  # its samples' place in the tree's list
    stop: int
    weight: float
    cases: float


@routine
def pack(row: int, weight: int, is_case: int) -> int:
    return row << 32 | weight << 1 | is_case


@routine
def unpack(sample: int) -> tuple[int, int, int]:
    return sample >> 32, (sample & 0xFFFFFFFF) >> 1, sample & 1


@routine
def best_split(team: Team, codes: Array, samples: Array, node: Node, key: int, rules: Rules) -> tuple[int, int]:
    """The feature, or -1 if none splits the node, and the cut: the last code to go left, plus N_CODES if missing does.

    As in scikit-learn, the search goes on past the usual candidates until it has met one that splits.
    """
    best_score, best_feature, best_cut = _NO_SPLIT, -1, 0
    tried, slot = 0, _FEATURES
    width = _draw_group(team, slot, key, 0, rules)
    while width > 0:
        following = 2 * _FEATURES + GROUP - slot
        tried += width
        more = _draw_group(team, following, key, tried, rules) if tried < rules.candidates else 0
        _score_group(team, codes, samples, node, rules, slot, width, following if more else slot)
        for lane in range(width):
            if team.floats[lane] > best_score:
                best_score, best_feature = team.floats[lane], int64(team.ints[slot + lane])
                best_cut = int64(team.floats[_CUTS + lane])
        if more == 0 and best_feature < 0:
            more = _draw_group(team, following, key, tried, rules)
        slot, width = following, more
    return best_feature, best_cut


@routine
def _draw_group(team: Team, slot: int, key: int, tried: int, rules: Rules) -> int:
    width = min(GROUP, rules.candidates - tried % rules.candidates, rules.n_features - tried)
    sync()
    for lane in spread(0, GROUP):
        feature = shuffled(key, tried + lane, rules.n_features, rules.half_bits) if lane < width else 0
        team.ints[slot + lane] = feature
    sync()
    return width


@routine
def _score_group(
    team: Team, codes: Array, samples: Array, node: Node, rules: Rules, slot: int, width: int, following: int
) -> None:
    few = node.stop - node.start <= FEW
    if not few:
        for cell in spread(0, _FEATURES):
            team.ints[cell] = 0
        sync()
    for position in spread(node.start, node.stop):
        row, weight, is_case = unpack(samples[uint64(position)])
        if following != slot and (position == node.start or row >> 6 != samples[uint64(position - 1)] >> 38):
            for lane in range(GROUP):
                prefetch(codes, team.ints[uint64(following + lane)] * rules.n_samples + row)
        if few:
            team.floats[_WEIGHTS + position - node.start] = weight
            team.floats[_CASE_WEIGHTS + position - node.start] = weight * is_case
            for lane in range(width):
                code = codes[uint64(team.ints[uint64(slot + lane)] * rules.n_samples + row)]
                team.ints[uint64((position - node.start) * GROUP + lane)] = code
        else:
            for lane in range(width):
                code = codes[uint64(team.ints[uint64(slot + lane)] * rules.n_samples + row)]
                team_add(team.ints, uint64(is_case * _CASES + int64(code) * GROUP + lane), weight)
    sync()
    if rank() < GROUP:
        score, cut = _compare_pairs(team, node, rules) if few else _walk_histogram(team, node, rules)
        store(team.floats, 0, score)
        store(team.floats, _CUTS, cut)
    sync()


@routine
def _walk_histogram(team: Team, node: Node, rules: Rules) -> tuple[Lanes, Lanes]:
    missing_cases = load(team.ints, _CASES + MISSING * GROUP, GROUP)
    missing = load(team.ints, MISSING * GROUP, GROUP) + missing_cases
    any_missing = 0
    for lane in range(GROUP):
        any_missing |= team.ints[MISSING * GROUP + lane] | team.ints[_CASES + MISSING * GROUP + lane]
    weight = cases = splat(0, GROUP)
    best = splat(_NO_SPLIT, GROUP), splat(0, GROUP)
    for code in range(MISSING):
        in_bin = load(team.ints, _CASES + code * GROUP, GROUP)
        cases = cases + in_bin
        weight = weight + (in_bin + load(team.ints, code * GROUP, GROUP))
        cut = splat(code, GROUP)
        best = _better(best, weight, cases, cut, node, rules)
        if any_missing:
            best = _better_with_missing(best, weight, cases, missing, missing_cases, cut, node, rules)
    return best


@routine
def _compare_pairs(team: Team, node: Node, rules: Rules) -> tuple[Lanes, Lanes]:
    count = node.stop - node.start
    any_missing = 0
    for cell in range(count * GROUP):
        any_missing |= 1 if team.ints[cell] == MISSING else 0
    present, present_cases = _weigh_up_to(team, count, splat(MISSING - 1, GROUP))
    missing, missing_cases = float32(node.weight) - present, float32(node.cases) - present_cases
    best = splat(_NO_SPLIT, GROUP), splat(0, GROUP)
    for sample in range(count):
        cut = load(team.ints, sample * GROUP, GROUP)
        weight, cases = _weigh_up_to(team, count, cut)
        best = _better(best, weight, cases, cut, node, rules)
        if any_missing:
            best = _better_with_missing(best, weight, cases, missing, missing_cases, cut, node, rules)
    return best


@routine
def _weigh_up_to(team: Team, count: int, cut: Lanes) -> tuple[Lanes, Lanes]:
    weight = cases = splat(0, GROUP)
    for sample in range(count):
        left = load(team.ints, sample * GROUP, GROUP) <= cut
        weight = where(left, weight + team.floats[_WEIGHTS + sample], weight)
        cases = where(left, cases + team.floats[_CASE_WEIGHTS + sample], cases)
    return weight, cases


@routine
def _better_with_missing(
    best: tuple[Lanes, Lanes],
    weight: Lanes,
    cases: Lanes,
    missing: Lanes,
    missing_cases: Lanes,
    cut: Lanes,
    node: Node,
    rules: Rules,
) -> tuple[Lanes, Lanes]:
    joined = where(weight > float32(0), weight + missing, 0)  # The missing alone are tried on the right.
    return _better(best, joined, cases + missing_cases, cut + float32(N_CODES), node, rules)


@routine
def _better(
    best: tuple[Lanes, Lanes], weight: Lanes, cases: Lanes, cut: Lanes, node: Node, rules: Rules
) -> tuple[Lanes, Lanes]:
    """Keep the better of `best` and the cut that sends this weight, and this weight of cases, to the left."""
    right = float32(node.weight) - weight
    excess = fused(cases, node.weight, weight * float32(-node.cases))
    # The fall in Gini impurity, up to a factor that is the same for the whole node.
    score = excess * excess / (weight * right)
    too_light = float32(rules.min_leaf - 1)
    allowed = where((weight > too_light) & (right > too_light), score, _NO_SPLIT)
    improves = allowed > best[0]
    return where(improves, allowed, best[0]), where(improves, cut, best[1])
