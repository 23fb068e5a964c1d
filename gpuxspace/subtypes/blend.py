"""The default recipe: explanations beside two views of the features that the controls help to clean.

1. TreeSHAP values, with strong features toned down.
2. The features, with the directions in which the controls vary most damped: those are not the disease.
3. The same in standard deviations, keeping the features that differ from the controls. The weight saturates, so
   a signal that all cases share cannot hide the subtypes, as it does from a forest.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuxspace.cohort.moments import Moments, Scaler, class_moments
from gpuxspace.device.devices import Device, to_host
from gpuxspace.device.team import Array
from gpuxspace.engines.native import Engine
from gpuxspace.geometry.eigen import ROUGH, leading_eigenpairs
from gpuxspace.geometry.hierarchy import by_size, cut
from gpuxspace.geometry.linkage import linkage
from gpuxspace.geometry.mixture import fit_mixture, k_means, smoothed
from gpuxspace.geometry.products import product
from gpuxspace.geometry.prototypes import Prototypes
from gpuxspace.subtypes.encoder import MAX_SCORE, Encoded, Encoder, Fit, Partition
from gpuxspace.subtypes.sample import Sample
from gpuxspace.subtypes.settings import Settings
from gpuxspace.trees.forest import Growth

MAX_ROWS, MAX_VALUES = 20_000, 1 << 30  # The recipe is fitted on a sample of at most this size.

_COMPONENTS = 12
_MIN_LEAF, _MAX_LEAVES = 3, 1000
_DAMPED, _DAMPED_IF_WEIGHTED = 20, 40
_STRONG = 4  # times the variance along the last damped axis
_HALF_WEIGHT = 3.0  # standard errors between cases and controls
_MAX_CLUSTERED = 5000


def rows_seen(shape: tuple[int, int]) -> int:
    return min(shape[0], MAX_ROWS, max(2000, MAX_VALUES // shape[1]))


def blend(engine: Engine, sample: Sample, settings: Settings) -> Fit:
    device, seen = engine.device, sample.at_most(rows_seen(sample.rows.shape), settings.seed)
    if len(seen) < len(sample.is_case):
        engine.clock.approximate("recipe", f"fitted on {len(seen):,} samples, then applied to every case")
    with engine.clock.stage("prepare"):
        part = sample.subset(seen).loaded(device)
    values = part.rows.source
    growth = Growth(settings.trees, settings.seed, max(_MIN_LEAF, len(seen) // _MAX_LEAVES), part.groups)
    model = engine.fit(part.rows, part.is_case, growth)
    shap = engine.explain(model.ensemble, values, part.cases)

    with engine.clock.stage("views"):
        count = max(_COMPONENTS, max(settings.ks) + 4)
        moments = class_moments(device, values, part.is_case)
        scaler = Scaler.of(moments)
        standardised, controls = (scaler.apply(device, values, rows, MAX_SCORE) for rows in (part.cases, part.controls))
        weightings = _weightings(device, standardised, controls, scaler, moments)
        feature_axes = np.hstack(
            [_principal_axes(device, standardised, weighting, count)[1] for weighting in weightings]
        )
        shap_axes = _principal_axes(device, shap.values, _toned_down(device, shap.values), count)[1]
        encoder = Encoder(model.ensemble, model.log_odds, scaler, shap_axes, feature_axes, np.zeros(0))
        projected = encoder.project(device, shap.values, standardised)
        encoder = encoder._replace(origin=projected.mean(axis=0))
        encoded = own = Encoded(encoder.place(projected), encoder.probability(shap))
        del standardised, controls
    if len(seen) < len(sample.is_case):
        encoded = encoder.encode_all(engine, sample.rows.subset(sample.cases))
    with engine.clock.stage("clustering"):
        partitions = device.serially(
            _partitions, device, own.coordinates, encoded.coordinates, settings.ks, settings.seed
        )
    return Fit(model, seen, seen, values, shap, encoder, encoded, partitions)


class _Weighting(NamedTuple):
    """The map x ↦ x · diag(before) · (I − axes · removedᵀ) · diag(after), on the device."""

    before: Array  # (features, 1), like `after`
    after: Array
    axes: Array | None = None  # (features, m), like `removed`
    removed: Array | None = None

    def times(self, block: Array) -> Array:
        return self.before * _less(self.after * block, self.axes, self.removed)

    def transposed_times(self, block: Array) -> Array:
        return self.after * _less(self.before * block, self.removed, self.axes)


def _less(block: Array, left: Array | None, right: Array) -> Array:
    return block if left is None else block - left @ (right.T @ block)


def _column(device: Device, values: np.ndarray) -> Array:
    """Only proportions matter, so the largest is made 1, and no unit of measurement can overflow."""
    return device.put(values / (values.max(initial=0) or 1), np.float32)[:, None]


def _toned_down(device: Device, explanations: Array) -> _Weighting:
    """Halfway to standardised: the strongest features no longer drown the rest, and noise stays small."""
    if explanations.shape[1] == 0:
        return _Weighting(*[_column(device, np.zeros(0))] * 2)
    deviation = Scaler.of(class_moments(device, explanations, np.zeros(len(explanations), int))).deviation
    weights = 1 / np.sqrt(np.where(deviation > 1e-6 * deviation.max(), deviation, np.inf))
    return _Weighting(_column(device, weights), _column(device, np.ones(len(weights))))


def disease_effect(moments: Moments, scaler: Scaler) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's shift from controls to cases in standard deviations, and its certainty from 0 to 1."""
    known = (moments.count > 0).all(axis=0) & (scaler.deviation > 0)
    shift = np.where(known, moments.mean[1] - moments.mean[0], 0) / np.where(known, scaler.deviation, 1)
    squared = shift**2 / (1 / np.maximum(moments.count, 1)).sum(axis=0)
    return shift, squared / (squared + _HALF_WEIGHT**2)


