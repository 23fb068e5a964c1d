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


class ClusterProfiles(NamedTuple):
    device: Device
    standardised: Array  # (samples, features)
    is_case: np.ndarray
    labels: np.ndarray  # for each case
    controls: Moments
    clusters: Moments
    shift: np.ndarray  # of each feature, from controls to cases
    certainty: np.ndarray  # of that shift

    @classmethod
    def of(cls, device: Device, samples: CaseControl, labels: np.ndarray, tuning: Parameters) -> "ClusterProfiles":
        moments = class_moments(device, samples.values, samples.is_case)
        scaler = Scaler.of(moments)
        shift, certainty = disease_effect(moments, scaler, tuning.background)
        standardised = scaler.apply(device, samples.values, np.arange(samples.size), tuning.views.max_score)
        classes = class_moments(device, standardised, with_controls(samples.is_case, labels))
        controls, clusters = classes.of(slice(0, 1)), classes.of(slice(1, None))
        return cls(device, standardised, samples.is_case, labels, controls, clusters, shift, certainty)

    def project(self, directions: np.ndarray) -> np.ndarray:
        """Each sample's position along each column."""
        on_device = self.device.put(np.ascontiguousarray(directions), np.float32)
        return to_host(product(self.device, self.standardised, on_device)).astype(np.float64)


def scaled_offsets(clusters: Moments, sizes: np.ndarray) -> np.ndarray:
    """Each cluster's mean from their centre, times the square root of its size."""
    centre = sizes @ clusters.mean / sizes.sum()
    return np.sqrt(sizes)[:, None] * (clusters.mean - centre)


def between_squares(clusters: Moments, offsets: np.ndarray, weight: np.ndarray) -> float:
    """The weighted sum of squares between clusters, less what sampling noise gives."""
    freedom = max(clusters.count[:, 0].sum() - len(offsets), 1)
    noise = (len(offsets) - 1) * clusters.squares.sum(axis=0) / freedom
    return float(((offsets**2).sum(axis=0) - noise) @ weight)
