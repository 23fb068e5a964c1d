"""Do the cases differ in degree, along the line that leads away from the controls?"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpuxspace.cohort.moments import Moments
from gpuxspace.inference.clusters import ClusterProfiles, between_squares, scaled_offsets
from gpuxspace.parameters import GradientParameters


class Gradient(NamedTuple):
    varies_in_severity: bool  # Cases differ in how far they lie along the line.
    gives_the_clusters: bool  # The clusters are stretches of that line, with no gap between them.


def find_gradient(profiles: ClusterProfiles, linear: np.ndarray | None, tuning: GradientParameters) -> Gradient:
    """`linear` has the cases in the recipe's views of the features, where a gap counts as one along the line does."""
    is_case, clusters, weight = profiles.samples.is_case, profiles.clusters, profiles.samples.certainty
    line = profiles.samples.shift * weight
    direction = line / (np.linalg.norm(line) or 1) * weight
    severity = profiles.samples.project(direction[:, None])[:, 0]
    of_cases, of_controls = severity[is_case], severity[~is_case]

    in_cases = _coherence(of_cases, direction, clusters.pooled(), tuning)
    in_controls = _coherence(of_controls, direction, profiles.controls, tuning)
    varies = bool(in_cases > tuning.coherence * max(in_controls, 1))

    offsets = scaled_offsets(clusters, clusters.count[:, 0])
    along_line = ((offsets @ direction) ** 2).sum()
    on_line = along_line > tuning.on_the_line * between_squares(clusters, offsets, weight**2)
    stages = np.bincount(profiles.labels, of_cases) / np.bincount(profiles.labels)
    one_sided = stages.min() > of_controls.mean() - of_controls.std()
    spaces = [of_cases[:, None]] if linear is None else [of_cases[:, None], linear]
    neighbours = pairwise(profiles.labels == cluster for cluster in stages.argsort())
    has_gap = any(_is_gap(points, one, other, tuning) for one, other in neighbours for points in spaces)
    return Gradient(varies, bool(varies and on_line and one_sided and not has_gap))


def _coherence(severity: np.ndarray, direction: np.ndarray, moments: Moments, tuning: GradientParameters) -> float:
    """How much more severity varies than it would if the features were independent."""
    limits = np.quantile(severity, [tuning.winsorised_share, 1 - tuning.winsorised_share])
    variance = float(np.clip(severity, *limits).var() / tuning.winsorised_variance)
    if_independent = direction**2 @ (moments.squares[0] / moments.count[0])
    return variance / max(if_independent, 1e-30)


def _is_gap(points: np.ndarray, one: np.ndarray, other: np.ndarray, tuning: GradientParameters) -> bool:
    """Whether few cases lie halfway between two clusters' centres."""
    along = np.einsum("nd,d->n", points, points[other].mean(axis=0) - points[one].mean(axis=0))
    low, high = along[one].mean(), along[other].mean()

    def cases_near(place: float) -> int:
        return int(np.sum(abs(along[one | other] - place) < (high - low) / tuning.gap_windows))

    at_centres = min(cases_near(low), cases_near(high))
    return at_centres >= tuning.gap_min_cases and tuning.gap_depth * cases_near((low + high) / 2) < at_centres
