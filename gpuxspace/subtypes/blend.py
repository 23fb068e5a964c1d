"""The default recipe: explanations beside two views of the features that the controls help to clean.

1. TreeSHAP values, with strong features toned down.
2. The features, with the directions in which the controls vary most damped: those are not the disease.
3. The same in standard deviations, keeping the features that differ from the controls. The weight saturates, so
   a signal that all cases share cannot hide the subtypes, as it does from a forest.
"""

import numpy as np

from gpuxspace.cohort.moments import Scaler, class_moments
from gpuxspace.device.devices import Device
from gpuxspace.device.team import Array
from gpuxspace.engines.native import Engine
from gpuxspace.geometry.hierarchy import by_size, cut
from gpuxspace.geometry.linkage import linkage
from gpuxspace.geometry.mixture import fit_mixture, k_means, smoothed
from gpuxspace.geometry.prototypes import Prototypes
from gpuxspace.geometry.weighted import Weighting, projection
from gpuxspace.subtypes.background import Background
from gpuxspace.subtypes.encoder import Encoded, Encoder, Fit, Partition
from gpuxspace.subtypes.sample import Sample
from gpuxspace.subtypes.settings import Settings
from gpuxspace.trees.forest import Growth, Model
from gpuxspace.trees.treeshap import Shap

MAX_ROWS, MAX_VALUES = 20_000, 1 << 30  # The recipe is fitted on a sample of at most this size.

_COMPONENTS = 12
_MIN_LEAF, _MAX_LEAVES = 3, 1000
MAX_CLUSTERED = 5000


def rows_seen(shape: tuple[int, int]) -> int:
    return min(shape[0], MAX_ROWS, max(2000, MAX_VALUES // shape[1]))


def components(ks: tuple[int, ...]) -> int:
    """In each of the three views."""
    return max(_COMPONENTS, max(ks) + 4)


def min_leaf(n_seen: int) -> int:
    return max(_MIN_LEAF, n_seen // _MAX_LEAVES)


def blend(engine: Engine, sample: Sample, settings: Settings) -> Fit:
    device, seen = engine.device, sample.at_most(rows_seen(sample.rows.shape), settings.seed)
    if len(seen) < len(sample.is_case):
        engine.clock.approximate("recipe", f"fitted on {len(seen):,} samples, then applied to every case")
    with engine.clock.stage("prepare"):
        part = sample.subset(seen).loaded(device)
    values = part.rows.source
    growth = Growth(settings.trees, settings.seed, min_leaf(len(seen)), part.groups)
    model = engine.fit(part.rows, part.is_case, growth)
    shap = engine.explain(model.ensemble, values, part.cases)

    with engine.clock.stage("views"):
        count = components(settings.ks)
        background, encoder, own = _fit_views(device, part, sample.background, model, shap, count)
    every = own if len(seen) == len(sample.is_case) else encoder.encode_all(engine, sample.rows.subset(sample.cases))
    with engine.clock.stage("clustering"):
        partitions = device.serially(_partitions, device, own.coordinates, every.coordinates, settings)
    return Fit(model, seen, seen, values, shap, encoder, every, partitions, background)


def _fit_views(
    device: Device, part: Sample, background: Background | None, model: Model, shap: Shap, count: int
) -> tuple[Background, Encoder, Encoded]:
    values, background = part.rows.source, background or Background.of(device, part.rows.source, part.is_case)
    scaler = background.scaler
    cases, controls = (scaler.apply(device, values, rows) for rows in (part.cases, part.controls))
    weightings = background.weightings(device, cases, controls)
    feature_axes = np.hstack([projection(device, cases, weighting, count) for weighting in weightings])
    shap_axes = projection(device, shap.values, Weighting.of(device, _toned_down(device, shap.values)), count)
    encoder = Encoder(model.ensemble, model.log_odds, scaler, shap_axes, feature_axes, np.zeros(0))
    projected = encoder.project(device, shap.values, cases)
    encoder = encoder._replace(origin=projected.mean(axis=0))
    return background, encoder, Encoded(encoder.place(projected), encoder.probability(shap))


def _toned_down(device: Device, explanations: Array) -> np.ndarray:
    """Halfway to standardised: the strongest features no longer drown the rest, and noise stays small."""
    if explanations.shape[1] == 0:
        return np.zeros(0)
    deviation = Scaler.of(class_moments(device, explanations, np.zeros(len(explanations), int))).deviation
    return 1 / np.sqrt(np.where(deviation > 1e-6 * deviation.max(), deviation, np.inf))


def _partitions(device: Device, own: np.ndarray, every: np.ndarray, settings: Settings) -> dict[int, Partition]:
    """Fit on the cases that the recipe saw, or some of them, and label every case."""
    ks, seed = settings.ks, settings.seed
    size = min(len(own), max(MAX_CLUSTERED, 2 * max(ks)))
    points = own[np.sort(np.random.default_rng(seed).choice(len(own), size, replace=False))].astype(np.float64)
    contracted, partitions = smoothed(device, points), {}
    for k in ks:
        mixture = fit_mixture(points, k_means(device.host, contracted, k, seed), k)
        labels, confidence = mixture.classify(device, every)
        if len(np.unique(labels)) == k:
            ordered = by_size(labels)
            new_label = ordered[np.unique(labels, return_index=True)[1]]
            partitions[k] = Partition(ordered, confidence, mixture.renumbered(new_label))
        else:  # With very few distinct cases, a cluster can empty. Ward always delivers k.
            labels = cut(linkage(device, device.put(every)), k)
            prototypes = Prototypes(every, labels)
            partitions[k] = Partition(labels, prototypes.confidence(every, labels), prototypes)
    return partitions
