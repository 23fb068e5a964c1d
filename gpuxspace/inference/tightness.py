"""How tight some clusters are, measured in the same way for the cases and for a null cohort."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuxspace.cluster.indices import silhouettes_and_splits
from gpuxspace.cluster.islands import island_gaps
from gpuxspace.device.devices import Device
from gpuxspace.linalg.space import Space
from gpuxspace.parameters import ClusteringParameters


class Tightness(NamedTuple):
    """An entry for each labelling."""

    silhouette: np.ndarray
    weakest_split: np.ndarray  # the least silhouette of two clusters alone; infinite if only islands are split off
    weakest_pair: np.ndarray  # (labellings, 2)
    gap: np.ndarray  # the widest around an island, or 0


class Layout(NamedTuple):
    """Where one fit of a recipe puts some cases."""

    coordinates: np.ndarray
    linear: np.ndarray | None

    def tightness(self, host: Device, labelings: Sequence[np.ndarray], tuning: ClusteringParameters) -> Tightness:
        measured = silhouettes_and_splits(Space(host, self.coordinates), labelings)
        rows = []
        for labels, (silhouette, splits) in zip(labelings, measured, strict=True):
            gaps = np.zeros(len(splits)) if self.linear is None else island_gaps(self.linear, labels, tuning)
            needs_no_test = (gaps > 0) | (np.bincount(labels) == 0)
            splits[needs_no_test] = splits[:, needs_no_test] = splits[np.tril_indices(len(splits))] = np.inf
            rows.append((silhouette, splits.min(), divmod(splits.argmin(), len(splits)), gaps.max()))
        return Tightness(*map(np.array, zip(*rows, strict=True)))
