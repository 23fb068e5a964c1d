"""Cases and controls, ready for a recipe."""

from typing import NamedTuple

import numpy as np

from gpuxspace.cohort.moments import Moments
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device
from gpuxspace.device.team import Array

MIN_CASES, MIN_CONTROLS = 10, 5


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

    def holding(self, values: Array) -> "CaseControl":
        """The same samples, with these prepared values."""
        return self._replace(rows=Rows.ready(values, assays=self.rows.assays))

    def by_assay(self) -> list["AssaySamples"]:
        """Among several assays, one with too few controls goes without them."""
        if self.rows.assays is None:
            return [AssaySamples(name, span, rows, self) for name, (rows, span) in self.rows.by_assay().items()]
        parts = []
        for name, (rows, span) in self.rows.by_assay().items():
            if (~self.is_case[rows]).sum() < MIN_CONTROLS:
                rows = rows[self.is_case[rows]]
            own = self.subset(rows)
            parts.append(AssaySamples(name, span, rows, own._replace(rows=own.rows.within(span).as_one_matrix())))
        return parts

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


class AssaySamples(NamedTuple):
    """The samples that have one assay, with only its features."""

    name: str
    span: slice  # its columns, among every assay's
    positions: np.ndarray  # among all the samples
    samples: CaseControl

    def cases_among(self, everyone: CaseControl) -> np.ndarray:
        return np.searchsorted(everyone.cases, self.positions[self.samples.is_case])

    def own(self, moments: Moments) -> Moments:
        """From moments of every assay's features, whose first class is the controls."""
        is_kept = np.r_[self.samples.has_controls, np.ones(len(moments.count) - 1)][:, None]
        return Moments(*(each[:, self.span] if is_kept.all() else each[:, self.span] * is_kept for each in moments))
