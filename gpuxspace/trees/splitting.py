"""The best Gini split of one node. Candidate features are tried `GROUP` at a time, one in each lane.

Each band of the team tries its own share of the cuts. Weights are whole numbers, the score has no operation that a
compiler may fuse or reorder, and a tie goes to the earlier candidate and then the lower cut. So the split depends
neither on the device nor on the order of the node's samples.
"""

from typing import NamedTuple

from gpuxspace.device.hashing import shuffled
from gpuxspace.device.kernels import routine
from gpuxspace.device.lanes import Lanes, anywhere, float_bits, fused, load, prefetch, splat, store, where
from gpuxspace.device.team import (
    NOWHERE,
    Array,
    Team,
    band,
    bands,
    float32,
    int64,
    own_lanes,
    rank,
    spread,
    stretch,
    sync,
    team_add,
    team_min,
    uint64,
)
from gpuxspace.trees.binning import MISSING, N_CODES
from gpuxspace.trees.uncommon import Uncommon

GROUP = 16
THREADS = 128  # of a team on a GPU. With 256, a multiprocessor's registers would hold only two teams.
FEW = 28  # Up to this many samples, comparing all pairs is quicker than walking a histogram.

_BATCH = 256  # candidates that are drawn together

# In the team's ints: a histogram [class][code][lane] or a few codes [sample][lane]; then a batch's features.
_CASES = N_CODES * GROUP
_FEATURES = 2 * _CASES
INTS = _FEATURES + _BATCH
# In floats, each [band][lane]: the best score and cut, and the weight in the band's codes, of all and of the cases.
_SCORES, _CUTS, _BAND_WEIGHTS, _BAND_CASES = range(0, 4 * THREADS, THREADS)
# Then a few samples' weights, and their weights as cases.
_WEIGHTS = 4 * THREADS
_CASE_WEIGHTS = _WEIGHTS + FEW
FLOATS = _CASE_WEIGHTS + FEW

_NO_SPLIT = float32(-1)
# A choice is an int64 that is least for the best split. From the top: the negated score, the candidate and the cut.
_CANDIDATE_SHIFT, _SCORE_SHIFT = 9, 17

Best = tuple[Lanes, Lanes]  # the score and the cut


class Rules(NamedTuple):
    n_samples: int
    n_features: int
    half_bits: int  # for `shuffled`
    candidates: int
    min_leaf: int


class Features(NamedTuple):
    codes: Array  # (features × samples,)
    uncommon: Uncommon
    marks: Array  # (samples,) int32, the team's own: each one's weight and class if it is in the node, and otherwise 0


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
def best_split(team: Team, features: Features, samples: Array, node: Node, key: int, rules: Rules) -> tuple[int, int]:
    """The feature, or -1 if none splits the node, and the cut: twice the last code to go left, plus 1 if missing does.

    As in scikit-learn, the search goes on past the usual candidates until it has met one that varies in the node.
    """
    if node.stop - node.start <= FEW:
        _list_weights(team, samples, node)
    _mark(features, samples, node, 1)
    best, feature, tried, any_varies = NOWHERE, -1, 0, False
    while tried < rules.candidates or (not any_varies and tried < rules.n_features):
        count = _draw_batch(team, key, tried, rules)
        # If no cut leaves enough on both sides, a second pass asks whether there is any cut at all.
        for turn in range(2 if rules.min_leaf > 1 else 1):
            min_leaf = 1 if turn else rules.min_leaf
            own = Rules(rules.n_samples, rules.n_features, rules.half_bits, rules.candidates, min_leaf)
            choice = team_min(_try_batch(team, features, samples, node, own, count))
            if turn == 0 and choice >> _SCORE_SHIFT < best >> _SCORE_SHIFT:
                best, feature = choice, int64(team.ints[_FEATURES + (choice >> _CANDIDATE_SHIFT) % _BATCH])
            any_varies |= choice != NOWHERE
            if any_varies:
                break
        tried += count
    _mark(features, samples, node, 0)
    return feature, best % (1 << _CANDIDATE_SHIFT)


