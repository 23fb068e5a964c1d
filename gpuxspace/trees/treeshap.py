"""The native TreeSHAP kernel, with one row in each lane. `shap_plan.py` explains the method."""

from typing import NamedTuple

import numpy as np

from gpuxspace.device.devices import Device, Strided, slices
from gpuxspace.device.kernels import kernel, routine
from gpuxspace.device.lanes import accumulate, fused, load, prefetch, splat, store, where
from gpuxspace.device.progress import tracked
from gpuxspace.device.team import Array, Team, float32, jobs, spread, sync, uint64
from gpuxspace.trees.ensemble import Ensemble
from gpuxspace.trees.explanations import Explanations
from gpuxspace.trees.shap_groups import SLOT, TREE, Groups, group_trees
from gpuxspace.trees.shap_plan import (
    COLUMN,
    DEPTH,
    EARLIER,
    IF_BELOW,
    IF_MISSING,
    RATIO,
    STEPS_PER_THREAD,
    THRESHOLD,
    VALUE,
    Plan,
    Planned,
    plan_trees,
    points_needed,
)

ROWS = 32

_NODES_AT_ONCE = 1 << 18  # This bounds the tables' memory.
_USUAL_DEPTH = 64  # Fully grown trees at TCGA's size stay below it.
_NEGLIGIBLE = float32(1e-20)  # Products stop shrinking here: subnormal numbers are slow.
_COLUMNS_AT_ONCE, _COLUMNS_ADDED = 128, 16


class _Workspace(NamedTuple):
    """Within a row, the lane is the last axis."""

    inputs: Array  # for each tile at work, [slot] float32
    credit: Array  # the same in float64, since a feature can be credited millions of times
    stack: Array  # for each team, [depth]: whether the row is on the path for that feature, then [point][product, sum]


