"""The clusters in standardised features, for the checks of what else they could be."""

from typing import NamedTuple

import numpy as np

from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.cohort.moments import Moments, Scaler, class_moments
from gpuxspace.describe.markers import with_controls
from gpuxspace.device.devices import Device, to_host
from gpuxspace.device.team import Array
from gpuxspace.linalg.products import product
from gpuxspace.parameters import Parameters
from gpuxspace.recipes.background import disease_effect


class StandardisedSamples(NamedTuple):
    device: Device
    values: Array  # (samples, features)
    is_case: np.ndarray
    shift: np.ndarray  # of each feature, from controls to cases
    certainty: np.ndarray  # of that shift

    @classmethod
    def of(cls, device: Device, samples: CaseControl, tuning: Parameters) -> "StandardisedSamples":
        moments = class_moments(device, samples.values, samples.is_case)
        scaler = Scaler.of(moments)
        values = scaler.apply(device, samples.values, np.arange(samples.size), tuning.views.max_score)
        return cls(device, values, samples.is_case, *disease_effect(moments, scaler, tuning.background))

    def project(self, directions: np.ndarray) -> np.ndarray:
        """Each sample's position along each column."""
        on_device = self.device.put(np.ascontiguousarray(directions), np.float32)
        return to_host(product(self.device, self.values, on_device)).astype(np.float64)

    def moments(self, classes: np.ndarray) -> Moments:
        return class_moments(self.device, self.values, classes)


class ClusterProfiles(NamedTuple):
    samples: StandardisedSamples
    labels: np.ndarray  # for each case
    controls: Moments
    clusters: Moments

    @classmethod
    def of(cls, samples: StandardisedSamples, labels: np.ndarray) -> "ClusterProfiles":
        classes = samples.moments(with_controls(samples.is_case, labels))
        return cls(samples, labels, classes.of(slice(0, 1)), classes.of(slice(1, None)))


def scaled_offsets(clusters: Moments, sizes: np.ndarray) -> np.ndarray:
    """Each cluster's mean from their centre, times the square root of its size."""
    centre = sizes @ clusters.mean / sizes.sum()
    return np.sqrt(sizes)[:, None] * (clusters.mean - centre)


def between_squares(clusters: Moments, offsets: np.ndarray, weight: np.ndarray) -> float:
    """The weighted sum of squares between clusters, less what sampling noise gives."""
    freedom = max(clusters.count[:, 0].sum() - len(offsets), 1)
    noise = (len(offsets) - 1) * clusters.squares.sum(axis=0) / freedom
    return float(((offsets**2).sum(axis=0) - noise) @ weight)
