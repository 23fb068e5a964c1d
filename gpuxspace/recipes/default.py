"""The default recipe: explanations beside two views of the features that the controls help to clean.

1. TreeSHAP values, with strong features toned down.
2. The features, with the directions in which the controls vary most damped: those are not the disease.
3. The same in standard deviations, keeping the features that differ from the controls. The weight saturates, so
   a signal that all cases share cannot hide the subtypes, as it does from a forest.
"""

import numpy as np

from gpuxspace.cluster.hierarchy import by_size, cut
from gpuxspace.cluster.kmeans import k_means
from gpuxspace.cluster.linkage import linkage
from gpuxspace.cluster.mixture import fit_mixture
from gpuxspace.cluster.prototypes import Prototypes
from gpuxspace.cluster.smoothing import smoothed
from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.cohort.moments import Scaler, class_moments
from gpuxspace.device.devices import Device
from gpuxspace.device.team import Array
from gpuxspace.engines.runner import Runner
from gpuxspace.linalg.weighted import Weighting
from gpuxspace.options import Settings
from gpuxspace.parameters import ForestParameters
from gpuxspace.recipes.background import Background
from gpuxspace.recipes.encoder import Encoded, Encoder
from gpuxspace.recipes.fitted import FittedRecipe, Partition, samples_fitted
from gpuxspace.recipes.views import Input, Inputs, View, centre_views
from gpuxspace.trees.forest import Growth

VIEWS: dict[str, Input] = {
    "explanations": "explanations",
    "damped features": "features",
    "weighted features": "features",
}


def components(settings: Settings) -> int:
    """In each view."""
    tuning = settings.parameters.views
    return max(tuning.components, max(settings.ks) + tuning.spare_components)


def min_leaf(n_samples: int, tuning: ForestParameters) -> int:
    return max(tuning.min_leaf, n_samples // tuning.max_leaves)


def fit_default(
    runner: Runner, samples: CaseControl, settings: Settings, background: Background | None = None
) -> FittedRecipe:
    device, clock, tuning = runner.device, runner.clock, settings.parameters
    fitted_on = samples.subsample(samples_fitted(samples.rows.shape, tuning.size), settings.seed)
    is_subsampled = len(fitted_on) < samples.size
    if is_subsampled:
        clock.approximate("recipe", f"fitted on {len(fitted_on):,} samples, then applied to every case")
    with clock.stage("prepare"):
        part = samples.subset(fitted_on).loaded(device)

    growth = Growth(settings.n_trees, settings.seed, min_leaf(part.size, tuning.forest), part.groups)
    model = runner.train(part.rows, part.is_case, growth, tuning.boosting)
    explanations = runner.explain(model.ensemble, part.values, part.cases)

    with clock.stage("views"):
        background = background or Background.of(device, part, tuning)
        views, coordinates = _fit_views(device, part, background, explanations.values, settings)
        encoder = Encoder(model.ensemble, model.log_odds, background.scaler, tuning.views.max_score, views)
        encoded = Encoded(coordinates, encoder.probability(explanations))
    if is_subsampled:
        encoded = encoder.encode_all(runner, samples.rows.subset(samples.cases))

    with clock.stage("clustering"):
        partitions = device.serially(_partitions, runner, coordinates, encoded.coordinates, settings)
    return FittedRecipe(
        encoder, partitions, encoded, model, fitted_on, fitted_on, part.values, explanations, background
    )


def _fit_views(
    device: Device, part: CaseControl, background: Background, explanations: Array, settings: Settings
) -> tuple[list[View], np.ndarray]:
    """The views, and the cases' coordinates in them."""
    tuning = settings.parameters
    cases = background.scaler.apply(device, part.values, part.cases, tuning.views.max_score)
    controls = background.scaler.apply(device, part.values, part.controls, tuning.views.max_score)
    inputs: Inputs = {"explanations": explanations, "features": cases}
    weightings = {
        "explanations": Weighting.of(device, _toned_down(device, explanations)),
        "damped features": background.damping(device, cases, controls, tuning.background),
        "weighted features": background.disease_weighting(device, cases, controls, tuning.background),
    }
    count = components(settings)
    views = [View.fit(name, reads, device, inputs, weightings[name], count) for name, reads in VIEWS.items()]
    return centre_views(device, views, inputs)


def _toned_down(device: Device, explanations: Array) -> np.ndarray:
    """Halfway to standardised: the strongest features no longer drown the rest, and noise stays small."""
    if explanations.shape[1] == 0:
        return np.zeros(0)
    moments = class_moments(device, explanations, np.zeros(len(explanations), int))
    deviation = Scaler.of(moments).deviation
    varies = deviation > 1e-6 * deviation.max()
    return 1 / np.sqrt(np.where(varies, deviation, np.inf))


def _partitions(runner: Runner, fitted: np.ndarray, every: np.ndarray, settings: Settings) -> dict[int, Partition]:
    """Cluster the coordinates of the cases that the views saw, or of some of them, and label every case."""
    device, tuning = runner.device, settings.parameters.clustering
    size = min(len(fitted), max(settings.parameters.size.max_clustered_cases, 2 * max(settings.ks)))
    if size < len(fitted):
        runner.clock.approximate("clustering", f"fitted on {size:,} cases, then applied to every case")
    chosen = np.random.default_rng(settings.seed).choice(len(fitted), size, replace=False)
    points = fitted[np.sort(chosen)].astype(np.float64)
    contracted = smoothed(device, points, tuning)

    partitions, emptied = {}, []
    for k in settings.ks:
        start, k_means_converged = k_means(device.host, contracted, k, settings.seed, tuning)
        mixture, mixture_converged = fit_mixture(points, start, k, tuning)
        labels, confidence = mixture.classify(device, every)
        present, first_case = np.unique(labels, return_index=True)
        if len(present) < k:
            partitions[k] = _by_ward(device, every, k)
            emptied.append(str(k))
            continue
        labels = by_size(labels)
        converged = {"k-means": k_means_converged, "the Gaussian mixture": mixture_converged}
        not_converged = tuple(name for name in converged if not converged[name])
        partitions[k] = Partition(labels, confidence, mixture.renumbered(labels[first_case]), not_converged)
    if emptied:
        how = f"replaced by Ward's linkage at k = {', '.join(emptied)}, where it left a cluster empty"
        runner.clock.approximate("mixture", how)
    return partitions


def _by_ward(device: Device, coordinates: np.ndarray, k: int) -> Partition:
    """It delivers k clusters however few distinct cases there are."""
    labels = cut(linkage(device, device.put(coordinates)), k)
    prototypes = Prototypes(coordinates, labels)
    return Partition(labels, prototypes.confidence(coordinates, labels), prototypes)
