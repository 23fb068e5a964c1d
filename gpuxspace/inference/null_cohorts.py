"""Null cohorts of one assay or of several."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.device.devices import Device
from gpuxspace.device.team import Array
from gpuxspace.inference.null import GaussianCopula
from gpuxspace.parameters import NullParameters


class _Stratum(NamedTuple):
    """The cases that have the same assays."""

    cases: np.ndarray  # positions among the samples
    copulas: list[tuple[slice, GaussianCopula]]  # for each assay's columns


class OnePopulation(NamedTuple):
    """A stratum's assays all get one rotation, which keeps the correlations between them.

    Strata are not mixed, so whatever goes with having an assay is in the null too, and is no evidence.
    """

    strata: list[_Stratum]

    @classmethod
    def of(cls, device: Device, samples: CaseControl, tuning: NullParameters) -> "OnePopulation":
        spans = {name: span for name, (_, span) in samples.rows.by_assay().items()}
        assays, strata = samples.rows.assays, []
        patterns = [(list(spans), slice(None))] if assays is None else assays.of_samples(samples.cases).patterns()
        for names, members in patterns:
            cases = samples.cases[members]
            groups, rows = None if samples.groups is None else samples.groups[cases], device.put(cases)
            copulas = [
                (spans[name], GaussianCopula.of(device, samples.values[rows, spans[name]], groups, tuning))
                for name in names
            ]
            strata.append(_Stratum(cases, copulas))
        return cls(strata)

    def draw(self, device: Device, rng: np.random.Generator, out: Array, tuning: NullParameters) -> None:
        """Write new cases over those of a copy of the samples' values."""
        for cases, copulas in self.strata:
            start = rng.bit_generator.state
            for span, copula in copulas:
                rng.bit_generator.state = start
                copula.draw(device, rng, out[:, span], cases, tuning)

    def moved(self, move: Callable[[Array], Array]) -> "OnePopulation":
        return OnePopulation(
            [_Stratum(cases, [(span, each.moved(move)) for span, each in copulas]) for cases, copulas in self.strata]
        )