def _weightings(device: Device, cases: Array, controls: Array, scaler: Scaler, moments: Moments) -> list[_Weighting]:
    ones, units = _column(device, np.ones(len(scaler.mean))), _column(device, scaler.deviation)
    certainty = _column(device, disease_effect(moments, scaler)[1])
    return [
        _damped(device, cases, controls, _Weighting(units, ones), _DAMPED),
        _damped(device, cases, controls, _Weighting(ones, ones), _DAMPED_IF_WEIGHTED)._replace(after=certainty),
    ]


def _damped(device: Device, cases: Array, controls: Array, weighting: _Weighting, most: int) -> _Weighting:
    """Shrink each of the controls' leading axes until it varies no more than the last few do.

    Axes are fitted to the controls' noise as well, so that level is measured in the cases, which they have not seen.
    """
    count = min(most, len(controls) // 4, controls.shape[1] // 2)
    if count == 0:
        return weighting
    squares, _, axes = _principal_axes(device, controls, weighting, count + 1)
    scores = [product(device, rows, weighting.times(axes)) for rows in (cases, controls)]
    scores = [to_host(part - part.mean(axis=0)) for part in scores]
    excess = (squares - squares[-1]) / len(controls)
    level = max(float(scores[0][:, -max(1, count // 4) :].var(axis=0).mean()), 1e-6 * excess[0], 1e-300)
    patterns = axes.copy()
    # A few controls give a strong factor's scores well, but not its pattern. Regressing every sample on them does.
    if strong := int((squares > _STRONG * max(squares[-1], 1e-6 * squares[0])).sum()):
        solver = device.serially(np.linalg.pinv, np.vstack(scores)[:, :strong].astype(np.float64)).T
        parts = zip((cases, controls), np.split(solver, [len(cases)]), strict=True)
        regressed = (product(device, rows.T, device.put(part.copy(), np.float32)) for rows, part in parts)
        patterns[:, :strong] = weighting.before * sum(regressed)
    return weighting._replace(
        axes=axes, removed=patterns * device.put(1 - np.sqrt(level / (level + excess)), np.float32)
    )


def _principal_axes(
    device: Device, rows: Array, weighting: _Weighting, count: int
) -> tuple[np.ndarray, np.ndarray, Array]:
    """For the centred, weighted rows: sums of squares; the host matrix that takes rows to scores; and the unit axes."""
    xp, (n, width) = device.xp, rows.shape
    found = min(count, n, width)
    if found == 0:
        return np.zeros(count), np.zeros((width, count), np.float32), None

    def scores(axes: Array) -> Array:
        raw = product(device, rows, weighting.times(axes))
        return raw - raw.mean(axis=0)

    def loadings(weights: Array) -> Array:
        return weighting.transposed_times(product(device, rows.T, weights - weights.mean(axis=0)))

    def solve() -> tuple[np.ndarray, np.ndarray, Array]:
        if width <= n:
            values, axes = leading_eigenpairs(device, lambda block: loadings(scores(block)), width, found, ROUGH)
        else:
            values, vectors = leading_eigenpairs(device, lambda block: scores(loadings(block)), n, found, ROUGH)
            axes = loadings(xp.ascontiguousarray(vectors, np.float32)) / device.put(np.sqrt(np.maximum(values, 1e-60)))
        real = values > max(1e-6 * values[0], 0)
        axes = xp.pad((axes * device.put(real)).astype(np.float32), ((0, 0), (0, count - found)))
        return np.pad(values * real, (0, count - found)), to_host(weighting.times(axes)), axes

    return device.serially(solve)


def _partitions(
    device: Device, own: np.ndarray, every: np.ndarray, ks: Sequence[int], seed: int
) -> dict[int, Partition]:
    """Fit on the cases that the recipe saw, or some of them, and label every case."""
    size = min(len(own), max(_MAX_CLUSTERED, 2 * max(ks)))
    points = own[np.sort(np.random.default_rng(seed).choice(len(own), size, replace=False))].astype(np.float64)
    contracted, partitions = smoothed(device, points), {}
    for k in ks:
        mixture = fit_mixture(points, k_means(device.host, contracted, k, seed), k)
        labels, confidence = mixture.classify(device, every)
        if len(np.unique(labels)) == k:
            ordered = by_size(labels)
            partitions[k] = Partition(
                ordered, confidence, mixture.renumbered(ordered[np.unique(labels, return_index=True)[1]])
            )
        else:  # With very few distinct cases, a cluster can empty. Ward always delivers k.
            labels = cut(linkage(device, device.put(every)), k)
            prototypes = Prototypes(every, labels)
            partitions[k] = Partition(labels, prototypes.confidence(every, labels), prototypes)
    return partitions
