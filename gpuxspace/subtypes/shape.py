"""Two ways in which clusters can be real and still not be subtypes."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpuxspace.cohort.moments import Moments, Scaler, class_moments
from gpuxspace.device.devices import Device, to_host
from gpuxspace.device.team import Array
from gpuxspace.geometry.products import product
from gpuxspace.subtypes.background import disease_effect
from gpuxspace.subtypes.markers import with_controls

_COHERENCE = 2.0
_WINSORISED_VARIANCE = 0.83  # of a standard normal
_ON_THE_LINE = 0.75
_SAME_DIRECTION, _SAME_SIZE, _SAME_PLACE = 0.75, 0.9, 0.3
_MATCHED = 0.6  # of the cases, whose clusters must each draw some controls
_PARTED = 0.05  # of the variance


class Shape(NamedTuple):
    varies_in_severity: bool  # cases differ in how far they lie along the line from the controls
    cut_from_gradient: bool  # and the clusters are stretches of that line, with no gap between them
    shared_with_controls: bool  # the controls fall into the same groups, as they would by tissue or site


def describe_shape(device: Device, values: Array, is_case: np.ndarray, labels: np.ndarray) -> Shape:
    moments = class_moments(device, values, is_case)
    scaler = Scaler.of(moments)
    shift, weight = disease_effect(moments, scaler)
    scores = scaler.apply(device, values, np.arange(len(is_case)))
    classes = class_moments(device, scores, with_controls(is_case, labels))
    clusters = classes.of(slice(1, None))

    line = shift * weight / (np.linalg.norm(shift * weight) or 1)
    severity = _times(device, scores, (line * weight)[:, None])[:, 0]
    # How much more severity varies than it would if the features were independent.
    coherence = [
        _robust_variance(severity[members]) / max((line * weight) ** 2 @ (part.squares[0] / part.count[0]), 1e-30)
        for members, part in ((is_case, clusters.pooled()), (~is_case, classes.of(slice(0, 1))))
    ]
    varies = bool(coherence[0] > _COHERENCE * max(coherence[1], 1))
    offsets = _offsets(clusters, clusters.count[:, 0])
    on_line = ((offsets @ (line * weight)) ** 2).sum() > _ON_THE_LINE * _energy(clusters, offsets, weight**2)
    stages = np.sort(np.bincount(labels, severity[is_case]) / np.bincount(labels))
    one_sided = stages[0] > severity[~is_case].mean() - severity[~is_case].std()
    gradient = varies and on_line and one_sided and not any(_gap(severity[is_case], *pair) for pair in pairwise(stages))
    return Shape(varies, bool(gradient), _controls_split_alike(device, scores, is_case, clusters))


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


def _controls_split_alike(device: Device, scores: Array, is_case: np.ndarray, clusters: Moments) -> bool:
    """Put each control with the nearest cluster. Do those groups of controls differ as the clusters do?"""
    sizes = clusters.count[:, 0]
    offsets, k = _offsets(clusters, sizes), len(sizes)
    placed = _times(device, scores, offsets.T)
    shift = placed[is_case].mean(axis=0) - placed[~is_case].mean(axis=0)
    chance = 1 / is_case.sum() + 1 / (~is_case).sum()
    if shift @ shift > (_SAME_PLACE**2 + 3 * chance) * placed[is_case].var(axis=0).sum():
        return False  # What parts the clusters also parts cases from controls, so it bears on the disease.
    closeness = placed[~is_case] / np.sqrt(sizes)
    members = np.full(len(is_case), k)
    members[~is_case] = (closeness - closeness.mean(axis=0) - (offsets**2).sum(axis=1) / sizes / 2).argmax(axis=1)
    matched = np.unique(members[~is_case])
    if len(matched) < 2 or sizes[matched].sum() < _MATCHED * sizes.sum():
        return False
    clusters, twins = clusters.of(matched), class_moments(device, scores, members).of(matched)
    ours, theirs = _offsets(clusters, sizes[matched]), _offsets(twins, sizes[matched])
    # A strong factor is always a little unbalanced between clusters. It must part them by more than chance.
    parted = ((ours @ theirs.T) ** 2).sum() / max(_times(device, scores, theirs.T)[is_case].var(axis=0).sum(), 1e-30)
    return bool(parted >= _PARTED * sizes.sum() + 4 * (k - 1)) and _alike(clusters, twins, ours, theirs)


def _alike(clusters: Moments, twins: Moments, ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether the twins' offsets point the way that the clusters' do, and are as long, once noise is taken off."""
    sizes, twin_sizes = clusters.count[:, 0], twins.count[:, 0]
    noise = twins.squares.sum() / max(twin_sizes.sum() - len(theirs), 1)
    own = _energy(clusters, ours, np.ones(ours.shape[1]))
    other = (theirs**2).sum() - noise * (sizes * (1 - sizes / sizes.sum()) / twin_sizes).sum()
    common = (ours * theirs).sum()
    return bool(own > 0 and other > 0 and common > _SAME_DIRECTION * np.sqrt(own * other) and common > _SAME_SIZE * own)
