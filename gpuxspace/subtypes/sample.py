"""Cases and controls, ready for a recipe."""

from typing import NamedTuple

import numpy as np

from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device
from gpuxspace.subtypes.background import Background


class Sample(NamedTuple):
    rows: Rows
    is_case: np.ndarray
    groups: np.ndarray | None = None  # an integer for each row
    background: Background | None = None  # if it is known from an earlier fit

    @property
    def cases(self) -> np.ndarray:
        return np.flatnonzero(self.is_case)

    @property
    def controls(self) -> np.ndarray:
        return np.flatnonzero(~self.is_case)

    @property
    def patients(self) -> np.ndarray:
        """The groups; without any, each row is its own."""
        return np.arange(len(self.is_case)) if self.groups is None else self.groups

    def subset(self, positions: np.ndarray) -> "Sample":
        groups = None if self.groups is None else self.groups[positions]
        return Sample(self.rows.subset(positions), self.is_case[positions], groups)

    def loaded(self, device: Device) -> "Sample":
        return self._replace(rows=self.rows.loaded(device))

    def at_most(self, count: int, seed: int) -> np.ndarray:
        """Ascending positions of about this many rows, in whole groups. The rarer class may take up to half."""
        if len(self.is_case) <= count:
            return np.arange(len(self.is_case))
        order, sizes = self.shuffled(np.random.default_rng(seed)), np.bincount(self.is_case)
        rarer = min(int(sizes.min()), count // 2)
        quotas = (rarer, count - rarer) if sizes[0] <= sizes[1] else (count - rarer, rarer)
        return np.sort(np.concatenate([order[self.is_case[order] == kind][: quotas[kind]] for kind in (0, 1)]))

    def shuffled(self, rng: np.random.Generator) -> np.ndarray:
        """A random order of the rows in which each group's are adjacent."""
        if self.groups is None:
            return rng.permutation(len(self.is_case))
        return np.argsort(rng.permutation(self.groups.max() + 1)[self.groups], kind="stable")
