"""Two ways in which clusters can be real and still not be subtypes."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpuxspace.cohort.moments import Moments, Scaler, class_moments
from gpuxspace.device.devices import Device, to_host
from gpuxspace.device.team import Array
from gpuxspace.geometry.products import product
from gpuxspace.subtypes.blend import disease_effect
from gpuxspace.subtypes.encoder import MAX_SCORE
from gpuxspace.subtypes.markers import with_controls

_COHERENCE = 2.0
_WINSORISED_VARIANCE = 0.83  # of a standard normal
_ON_THE_LINE = 0.75
_SAME_DIRECTION, _SAME_SIZE, _SAME_PLACE = 0.75, 0.9, 0.3
_PARTED = 0.05  # of the variance


class Shape(NamedTuple):
    varies_in_severity: bool  # cases differ in how far they lie along the line from the controls
    cut_from_gradient: bool  # and the clusters are stretches of that line, with no gap between them
    shared_with_controls: bool  # the controls fall into the same groups, as they would by tissue or site


def describe_shape(device: Device, values: Array, is_case: np.ndarray, labels: np.ndarray) -> Shape:
    moments = class_moments(device, values, is_case)
    scaler = Scaler.of(moments)
    shift, weight = disease_effect(moments, scaler)
    scores = scaler.apply(device, values, np.arange(len(is_case)), MAX_SCORE)
    classes = class_moments(device, scores, with_controls(is_case, labels))
    clusters = Moments(*(part[1:] for part in classes))

    line = shift * weight / (np.linalg.norm(shift * weight) or 1)
    severity = _times(device, scores, (line * weight)[:, None])[:, 0]
    # How much more severity varies than it would if the features were independent.
    coherence = [
        _robust_variance(severity[members]) / max((line * weight) ** 2 @ (part.squares[0] / part.count[0]), 1e-30)
        for members, part in ((is_case, clusters.pooled()), (~is_case, classes.pooled(slice(0, 1))))
    ]
    varies = bool(coherence[0] > _COHERENCE * max(coherence[1], 1))
    offsets = _offsets(clusters, clusters.count[:, 0])
    on_line = ((offsets @ (line * weight)) ** 2).sum() > _ON_THE_LINE * _energy(clusters, offsets, weight**2)
    stages = np.sort(np.bincount(labels, severity[is_case]) / np.bincount(labels))
    one_sided = stages[0] > severity[~is_case].mean() - severity[~is_case].std()
    gradient = varies and on_line and one_sided and not any(_gap(severity[is_case], *pair) for pair in pairwise(stages))
    return Shape(varies, bool(gradient), _controls_split_alike(device, scores, is_case, classes, offsets))


def _robust_variance(values: np.ndarray) -> float:
    """A couple of outliers are not a gradient."""
    return float(np.clip(values, *np.quantile(values, [0.05, 0.95])).var() / _WINSORISED_VARIANCE)


def _times(device: Device, scores: Array, directions: np.ndarray) -> np.ndarray:
    return to_host(product(device, scores, device.put(np.ascontiguousarray(directions), np.float32))).astype(np.float64)


def _offsets(clusters: Moments, sizes: np.ndarray) -> np.ndarray:
    """Each cluster's mean from their centre, times the square root of its size."""
    return np.sqrt(sizes)[:, None] * (clusters.mean - sizes @ clusters.mean / sizes.sum())


def _energy(clusters: Moments, offsets: np.ndarray, weight: np.ndarray) -> float:
    """The weighted sum of squares between clusters, less what sampling noise gives."""
    noise = (len(offsets) - 1) * clusters.squares.sum(axis=0) / max(clusters.count[:, 0].sum() - len(offsets), 1)
    return float(((offsets**2).sum(axis=0) - noise) @ weight)


def _gap(severity: np.ndarray, low: float, high: float) -> bool:
    at_low, between, at_high = (np.sum(abs(severity - at) < (high - low) / 6) for at in (low, (low + high) / 2, high))
    return bool(min(at_low, at_high) >= 8 and 3 * between < min(at_low, at_high))


def _controls_split_alike(
    device: Device, scores: Array, is_case: np.ndarray, classes: Moments, offsets: np.ndarray
) -> bool:
    """Put each control with the nearest cluster. Do those groups of controls differ as the clusters do?"""
    clusters, k = Moments(*(part[1:] for part in classes)), len(offsets)
    sizes = clusters.count[:, 0]
    centres = offsets / np.sqrt(sizes)[:, None]
    everyone = _times(device, scores, offsets.T)
    shift = everyone[is_case].mean(axis=0) - everyone[~is_case].mean(axis=0)
    chance = 1 / is_case.sum() + 1 / (~is_case).sum()
    if shift @ shift > (_SAME_PLACE**2 + 3 * chance) * everyone[is_case].var(axis=0).sum():
        return False  # What parts the clusters also parts cases from controls, so it bears on the disease.
    closeness = everyone[~is_case] / np.sqrt(sizes)
    nearest = (closeness - closeness.mean(axis=0) - (centres**2).sum(axis=1) / 2).argmax(axis=1)
    present = np.bincount(nearest, minlength=k) > 0
    if present.sum() < 2 or sizes[present].sum() < 0.6 * sizes.sum():
        return False
    members = np.full(len(is_case), k)
    members[~is_case] = nearest
    twins = Moments(*(part[:k][present] for part in class_moments(device, scores, members)))
    ours, theirs = (
        _offsets(Moments(*(part[present] for part in clusters)), sizes[present]),
        _offsets(twins, sizes[present]),
    )
    own = _energy(Moments(*(part[present] for part in clusters)), ours, np.ones(scores.shape[1]))
    variance = twins.squares.sum() / max(twins.count[:, 0].sum() - len(theirs), 1)
    share = sizes[present] / sizes[present].sum()
    other = (theirs**2).sum() - variance * (sizes[present] * (1 - share) / twins.count[:, 0]).sum()
    # A strong factor is always a little unbalanced between clusters. It must part them by more than chance.
    parted = ((ours @ theirs.T) ** 2).sum() / max(_times(device, scores, theirs.T)[is_case].var(axis=0).sum(), 1e-30)
    if parted < _PARTED * sizes.sum() + 4 * (k - 1):
        return False
    common = (ours * theirs).sum()
    return bool(own > 0 and other > 0 and common > _SAME_DIRECTION * np.sqrt(own * other) and common > _SAME_SIZE * own)