def tree_shap(device: Device, ensemble: Ensemble, values: Array, rows: np.ndarray) -> Explanations:
    """Explain some rows of a float32 matrix on the device. The result stays there."""
    columns = ensemble.used_features()
    narrow = ensemble.restricted_to(columns)
    out = device.xp.empty((len(rows), len(columns)), np.float32)
    matrix, chosen = device.strided(values), device.put(rows, np.int64)
    base_value = ensemble.intercept
    shares = slices(ensemble.n_trees, max(1, _NODES_AT_ONCE * ensemble.n_trees // int(ensemble.starts[-1])))
    for trees in tracked(shares, "explaining", len(shares)):
        by_slot, groups = group_trees(narrow.part(trees), columns, device.tree_groups)
        planned = plan_trees(device.host, by_slot)
        base_value += planned.expected
        if out.size:
            _run_plan(device, planned, groups, matrix, chosen, out, trees.start > 0)
    return Explanations(out, columns, base_value)


def scratch_needed(device: Device, n_rows: int, n_features: int, n_trees: int, n_nodes: int) -> int:
    """A generous estimate of the bytes that explaining takes, besides its input and its result."""
    n_groups, planned = min(n_trees, device.tree_groups), min(n_nodes, _NODES_AT_ONCE)
    depth = min(_USUAL_DEPTH, n_nodes // n_trees)
    tile_bytes = _tile_bytes(min(planned // 2, n_groups * n_features), n_groups, depth, points_needed(depth))
    step_bytes = 32 + 8 * points_needed(depth)
    return 2 * planned * step_bytes + device.teams(-(-n_rows // ROWS), tile_bytes) * tile_bytes


def _tile_bytes(n_slots: int, n_groups: int, depth: int, points: int) -> int:
    return ROWS * (12 * n_slots + 4 * n_groups * (depth + 1) * (1 + 2 * points))


def _run_plan(
    device: Device, planned: Planned, groups: Groups, matrix: Strided, rows: Array, out: Array, add: bool
) -> None:
    """A team explains a tile of rows by a group of trees. Several groups' credits are then added in their order."""
    n_groups, level = len(groups.bounds) - 1, (1 + 2 * planned.points) * ROWS
    width, height = len(groups.features) * ROWS, (planned.depth + 1) * level
    grain = 1 + STEPS_PER_THREAD // (1 + len(planned.plan.ints))
    tile_bytes = _tile_bytes(len(groups.features), n_groups, planned.depth, planned.points)
    tiles = device.teams(-(-len(rows) // ROWS), tile_bytes, grain=grain)
    work = _Workspace(
        device.scratch((tiles, width), np.float32),
        device.scratch((tiles, width), np.float64),
        device.scratch((tiles * n_groups, height), np.float32),
    )
    plan, bounds, features = (
        Plan(*map(device.put, planned.plan)),
        device.put(groups.bounds),
        device.put(groups.features),
    )
    if n_groups == 1:
        device.launch(_explain, tiles, plan, bounds, features, matrix, rows, work, level, out, add)
        return
    starts, slots = device.put(groups.starts), device.put(groups.slots)
    for wave in slices(len(rows), tiles * ROWS):
        count, part = -(-(wave.stop - wave.start) // ROWS), out[wave]
        device.launch(_explain, count * n_groups, plan, bounds, features, matrix, rows[wave], work, level, part, add)
        device.run(_add_groups, count * -(-out.shape[1] // _COLUMNS_ADDED), work.credit, starts, slots, part, add)


@kernel(gpu_threads=ROWS)
def _explain(
    team: Team,
    plan: Plan,
    bounds: Array,
    features: Array,
    matrix: Strided,
    rows: Array,
    work: _Workspace,
    level: int,
    out: Array,
    add: bool,
) -> None:
    """With one group, this fills `out`. With several, each tile needs a row of `work`, and its credit stays there."""
    n_groups = len(bounds) - 1
    place, group = team.number // n_groups, team.number % n_groups
    inputs, credit, stack = work.inputs[place], work.credit[place], work.stack[team.number]
    for tile in range(place, (len(rows) + ROWS - 1) // ROWS, team.total // n_groups):
        _gather(matrix, rows, tile * ROWS, features, bounds[group, SLOT], bounds[group + 1, SLOT], inputs, credit)
        for cell in range(0, level, ROWS):
            store(stack, cell, splat(1, ROWS))
        for tree in range(bounds[group, TREE], bounds[group + 1, TREE]):
            points, table = plan.trees[tree, 2], plan.trees[tree, 3]
            for step in range(plan.trees[tree, 0], plan.trees[tree, 1]):
                ints = plan.ints[uint64(step)]
                if ints[DEPTH] > 0:
                    _enter(ints, plan.floats[uint64(step)], plan.tables, table, points, inputs, stack, level)
                else:
                    _leave(ints, plan.tables, table, points, credit, stack, level)
                table += 2 * points
        if n_groups == 1:
            _scatter(credit, out, tile * ROWS, add)


@kernel()
def _add_groups(team: Team, credit: Array, starts: Array, slots: Array, out: Array, add: bool) -> None:
    n_rows, n_columns = out.shape
    across = (n_columns + _COLUMNS_ADDED - 1) // _COLUMNS_ADDED
    for job in jobs(team, (n_rows + ROWS - 1) // ROWS * across):
        tile, first = job // across, job % across * _COLUMNS_ADDED
        for cell in spread(first * ROWS, min(first + _COLUMNS_ADDED, n_columns) * ROWS):
            column, lane, total = cell // ROWS, cell % ROWS, 0.0
            for position in range(starts[column], starts[column + 1]):
                total += credit[tile, slots[position] * ROWS + lane]
            if tile * ROWS + lane < n_rows:
                _deliver(out[tile * ROWS + lane], column, total, add)


@routine
def _enter(
    ints: Array, floats: Array, tables: Array, table: int, points: int, inputs: Array, stack: Array, level: int
) -> None:
    x = load(inputs, ints[COLUMN] * ROWS, ROWS)
    above = where(x > floats[THRESHOLD], float32(1) - floats[IF_BELOW], floats[IF_MISSING])
    before = load(stack, ints[EARLIER] * level, ROWS)
    follows = before * where(x <= floats[THRESHOLD], floats[IF_BELOW], above)
    leaves, left_earlier = before - follows, (float32(1) - before) * floats[RATIO]
    cell, value = ints[DEPTH] * level, floats[VALUE]
    store(stack, cell, follows)
    for point in range(points):
        entry, here = uint64(table + 2 * point), cell + (1 + 2 * point) * ROWS
        factor = fused(follows, tables[entry], fused(leaves, tables[entry + uint64(1)], left_earlier))
        product = fused(load(stack, here - level, ROWS), factor, _NEGLIGIBLE)
        store(stack, here, product)
        store(stack, here + ROWS, product * value)


@routine
def _leave(ints: Array, tables: Array, table: int, points: int, credit: Array, stack: Array, level: int) -> None:
    cell = -ints[DEPTH] * level
    if_follows = if_leaves = splat(0, ROWS)
    for point in range(points):
        entry, here = uint64(table + 2 * point), cell + (2 + 2 * point) * ROWS
        below = load(stack, here, ROWS)
        if_follows = fused(below, tables[entry], if_follows)
        if_leaves = fused(below, tables[entry + uint64(1)], if_leaves)
        store(stack, here - level, load(stack, here - level, ROWS) + below)
    follows = load(stack, cell, ROWS)
    leaves = load(stack, ints[EARLIER] * level, ROWS) - follows
    accumulate(credit, ints[COLUMN] * ROWS, fused(follows, if_follows, leaves * if_leaves))


@routine
def _gather(
    matrix: Strided, rows: Array, first: int, features: Array, low: int, high: int, inputs: Array, credit: Array
) -> None:
    """Fill the slots from `low` to `high` with a tile's values, and clear their credit."""
    own = credit[low * ROWS : high * ROWS]
    for cell in spread(0, len(own)):
        own[cell] = 0
    for start in range(low, high, _COLUMNS_AT_ONCE):
        stop = min(start + _COLUMNS_AT_ONCE, high)
        for lane in range(ROWS):
            offset = rows[min(first + lane, len(rows) - 1)] * matrix.row_step  # Spare lanes repeat the last row.
            for slot in spread(start, stop):
                ahead = features[uint64(min(slot + _COLUMNS_AT_ONCE, high - 1))]
                prefetch(matrix.flat, offset + ahead * matrix.column_step)
                cell = uint64(offset + features[uint64(slot)] * matrix.column_step)
                inputs[uint64(slot * ROWS + lane)] = matrix.flat[cell]
    sync()


@routine
def _scatter(credit: Array, out: Array, first: int, add: bool) -> None:
    sync()
    n_rows, n_columns = out.shape
    for start in range(0, n_columns, _COLUMNS_AT_ONCE):
        for lane in range(min(ROWS, n_rows - first)):
            row = out[first + lane]
            for column in spread(start, min(start + _COLUMNS_AT_ONCE, n_columns)):
                _deliver(row, column, credit[uint64(column * ROWS + lane)], add)
    sync()


@routine
def _deliver(row: Array, column: int, total: float, add: bool) -> None:
    row[uint64(column)] = total + row[uint64(column)] if add else total
