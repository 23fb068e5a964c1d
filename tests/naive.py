"""Slow and obvious versions, as oracles."""

from itertools import combinations
from math import factorial

import numpy as np


def expectation(tree, row, known, node=0):
    """The tree's output when only some features are known, and the rest follow the training cover."""
    left = tree.left[node]
    if left < 0:
        return float(tree.value[node])
    if tree.feature[node] in known:
        value = row[tree.feature[node]]
        goes_left = tree.missing_left[node] if np.isnan(value) else value <= tree.threshold[node]
        return expectation(tree, row, known, left + (not goes_left))
    weights = tree.cover[left : left + 2].astype(float)
    return weights @ [expectation(tree, row, known, child) for child in (left, left + 1)] / weights.sum()


def output(ensemble, row, known=None):
    known = range(len(row)) if known is None else known
    return ensemble.intercept + sum(expectation(ensemble.tree(t), row, known) for t in range(ensemble.n_trees))


def shapley(ensemble, row):
    p = len(row)
    worth = {team: output(ensemble, row, team) for size in range(p + 1) for team in combinations(range(p), size)}
    values = np.zeros(p)
    for team, without in worth.items():
        for feature in set(range(p)).difference(team):
            weight = factorial(len(team)) * factorial(p - len(team) - 1) / factorial(p)
            values[feature] += weight * (worth[tuple(sorted((*team, feature)))] - without)
    return values


def best_gini(column, weights, is_case):
    """The least weighted impurity of any split, with missing values sent either way."""

    def impurity(side):
        total, cases = weights[side].sum(), weights[side & is_case].sum()
        return 2 * cases * (total - cases) / total if total else np.inf

    sides = [column <= cut for cut in np.unique(column[~np.isnan(column)])]
    return min(impurity(side) + impurity(~side) for side in [*sides, *(side | np.isnan(column) for side in sides)])
