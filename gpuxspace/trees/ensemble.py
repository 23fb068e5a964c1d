"""The one form that every trainer yields and every explainer takes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuxspace.device.team import Array

LEAF = -1
LARGEST = float(np.finfo(np.float32).max)


class Nodes(NamedTuple):
    """Flat arrays with an entry for each node. A child's index counts from the root of its tree."""

    left: Array  # int32; LEAF at a leaf. The right child is the next node.
    feature: Array  # int32
    threshold: Array  # float32; a row goes left if its value is at most this
    missing_left: Array  # bool
    cover: Array  # float32; the training weight that reached the node
    value: Array  # float32; what a leaf adds to the output


NODE_TYPES = Nodes(np.int32, np.int32, np.float32, np.bool_, np.float32, np.float32)


class Ensemble(NamedTuple):
    """Trees on the host. The output for a row is `intercept` plus the value of its leaf in each tree."""

    nodes: Nodes
    starts: np.ndarray  # (trees + 1,) where each tree's nodes begin
    intercept: float
    n_features: int

    @classmethod
    def of(cls, trees: Sequence[Nodes], n_features: int) -> "Ensemble":
        fields = zip(zip(*trees, strict=True), NODE_TYPES, strict=True)
        nodes = Nodes(*(np.concatenate(parts).astype(dtype, copy=False) for parts, dtype in fields))
        return cls(nodes, np.cumsum([0, *(len(tree.left) for tree in trees)]), 0.0, n_features)

    @property
    def n_trees(self) -> int:
        return len(self.starts) - 1

    def tree(self, index: int) -> Nodes:
        return Nodes(*(field[self.starts[index] : self.starts[index + 1]] for field in self.nodes))

    def part(self, trees: slice) -> "Ensemble":
        if trees.stop - trees.start == self.n_trees:
            return self
        starts = self.starts[trees.start : trees.stop + 1]
        nodes = Nodes(*(field[starts[0] : starts[-1]] for field in self.nodes))
        return self._replace(nodes=nodes, starts=starts - starts[0])

    def depth(self) -> int:
        """The most splits on a path."""
        depth, roots, reached = 0, self.starts[:-1], self.starts[:-1]
        while (splits := self.nodes.left[reached] != LEAF).any():
            left = roots[splits] + self.nodes.left[reached[splits]]
            depth, roots, reached = depth + 1, np.tile(roots[splits], 2), np.r_[left, left + 1]
        return depth

    def used_features(self) -> np.ndarray:
        return np.flatnonzero(np.bincount(self.nodes.feature[self.nodes.left != LEAF]))

    def restricted_to(self, columns: np.ndarray) -> "Ensemble":
        """The same model, for a matrix of only these sorted columns, which include the used ones."""
        position = np.zeros(self.n_features, np.int32)
        position[columns] = np.arange(len(columns))
        return self._replace(nodes=self.nodes._replace(feature=position[self.nodes.feature]), n_features=len(columns))

    def widened(self, columns: np.ndarray, n_features: int) -> "Ensemble":
        """The same model, for a wider matrix in which its features are these columns."""
        feature = columns[self.nodes.feature].astype(np.int32)
        return self._replace(nodes=self.nodes._replace(feature=feature), n_features=n_features)