@routine
def _mark(features: Features, samples: Array, node: Node, is_inside: int) -> None:
    if features.uncommon.are_used[0] and node.stop - node.start > FEW:
        for position in spread(node.start, node.stop):
            row, weight, is_case = unpack(samples[uint64(position)])
            features.marks[uint64(row)] = is_inside * pack(0, weight, is_case)


@routine
def _list_weights(team: Team, samples: Array, node: Node) -> None:
    for sample in spread(0, node.stop - node.start):
        _, weight, is_case = unpack(samples[uint64(node.start + sample)])
        team.floats[_WEIGHTS + sample], team.floats[_CASE_WEIGHTS + sample] = weight, weight * is_case


@routine
def _draw_batch(team: Team, key: int, tried: int, rules: Rules) -> int:
    if tried < rules.candidates:
        count = min(_BATCH, rules.candidates - tried)
    else:
        count = min(GROUP, rules.candidates - tried % rules.candidates, rules.n_features - tried)
    sync()
    for candidate in spread(0, count):
        team.ints[_FEATURES + candidate] = shuffled(key, tried + candidate, rules.n_features, rules.half_bits)
    return count


@routine
def _try_batch(team: Team, features: Features, samples: Array, node: Node, rules: Rules, count: int) -> int:
    """This thread's choice among the batch's candidates, or NOWHERE."""
    choice, to_beat = NOWHERE, _NO_SPLIT
    for first in range(0, count, GROUP):
        sync()
        if node.stop - node.start <= FEW:
            _list_codes(team, features.codes, samples, node, rules, first, count)
            scores, cuts = _compare_pairs(team, node, rules)
        else:
            _fill_histogram(team, features, samples, node, rules, first, count)
            scores, cuts = _walk_histogram(team, node, rules)
        if anywhere(scores > to_beat):
            cell = band() * GROUP
            store(team.floats, _SCORES + cell, scores)
            store(team.floats, _CUTS + cell, cuts)
            for lane in own_lanes(min(GROUP, count - first)):
                if team.floats[_SCORES + cell + lane] > to_beat:
                    to_beat, cut = team.floats[_SCORES + cell + lane], int64(team.floats[_CUTS + cell + lane])
                    choice = -float_bits(to_beat) << _SCORE_SHIFT | (first + lane) << _CANDIDATE_SHIFT | cut
    return choice


@routine
def _column(team: Team, rules: Rules, candidate: int) -> int:
    """Where a candidate's codes begin."""
    return team.ints[uint64(_FEATURES + candidate)] * rules.n_samples


@routine
def _fetch(team: Team, codes: Array, rules: Rules, first: int, end: int, row: int) -> None:
    for candidate in range(first, end):
        prefetch(codes, _column(team, rules, candidate) + row)


@routine
def _list_codes(team: Team, codes: Array, samples: Array, node: Node, rules: Rules, first: int, count: int) -> None:
    for sample in range(band(), node.stop - node.start, bands()):
        row = unpack(samples[uint64(node.start + sample)])[0]
        _fetch(team, codes, rules, first + GROUP, min(first + 2 * GROUP, count), row)
        for lane in own_lanes(min(GROUP, count - first)):
            team.ints[uint64(sample * GROUP + lane)] = codes[uint64(_column(team, rules, first + lane) + row)]
    sync()


@routine
def _fill_histogram(
    team: Team, features: Features, samples: Array, node: Node, rules: Rules, first: int, count: int
) -> None:
    for cell in spread(0, _FEATURES):
        team.ints[cell] = 0
    sync()
    for four in range(first, min(first + GROUP, count), 4):
        listed = 0
        for candidate in range(four, min(four + 4, count) if features.uncommon.are_used[0] else 0):
            listed += 1 if _has_short_list(team, features, node, candidate) else 0
        if listed == 0:
            _tally_four(team, features.codes, samples, node, rules, four, count)
            continue
        for candidate in range(four, min(four + 4, count)):
            if _has_short_list(team, features, node, candidate):
                _tally_list(team, features, node, candidate)
            else:
                _tally_one(team, features.codes, samples, node, rules, candidate)
    sync()


