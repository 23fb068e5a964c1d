"""How tight some clusters are, measured in the same way for the cases and for a null cohort."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuxspace.cluster.indices import silhouettes_and_splits
from gpuxspace.cluster.islands import island_gaps
from gpuxspace.cluster.prototypes import nearest_of
from gpuxspace.device.devices import Device
from gpuxspace.linalg.space import Space
from gpuxspace.parameters import ClusteringParameters
from gpuxspace.recipes.fitted import FittedRecipe


class Tightness(NamedTuple):
    """An entry for each labelling."""

    silhouette: np.ndarray
    weakest_split: np.ndarray  # the least silhouette of two clusters alone; infinite if only islands are split off
    weakest_pair: np.ndarray  # (labellings, 2)
    gap: np.ndarray  # the widest around an island, or 0
    from_shape: np.ndarray | float = 0.0  # the silhouette of one normal population with the same variances


class Layout(NamedTuple):
    """Where one fit of a recipe puts some cases."""

    coordinates: np.ndarray
    linear: np.ndarray | None
    borrowers: np.ndarray  # the cases whose coordinates are partly a donor's

    @classmethod
    def of(cls, fit: FittedRecipe) -> "Layout":
        return cls(fit.coordinates, fit.linear, fit.lacks_an_assay)

    def tightness(self, host: Device, labelings: Sequence[np.ndarray], tuning: ClusteringParameters) -> Tightness:
        if self.borrowers.any():
            labelings = [self._as_completed(host, labels) for labels in labelings]
        measured = silhouettes_and_splits(Space(host, self.coordinates), labelings)
        rows = []
        for labels, (silhouette, splits) in zip(labelings, measured, strict=True):
            gaps = np.zeros(len(splits)) if self.linear is None else island_gaps(self.linear, labels, tuning)
            needs_no_test = (gaps > 0) | (np.bincount(labels) == 0)
            splits[needs_no_test] = splits[:, needs_no_test] = splits[np.tril_indices(len(splits))] = np.inf
            rows.append((silhouette, splits.min(), divmod(splits.argmin(), len(splits)), gaps.max()))
        return Tightness(*map(np.array, zip(*rows, strict=True)))

    def _as_completed(self, host: Device, labels: np.ndarray) -> np.ndarray:
        """A borrower counts in the cluster where it lies, or a subtype that only one assay shows would look loose."""
        members = labels == np.unique(labels)[:, None]
        centres = np.stack([self.coordinates[own].mean(axis=0) for own in members])
        moved = np.where(self.borrowers, np.unique(labels)[nearest_of(host, centres, self.coordinates)], labels)
        return moved if len(np.unique(moved)) == len(centres) else labels
