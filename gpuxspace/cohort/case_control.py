"""Cases and controls, ready for a recipe."""

from typing import NamedTuple

import numpy as np

from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device
from gpuxspace.device.team import Array


class CaseControl(NamedTuple):
    """Samples, each of which is a case or a control."""

    rows: Rows
    is_case: np.ndarray
    groups: np.ndarray | None = None  # an integer for each sample

    @property
    def size(self) -> int:
        return len(self.is_case)

    @property
    def cases(self) -> np.ndarray:
        return np.flatnonzero(self.is_case)

    @property
    def controls(self) -> np.ndarray:
        return np.flatnonzero(~self.is_case)

    @property
    def has_controls(self) -> bool:
        return not self.is_case.all()

    @property
    def patients(self) -> np.ndarray:
        """The groups; without any, each sample is its own."""
        return np.arange(self.size) if self.groups is None else self.groups

    @property
    def values(self) -> Array:
        """Once they are loaded."""
        assert self.rows.are_as_stored
        return self.rows.stored.values

    def subset(self, positions: np.ndarray) -> "CaseControl":
        groups = None if self.groups is None else self.groups[positions]
        return CaseControl(self.rows.subset(positions), self.is_case[positions], groups)

    def loaded(self, device: Device) -> "CaseControl":
        return self._replace(rows=self.rows.loaded(device))

    def subsample(self, count: int, seed: int) -> np.ndarray:
        """Ascending positions of about this many samples, in whole groups. The rarer class may take up to half."""
        if self.size <= count:
            return np.arange(self.size)
        order = self._shuffled(np.random.default_rng(seed))
        controls, cases = order[~self.is_case[order]], order[self.is_case[order]]
        rarer, commoner = (controls, cases) if len(controls) <= len(cases) else (cases, controls)
        rarer = rarer[: count // 2]
        return np.sort(np.concatenate([rarer, commoner[: count - len(rarer)]]))

    def _shuffled(self, rng: np.random.Generator) -> np.ndarray:
        """A random order of the samples in which each group's are adjacent."""
        if self.groups is None:
            return rng.permutation(self.size)
        return np.argsort(rng.permutation(self.groups.max() + 1)[self.groups], kind="stable")