@routine
def _has_short_list(team: Team, features: Features, node: Node, candidate: int) -> bool:
    return features.uncommon.lengths[team.ints[uint64(_FEATURES + candidate)]] < node.stop - node.start


@routine
def _tally_list(team: Team, features: Features, node: Node, candidate: int) -> None:
    """The common code gets whatever weight the listed samples leave."""
    feature, lane, lists = team.ints[uint64(_FEATURES + candidate)], candidate % GROUP, features.uncommon
    weight_left, cases_left = (int64(node.weight), int64(node.cases)) if rank() == 0 else (0, 0)
    for position in spread(0, lists.lengths[feature]):
        entry = int64(lists.entries[feature, uint64(position)])
        _, weight, is_case = unpack(int64(features.marks[uint64(entry >> 8)]))
        team_add(team.ints, uint64(is_case * _CASES + (entry & 0xFF) * GROUP + lane), weight)
        weight_left -= weight
        cases_left -= weight * is_case
    cell = int64(lists.common[feature]) * GROUP + lane
    team_add(team.ints, uint64(cell), weight_left - cases_left)
    team_add(team.ints, uint64(_CASES + cell), cases_left)


@routine
def _tally_one(team: Team, codes: Array, samples: Array, node: Node, rules: Rules, candidate: int) -> None:
    column, lane = _column(team, rules, candidate), candidate % GROUP
    for position in spread(node.start, node.stop):
        row, weight, is_case = unpack(samples[uint64(position)])
        team_add(team.ints, uint64(is_case * _CASES + int64(codes[uint64(column + row)]) * GROUP + lane), weight)


@routine
def _tally_four(team: Team, codes: Array, samples: Array, node: Node, rules: Rules, first: int, count: int) -> None:
    """A load cannot pass an atomic addition, so four candidates' are started before the first is needed."""
    last, cache_line = count - 1, -1  # Spare lanes repeat the last candidate.
    a, b = _column(team, rules, first), _column(team, rules, min(first + 1, last))
    c, d = _column(team, rules, min(first + 2, last)), _column(team, rules, min(first + 3, last))
    for position in spread(node.start, node.stop):
        row, weight, is_case = unpack(samples[uint64(position)])
        if row >> 6 != cache_line:
            cache_line = row >> 6
            _fetch(team, codes, rules, first + GROUP, min(first + GROUP + 4, count), row)
        found = codes[uint64(a + row)], codes[uint64(b + row)], codes[uint64(c + row)], codes[uint64(d + row)]
        cell = is_case * _CASES + first % GROUP
        team_add(team.ints, uint64(cell + int64(found[0]) * GROUP), weight)
        team_add(team.ints, uint64(cell + int64(found[1]) * GROUP + 1), weight)
        if first + 2 < count:
            team_add(team.ints, uint64(cell + int64(found[2]) * GROUP + 2), weight)
            team_add(team.ints, uint64(cell + int64(found[3]) * GROUP + 3), weight)


@routine
def _walk_histogram(team: Team, node: Node, rules: Rules) -> Best:
    start, stop = stretch(MISSING, band(), bands())
    weight, cases = _weigh_earlier_bands(team, start, stop)
    missing, missing_cases = _add_bin(team, MISSING, splat(0, GROUP), splat(0, GROUP))
    any_missing = anywhere(missing > float32(0))
    best = splat(_NO_SPLIT, GROUP), splat(0, GROUP)
    for code in range(start, stop):
        weight, cases = _add_bin(team, code, weight, cases)
        best = _keep_first(best, _score(weight, cases, node, rules), splat(2 * code, GROUP))
        if any_missing:
            score = _score_with_missing(weight, cases, missing, missing_cases, node, rules)
            best = _keep_first(best, score, splat(2 * code + 1, GROUP))
    return best


