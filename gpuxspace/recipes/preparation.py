"""What every recipe is given: the cohort, and the part of it that is held on the device."""

from dataclasses import dataclass

import numpy as np

from gpuxspace.caching import cached_property
from gpuxspace.cohort.case_control import AssaySamples, CaseControl
from gpuxspace.cohort.moments import Moments
from gpuxspace.device.devices import Device
from gpuxspace.device.team import Array
from gpuxspace.options import Settings
from gpuxspace.parameters import SizeParameters


@dataclass
class Prepared:
    device: Device
    everyone: CaseControl
    positions: np.ndarray  # of the samples that the views are fitted on: all of them, unless they are very many
    part: CaseControl  # those samples, loaded unless they stay sparse
    depths: np.ndarray | None = None  # (those samples, assays): total counts, where they became log-CPM
    edges: Array | None = None  # of the forest's bins, which all refits share

    @classmethod
    def of(cls, device: Device, samples: CaseControl, settings: Settings) -> "Prepared":
        positions = samples.subsample(samples_prepared(samples, settings), settings.seed)
        part = samples.subset(positions)
        transforms = part.rows.transformation.names
        depths = np.empty((part.size, len(transforms))) if "log-cpm" in transforms else None
        if not stays_sparse(part, settings):
            return cls(device, samples, positions, part._replace(rows=part.rows.loaded(device, depths)), depths)
        prepared = cls(device, samples, positions, part, depths)
        prepared.moments = part.rows.moments(device, part.is_case, depths=depths)
        return prepared

    @cached_property
    def moments(self) -> Moments:
        """Of the part's controls, and of its cases."""
        return self.part.rows.moments(self.device, self.part.is_case)

    @cached_property
    def assays(self) -> list[AssaySamples]:
        """Of the part."""
        return self.part.by_assay()

    def moments_of(self, assay: AssaySamples) -> Moments:
        return assay.own(self.moments)

    @property
    def cases(self) -> np.ndarray:
        """The part's cases, as positions among all the cases."""
        return np.searchsorted(self.everyone.cases, self.positions[self.part.is_case])

    @property
    def is_whole(self) -> bool:
        return self.part.size == self.everyone.size

    def keep_together(self, groups: np.ndarray) -> None:
        """Give every sample a group."""
        self.everyone = self.everyone._replace(groups=groups)
        self.part = self.part._replace(groups=groups[self.positions])
        self.assays = self.part.by_assay()


def stays_sparse(samples: CaseControl, settings: Settings) -> bool:
    """A sparse matrix is not made dense for a recipe that will see only some of its features."""
    is_screened = settings.recipe == "default" and samples.rows.shape[1] > settings.parameters.size.screened_features
    return is_screened and samples.rows.stay_sparse


def samples_prepared(samples: CaseControl, settings: Settings) -> int:
    limits = settings.parameters.size
    if settings.recipe == "paper" and is_exact(samples, limits):
        return samples.size
    return _samples_fitted(samples.rows.shape, limits)


def is_exact(samples: CaseControl, limits: SizeParameters) -> bool:
    """Whether the paper's recipe can link every case."""
    n_samples, n_features = shape = samples.rows.shape
    fits = n_samples * n_features <= limits.max_linked_values or _samples_fitted(shape, limits) == n_samples
    return fits and len(samples.cases) <= limits.max_linked_cases


def _samples_fitted(shape: tuple[int, int], limits: SizeParameters) -> int:
    n_samples, n_features = shape
    affordable = max(limits.min_fitted_samples, limits.max_fitted_values // n_features)
    return min(n_samples, limits.max_fitted_samples, affordable)
