"""The native TreeSHAP kernel, with one row in each lane. `shap_plan.py` explains the method."""

from typing import NamedTuple

import numpy as np

from gpuxspace.device.devices import Device, Strided, slices
from gpuxspace.device.kernels import kernel, routine
from gpuxspace.device.lanes import accumulate, fused, load, prefetch, splat, store, where
from gpuxspace.device.team import Array, Team, float32, jobs, spread, sync, uint64
from gpuxspace.trees.ensemble import Ensemble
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
    plan_trees,
)

ROWS = 32

_NODES_AT_ONCE = 1 << 18  # This bounds the tables' memory.
_NEGLIGIBLE = float32(1e-20)  # Products stop shrinking here: subnormal numbers are slow.
_COLUMNS_AT_ONCE = 128


class Shap(NamedTuple):
    values: Array  # (rows, used features) float32
    columns: np.ndarray  # the used features, ascending
    base_value: float


class _Workspace(NamedTuple):
    """A row for each team; within it, the lane is the last axis."""

    inputs: Array  # [column] float32
    credit: Array  # [column] float64, since a feature can be credited millions of times
    stack: Array  # [depth]: whether the row is still on the path for that edge's feature, then [point][product, sum]


def tree_shap(device: Device, ensemble: Ensemble, values: Array, rows: np.ndarray) -> Shap:
    """Explain some rows of a float32 matrix on the device. The result stays there."""
    columns = ensemble.used_features()
    narrow = ensemble.restricted_to(columns)
    out = device.xp.empty((len(rows), len(columns)), np.float32)
    source = (device.strided(values), device.put(rows, np.int64), device.put(columns, np.int64))
    base_value = ensemble.intercept
    for trees in slices(ensemble.n_trees, max(1, _NODES_AT_ONCE * ensemble.n_trees // int(ensemble.starts[-1]))):
        planned = plan_trees(device.host, narrow, trees)
        base_value += planned.expected
        if out.size == 0:
            continue
        level = (1 + 2 * planned.points) * ROWS
        width, height = len(columns) * ROWS, (planned.depth + 1) * level
        grain = 1 + STEPS_PER_THREAD // (1 + len(planned.plan.ints))
        teams = device.teams(-(-len(rows) // ROWS), 12 * width + 4 * height, grain=grain)
        work = _Workspace(
            device.scratch((teams, width), np.float32),
            device.scratch((teams, width), np.float64),
            device.scratch((teams, height), np.float32),
        )
        plan = Plan(*(device.put(part) for part in planned.plan))
        device.launch(_explain, teams, plan, *source, work, level, out, trees.start > 0)
    return Shap(out, columns, base_value)


@kernel(gpu_threads=ROWS)
def _explain(
    team: Team, plan: Plan, matrix: Strided, rows: Array, columns: Array, work: _Workspace, level: int, out: Array,
    add: bool,
) -> None:  # fmt: skip
    inputs, credit, stack = work.inputs[team.number], work.credit[team.number], work.stack[team.number]
    for tile in jobs(team, (len(rows) + ROWS - 1) // ROWS):
        first = tile * ROWS
        _gather(matrix, rows, first, columns, inputs, credit)
        for cell in range(0, level, ROWS):
            store(stack, cell, splat(1, ROWS))
        for tree in range(len(plan.trees)):
            points, table = plan.trees[tree, 2], plan.trees[tree, 3]
            for step in range(plan.trees[tree, 0], plan.trees[tree, 1]):
                ints = plan.ints[uint64(step)]
                if ints[DEPTH] > 0:
                    _enter(ints, plan.floats[uint64(step)], plan.tables, table, points, inputs, stack, level)
                else:
                    _leave(ints, plan.tables, table, points, credit, stack, level)
                table += 2 * points
        _scatter(credit, out, first, add)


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
def _gather(matrix: Strided, rows: Array, first: int, columns: Array, inputs: Array, credit: Array) -> None:
    for cell in spread(0, len(credit)):
        credit[cell] = 0
    for start in range(0, len(columns), _COLUMNS_AT_ONCE):
        stop = min(start + _COLUMNS_AT_ONCE, len(columns))
        for lane in range(ROWS):
            offset = rows[min(first + lane, len(rows) - 1)] * matrix.row_step  # Spare lanes repeat the last row.
            for column in spread(start, stop):
                ahead = columns[uint64(min(column + _COLUMNS_AT_ONCE, len(columns) - 1))]
                prefetch(matrix.flat, offset + ahead * matrix.column_step)
                cell = uint64(offset + columns[uint64(column)] * matrix.column_step)
                inputs[uint64(column * ROWS + lane)] = matrix.flat[cell]
    sync()


@routine
def _scatter(credit: Array, out: Array, first: int, add: bool) -> None:
    sync()
    n_rows, n_columns = out.shape
    for start in range(0, n_columns, _COLUMNS_AT_ONCE):
        for lane in range(min(ROWS, n_rows - first)):
            row = out[first + lane]
            for column in spread(start, min(start + _COLUMNS_AT_ONCE, n_columns)):
                total = credit[uint64(column * ROWS + lane)]
                row[uint64(column)] = total + row[uint64(column)] if add else total
    sync()
