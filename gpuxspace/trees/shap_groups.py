"""Cut trees into groups that TreeSHAP can explain side by side.

Each group has a *slot* for each feature that it uses, so groups write to different places, and together need no more
room than the trees have splits.
"""

from typing import NamedTuple

import numpy as np

from gpuxspace.trees.ensemble import LEAF, Ensemble

TREE, SLOT = range(2)


class Groups(NamedTuple):
    """All int64. A column is a position among the explained features."""

    bounds: np.ndarray  # (groups + 1, 2): where each group's trees and slots begin
    features: np.ndarray  # each slot's feature in the matrix
    slots: np.ndarray | None = None  # by column, and then by group; with one group, the slots are the columns
    starts: np.ndarray | None = None  # (columns + 1,) where each column begins in `slots`


def group_trees(by_column: Ensemble, features: np.ndarray, most: int) -> tuple[Ensemble, Groups]:
    """The same trees with slots for features, and at most so many groups. `features` has each column's feature."""
    n_trees, n_columns, nodes = by_column.n_trees, len(features), by_column.nodes
    size = -(-n_trees // most)
    if size == n_trees or n_columns == 0:
        return by_column, Groups(np.array([[0, 0], [n_trees, n_columns]]), features)
    first_trees, splits = np.r_[np.arange(0, n_trees, size), n_trees], nodes.left != LEAF
    group_of = np.repeat(np.arange(n_trees) // size, np.diff(by_column.starts))[splits]
    keys, slot_of = np.unique(group_of * n_columns + nodes.feature[splits], return_inverse=True)
    groups, columns = np.divmod(keys, n_columns)
    slotted = np.zeros_like(nodes.feature)
    slotted[splits] = slot_of
    bounds = np.column_stack([first_trees, np.searchsorted(groups, np.arange(len(first_trees)))])
    starts = np.r_[0, np.cumsum(np.bincount(columns, minlength=n_columns))]
    by_slot = by_column._replace(nodes=nodes._replace(feature=slotted), n_features=len(keys))
    return by_slot, Groups(bounds, features[columns], np.argsort(columns, kind="stable"), starts)
