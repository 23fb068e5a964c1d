"""Weigh several assays against each other, and the directions within each.

An assay counts if it holds more than noise, whatever its width or scale. A direction counts more the better the other
assays confirm it, since a batch or a dye shows in one assay and a subtype in several.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuxspace.device.devices import Device, slices
from gpuxspace.linalg.space import squared_norms
from gpuxspace.parameters import FusionParameters

_DONOR_STREAM = 5  # of random numbers
_DISTANCES_AT_ONCE = 1 << 21


class Blend(NamedTuple):
    """From an assay's views to its part of the joint coordinates. An assay of noise has no part."""

    centre: np.ndarray  # (the views' components,) float32
    matrix: np.ndarray  # (the views' components, its joint coordinates) float32

    def apply(self, coordinates: np.ndarray) -> np.ndarray:
        return np.einsum("nd,dc->nc", coordinates - self.centre, self.matrix)


class Placed(NamedTuple):
    """Where one assay puts the cases that have it."""

    cases: np.ndarray  # ascending
    coordinates: np.ndarray
    signal: float  # from 0 for noise to 1


def blends(assays: Sequence[Placed], components: int, tuning: FusionParameters) -> list[Blend]:
    signals = np.array([assay.signal for assay in assays])
    signals = signals / signals.max() if signals.any() else np.ones(len(assays))
    centres = [assay.coordinates.mean(axis=0) for assay in assays]
    centred = [assay._replace(coordinates=assay.coordinates - c) for assay, c in zip(assays, centres, strict=True)]
    if (signals > 0).sum() == 1:  # It is then clustered as it would be alone.
        return [
            Blend(0 * centre, np.eye(len(centre), len(centre) * int(signal), dtype=np.float32))
            for centre, signal in zip(centres, signals, strict=True)
        ]
    matrices, strengths = [], np.empty(len(assays))
    for at, own in enumerate(centred):
        others = [
            each._replace(signal=signal) for each, signal in zip(centred, signals, strict=True) if each is not own
        ]
        matrix, strengths[at] = _stretching(own, others, components, tuning)
        matrices.append(matrix)
    weights = signals * strengths * np.sqrt([min(1, len(each.cases) / tuning.full_weight_cases) for each in assays])
    return [
        Blend(centre, (matrix * weight)[:, : components if weight else 0].astype(np.float32))
        for centre, matrix, weight in zip(centres, matrices, weights / weights.max(), strict=True)
    ]


def _stretching(
    own: Placed, others: list[Placed], components: int, tuning: FusionParameters
) -> tuple[np.ndarray, float]:
    """The leading axes once confirmed directions are stretched, at unit variance; and how much that added to it."""
    confirmed = sum(other.signal * _confirmation(own, other, tuning) for other in others)
    amounts, directions = np.linalg.eigh(confirmed / sum(other.signal for other in others))
    stretch = directions * np.sqrt(1 + tuning.gain * np.maximum(amounts, 0))
    covariance = _covariance(own.coordinates, own.coordinates)
    variances, axes = np.linalg.eigh(stretch.T @ covariance @ stretch)
    kept = max(float(variances[-components:].sum()), 1e-30)
    return stretch @ axes[:, ::-1][:, :components] / np.sqrt(kept), kept / max(np.trace(covariance), 1e-30)


def _confirmation(own: Placed, other: Placed, tuning: FusionParameters) -> np.ndarray:
    """The square of their cross-covariance, less what chance gives, with each assay's leading variance taken as 1."""
    _, ours, theirs = np.intersect1d(own.cases, other.cases, assume_unique=True, return_indices=True)
    if len(ours) < tuning.least_shared_cases:
        return np.zeros((own.coordinates.shape[1],) * 2)
    x, y = own.coordinates[ours], other.coordinates[theirs]
    cross, of_x, of_y = _covariance(x, y), _covariance(x, x), _covariance(y, y)
    by_chance = of_x * np.trace(of_y) / len(x)
    leading = np.linalg.eigvalsh(of_x)[-1] * np.linalg.eigvalsh(of_y)[-1]
    return (cross @ cross.T - tuning.chance_margin * by_chance) / max(leading, 1e-30)


def _covariance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (x - x.mean(axis=0, dtype=np.float64)).T @ (y - y.mean(axis=0, dtype=np.float64)) / len(x)


def completed(
    host: Device, points: np.ndarray, blocks: Sequence[slice], seed: int, tuning: FusionParameters
) -> np.ndarray:
    """A case that lacks an assay borrows it from one of the cases that are nearest in the others (a hot deck).

    A mean would gather such cases between the subtypes, where they would make one of their own.
    """
    if len(blocks) == 1 and not np.isnan(points[:, 0]).any():
        return points
    has = np.column_stack([~np.isnan(points[:, block.start]) for block in blocks])
    known, rng = np.nan_to_num(points), np.random.default_rng([seed, _DONOR_STREAM])
    squares = np.column_stack([squared_norms(known[:, block]) for block in blocks])
    spreads = has * (squares.sum(axis=0) / np.maximum(has.sum(axis=0), 1))
    out = known.copy()

    def lend(block: slice, has_it: np.ndarray) -> None:
        donors = rng.permutation(np.flatnonzero(has_it))[: tuning.max_donors]
        takers, count = np.flatnonzero(~has_it), min(tuning.nearest_donors, len(donors))
        choices = rng.integers(count, size=len(takers))

        def chosen(some: slice) -> np.ndarray:
            own = takers[some]
            apart = squares[own] @ has[donors].T + has[own] @ squares[donors].T - 2 * known[own] @ known[donors].T
            usual = spreads[own] @ has[donors].T
            distances = np.where(usual > 0, apart / np.maximum(usual, 1e-30), np.inf)
            nearest = np.sort(np.argpartition(distances, count - 1, axis=1)[:, :count], axis=1)
            return donors[nearest[np.arange(len(own)), choices[some]]]

        pieces = slices(len(takers), max(1, _DISTANCES_AT_ONCE // len(donors)))
        out[takers, block] = known[np.concatenate(host.map(chosen, pieces)), block]

    for block, has_it in zip(blocks, has.T, strict=True):
        if not has_it.all():
            lend(block, has_it)
    return out
