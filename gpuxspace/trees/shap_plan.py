"""Everything in TreeSHAP that does not depend on the row: a depth-first list of steps, and a table for each.

On the path to a leaf, let z be the product of one feature's cover ratios, let o be 1 if the row passes all of that
feature's splits and 0 otherwise, and let g(t) = t·o + (1 − t)·z. The leaf gives the feature

    value · ∫₀¹ (o − z) / g(t) · Π g(t) dt,

with the product over the path's distinct features. The integral is taken by Gauss-Legendre quadrature
(arXiv 2605.04497). Entering an edge replaces one factor of the product. Leaving it credits the feature with the change
in (o − z) / g(t), times the sum of value · Π g(t) over the leaves below.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from gpuxspace.device.devices import Device
from gpuxspace.device.kernels import host_kernel, routine
from gpuxspace.device.team import Array, Team, jobs
from gpuxspace.trees.ensemble import LEAF, Ensemble, Nodes

# A step's ints. A negative DEPTH leaves an edge; EARLIER is the depth of the last edge on the same feature, or 0.
DEPTH, EARLIER, COLUMN = range(3)
# A step's floats. IF_BELOW and IF_MISSING are 1 where such a row follows the edge.
THRESHOLD, IF_BELOW, IF_MISSING, RATIO, VALUE = range(5)

_TOLERANCE = 1e-6
STEPS_PER_THREAD = 10_000  # Fewer are done before another thread wakes.


class Plan(NamedTuple):
    ints: Array  # (steps, 3) int32
    floats: Array  # (steps, 5) float32
    tables: Array  # float32; for each step and point, one factor if the row follows the edge and one if it leaves here
    trees: Array  # (trees, 4) int64: first step, end step, quadrature points, start in `tables`


class Planned(NamedTuple):
    plan: Plan
    depth: int
    points: int
    expected: float  # the trees' mean output over their training weight


def plan_trees(host: Device, ensemble: Ensemble) -> Planned:
    nodes, starts = ensemble.nodes, ensemble.starts
    n_trees, n_steps, largest = len(starts) - 1, 2 * starts[-1], np.diff(starts).max()
    ints, floats = np.empty((n_steps, 3), np.int32), np.empty((n_steps, 5), np.float32)
    covers, shapes, means = np.empty((n_steps, 2)), np.empty((n_trees, 3), np.int64), np.empty(n_trees)
    teams = host.teams(min(n_trees, n_steps // STEPS_PER_THREAD))
    path = _Path(
        np.empty((teams, largest, 3), np.int64),
        np.empty((teams, largest, 2)),
        np.zeros((teams, ensemble.n_features), np.int32),
    )
    host.launch(_walk, teams, nodes, starts, path, ints, floats, covers, shapes, means)

    lengths, depths, distinct = shapes.T
    points = np.array([points_needed(count) for count in distinct.tolist()])
    ends = np.cumsum(2 * points * lengths)
    layout = np.column_stack([2 * starts[:-1], 2 * starts[:-1] + lengths, points, ends - 2 * points * lengths])
    plan = Plan(ints, floats, np.empty(ends[-1] + 1, np.float32), layout)
    rules = np.zeros((points.max() + 1, 2, points.max()))
    for count in set(points.tolist()):
        rules[count, :, :count] = _gauss_legendre(count)
    host.launch(_tabulate, teams, plan, covers, rules)
    return Planned(plan, int(depths.max()), int(points.max()), float(means.sum()))


@cache
def points_needed(distinct: int) -> int:
    """The fewest points that integrate the steepest product of this many factors, d·(1 − t)^(d − 1), accurately."""
    count = 1
    while 2 * count < distinct:
        t, weights = _gauss_legendre(count)
        if abs(weights @ (distinct * t ** (distinct - 1)) - 1) < _TOLERANCE:
            break
        count += 1
    return count


@cache
def _gauss_legendre(count: int) -> tuple[np.ndarray, np.ndarray]:
    points, weights = np.polynomial.legendre.leggauss(count)
    return (points + 1) / 2, weights / 2


class _Path(NamedTuple):
    """A row for each team."""

    edges: Array  # for each depth: the node, the step that entered it, and the distinct features so far
    covers: Array  # for each depth: z, and the node's share of the tree's cover
    latest: Array  # for each feature: the depth of its last edge on the path, or 0


@host_kernel
def _walk(
    team: Team,
    nodes: Nodes,
    starts: Array,
    path: _Path,
    ints: Array,
    floats: Array,
    covers: Array,
    shapes: Array,
    means: Array,
) -> None:
    edges, shares, latest = path.edges[team.number], path.covers[team.number], path.latest[team.number]
    for tree in jobs(team, len(means)):
        root = starts[tree]
        step, depth, deepest, distinct = 2 * root, 0, 0, 0
        edges[0, 0], edges[0, 2], shares[0, 0], shares[0, 1] = root, 0, 1.0, 1.0
        mean = np.float64(nodes.value[root]) if nodes.left[root] == LEAF else 0.0
        finished = -1  # the child that the walk has just come back from
        while depth >= 0:
            node = edges[depth, 0]
            left = root + nodes.left[node]
            if nodes.left[node] == LEAF or finished == left + 1:
                if depth > 0:
                    entered = edges[depth, 1]
                    _write_leaving(ints, covers, step, entered)
                    latest[ints[entered, COLUMN]] = ints[entered, EARLIER]
                    step += 1
                finished, depth = node, depth - 1
                continue
            child = left + 1 if finished == left else left
            if nodes.left[child] == LEAF and nodes.value[child] == 0:  # It adds nothing: half of a forest's leaves.
                finished = child
                continue
            feature, earlier = nodes.feature[node], latest[nodes.feature[node]]
            both = np.float64(nodes.cover[left]) + nodes.cover[left + 1]
            ratio = nodes.cover[child] / both if both > 0 else 0.5
            depth += 1
            latest[feature] = depth
            edges[depth, 0], edges[depth, 1] = child, step
            edges[depth, 2] = edges[depth - 1, 2] + (1 if earlier == 0 else 0)
            shares[depth, 0], shares[depth, 1] = shares[earlier, 0] * ratio, shares[depth - 1, 1] * ratio
            ints[step, DEPTH], ints[step, EARLIER], ints[step, COLUMN] = depth, earlier, feature
            covers[step, 0], covers[step, 1] = shares[earlier, 0], shares[depth, 0]
            floats[step, THRESHOLD], floats[step, RATIO] = nodes.threshold[node], ratio
            floats[step, IF_BELOW] = child == left
            floats[step, IF_MISSING] = (child == left) == nodes.missing_left[node]
            floats[step, VALUE] = nodes.value[child] if nodes.left[child] == LEAF else 0
            mean += floats[step, VALUE] * shares[depth, 1]
            deepest, distinct = max(deepest, depth), max(distinct, edges[depth, 2])
            step += 1
        shapes[tree, 0], shapes[tree, 1], shapes[tree, 2], means[tree] = step - 2 * root, deepest, distinct, mean


@routine
def _write_leaving(ints: Array, covers: Array, step: int, entered: int) -> None:
    ints[step, DEPTH], ints[step, EARLIER] = -ints[entered, DEPTH], ints[entered, EARLIER]
    ints[step, COLUMN] = ints[entered, COLUMN]
    covers[step, 0], covers[step, 1] = covers[entered, 0], covers[entered, 1]


@host_kernel
def _tabulate(team: Team, plan: Plan, covers: Array, rules: Array) -> None:
    for tree in jobs(team, len(plan.trees)):
        count, cell = plan.trees[tree, 2], plan.trees[tree, 3]
        for step in range(plan.trees[tree, 0], plan.trees[tree, 1]):
            before, z = covers[step, 0], covers[step, 1]
            for point in range(count):
                t, weight = rules[count, 0, point], rules[count, 1, point]
                old, new = t + (1 - t) * before, t + (1 - t) * z
                if plan.ints[step, DEPTH] > 0:
                    follows, leaves = new / old, (1 - t) * z / old
                else:
                    # (1 − z) / new − (1 − before) / old, and −1 / (1 − t) − (1 − before) / old, without cancellation
                    follows, leaves = weight * (before - z) / (old * new), -weight / ((1 - t) * old)
                plan.tables[cell], plan.tables[cell + 1] = follows, leaves
                cell += 2