@routine
def _weigh_earlier_bands(team: Team, start: int, stop: int) -> tuple[Lanes, Lanes]:
    """The weight below this band's codes, and that of the cases. Each band weighs its own codes for the later ones."""
    if band() < bands() - 1:
        weight = cases = splat(0, GROUP)
        for code in range(start, stop):
            weight, cases = _add_bin(team, code, weight, cases)
        store(team.floats, _BAND_WEIGHTS + band() * GROUP, weight)
        store(team.floats, _BAND_CASES + band() * GROUP, cases)
    sync()
    weight = cases = splat(0, GROUP)
    for earlier in range(band()):
        weight = weight + load(team.floats, _BAND_WEIGHTS + earlier * GROUP, GROUP)
        cases = cases + load(team.floats, _BAND_CASES + earlier * GROUP, GROUP)
    return weight, cases


@routine
def _add_bin(team: Team, code: int, weight: Lanes, cases: Lanes) -> tuple[Lanes, Lanes]:
    in_bin = load(team.ints, _CASES + code * GROUP, GROUP)
    return weight + (in_bin + load(team.ints, code * GROUP, GROUP)), cases + in_bin


@routine
def _compare_pairs(team: Team, node: Node, rules: Rules) -> Best:
    count = node.stop - node.start
    present, present_cases = _weigh_up_to(team, count, splat(MISSING - 1, GROUP))
    missing, missing_cases = float32(node.weight) - present, float32(node.cases) - present_cases
    any_missing = anywhere(missing > float32(0))
    best = splat(_NO_SPLIT, GROUP), splat(0, GROUP)
    for sample in range(band(), count, bands()):
        code = load(team.ints, sample * GROUP, GROUP)
        weight, cases = _weigh_up_to(team, count, code)
        best = _keep_lowest(best, _score(weight, cases, node, rules), code + code)
        if any_missing:
            score = _score_with_missing(weight, cases, missing, missing_cases, node, rules)
            best = _keep_lowest(best, score, code + code + float32(1))
    return best


@routine
def _weigh_up_to(team: Team, count: int, code: Lanes) -> tuple[Lanes, Lanes]:
    weight = cases = splat(0, GROUP)
    for sample in range(count):
        left = load(team.ints, sample * GROUP, GROUP) <= code
        weight = where(left, weight + team.floats[_WEIGHTS + sample], weight)
        cases = where(left, cases + team.floats[_CASE_WEIGHTS + sample], cases)
    return weight, cases


@routine
def _score(weight: Lanes, cases: Lanes, node: Node, rules: Rules) -> Lanes:
    """The fall in Gini impurity if this weight, and this weight of cases, go left; up to a factor for the node."""
    right = float32(node.weight) - weight
    excess = fused(cases, node.weight, weight * float32(-node.cases))
    too_light = float32(rules.min_leaf - 1)
    return where((weight > too_light) & (right > too_light), excess * excess / (weight * right), _NO_SPLIT)


@routine
def _score_with_missing(
    weight: Lanes, cases: Lanes, missing: Lanes, missing_cases: Lanes, node: Node, rules: Rules
) -> Lanes:
    joined = where(weight > float32(0), weight + missing, 0)  # The missing alone are tried on the right.
    return _score(joined, cases + missing_cases, node, rules)


@routine
def _keep_first(best: Best, score: Lanes, cut: Lanes) -> Best:
    """For cuts that come in ascending order."""
    improves = score > best[0]
    return where(improves, score, best[0]), where(improves, cut, best[1])


@routine
def _keep_lowest(best: Best, score: Lanes, cut: Lanes) -> Best:
    """For cuts that come in any order."""
    improves = (score > best[0]) | ((best[0] <= score) & (best[1] > cut))
    return where(improves, score, best[0]), where(improves, cut, best[1])
