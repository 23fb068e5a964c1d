"""The default recipe: explanations beside three views of the features that the controls help to clean.

1. TreeSHAP values, with strong features toned down.
2. The features, with the directions in which the controls vary most damped: those are not the disease.
3. The same in standard deviations, keeping the features that differ from the controls. The weight saturates, so
   a signal that all cases share cannot hide the subtypes, as it does from a forest.
4. The features with their tails drawn in, relative to how the controls vary.
"""

from dataclasses import replace

import numpy as np

from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.cohort.moments import Moments, Scaler, class_moments
from gpuxspace.device.devices import Device, all_to_host
from gpuxspace.device.team import Array
from gpuxspace.engines.runner import Runner
from gpuxspace.linalg.space import squared_norms
from gpuxspace.linalg.weighted import WeightedRows, Weighting, principal_axes
from gpuxspace.options import Settings
from gpuxspace.parameters import ForestParameters
from gpuxspace.recipes.background import Background, distinct_factors
from gpuxspace.recipes.bounded import both_classes, whitened_axes
from gpuxspace.recipes.encoder import Encoded, Encoder
from gpuxspace.recipes.fitted import FittedRecipe
from gpuxspace.recipes.partitioning import partition_cases
from gpuxspace.recipes.preparation import Prepared
from gpuxspace.recipes.screening import screened_features
from gpuxspace.recipes.views import Input, Inputs, View, side_by_side, view_scores
from gpuxspace.trees.forest import Growth, Model

VIEWS: dict[str, Input] = {
    "explanations": "explanations",
    "damped features": "features",
    "weighted features": "features",
    "bounded features": "bounded features",
}


def components(settings: Settings) -> int:
    """In each view."""
    tuning = settings.parameters.views
    return max(tuning.components, max(settings.ks) + tuning.spare_components)


def min_leaf(n_samples: int, tuning: ForestParameters) -> int:
    return max(tuning.min_leaf, n_samples // tuning.max_leaves)


def fit_default(
    runner: Runner, prepared: Prepared, settings: Settings, background: Background | None = None
) -> FittedRecipe:
    device, clock, tuning = runner.device, runner.clock, settings.parameters
    part, screened, n_features = prepared.part, None, prepared.part.rows.shape[1]
    if not prepared.is_whole:
        clock.approximate("recipe", f"fitted on {part.size:,} samples, then applied to every case")
    if n_features > tuning.size.screened_features:
        clock.approximate("screening", f"the recipe sees {tuning.size.screened_features:,} of the features")
        with clock.stage("prepare"):
            screened = screened_features(prepared.moments, tuning.size.screened_features)
            part = part._replace(rows=part.rows.features(screened)).loaded(device)

    growth = Growth(settings.n_trees, settings.seed, min_leaf(part.size, tuning.forest), part.groups, prepared.edges)
    model = runner.train(part.rows, part.is_case, growth, tuning.boosting)
    explanations = runner.explain(model.ensemble, part.values, part.cases)

    with clock.stage("views"):
        background = background or Background.of(device, part, _moments_of(prepared, screened), tuning)
        views, scores = device.serially(_fit_views, device, part, background, explanations.values, settings)
        coordinates, linear = side_by_side(views, scores), _linear(views, scores)
        encoder = Encoder(model.ensemble, model.log_odds, background.scaler, tuning.views.max_score, views)
        encoded = Encoded(coordinates, encoder.probability(explanations))
    if not prepared.is_whole:
        encoded = _with_the_other_cases(runner, prepared, encoder, encoded, screened)
    if screened is not None:
        encoder = encoder.widened(screened, Scaler.of(prepared.moments))
        explanations = replace(explanations, columns=screened[explanations.columns])
        model = Model(encoder.ensemble, None, model.log_odds)  # Every sample chose the features, so none is held out.

    with clock.stage("clustering"):
        partitions = device.serially(partition_cases, runner, coordinates, linear, encoded.coordinates, settings)
    return FittedRecipe(
        encoder, partitions, encoded, model, prepared.positions, explanations, linear, screened, background
    )


def _with_the_other_cases(
    runner: Runner, prepared: Prepared, encoder: Encoder, fitted: Encoded, columns: np.ndarray | None
) -> Encoded:
    everyone = prepared.everyone
    others = np.delete(np.arange(len(everyone.cases)), prepared.cases)
    if len(others) == 0:
        return fitted
    encoded = encoder.encode_all(runner, everyone.rows.subset(everyone.cases[others]).features(columns))
    order = np.argsort(np.r_[prepared.cases, others])
    return Encoded(*(np.concatenate(parts)[order] for parts in zip(fitted, encoded, strict=True)))


def _moments_of(prepared: Prepared, columns: np.ndarray | None) -> Moments:
    return prepared.moments if columns is None else Moments(*(each[:, columns] for each in prepared.moments))


def _fit_views(
    device: Device, part: CaseControl, background: Background, explanations: Array, settings: Settings
) -> tuple[list[View], dict[str, np.ndarray]]:
    """The views, and the cases' scores in each."""
    xp, tuning, count = device.xp, settings.parameters, components(settings)
    cases = background.scaler.apply(device, part.values, part.cases, tuning.views.max_score)
    controls = background.scaler.apply(device, part.values, part.controls, tuning.views.max_score)
    inputs: Inputs = {"explanations": explanations, "features": cases, "bounded features": xp.tanh(cases)}
    weightings = {
        "explanations": Weighting.of(device, _toned_down(device, explanations)),
        "damped features": background.damping(device, cases, controls, tuning.background),
        "weighted features": background.disease_weighting(device, cases, controls, tuning.background),
    }
    matrices = [WeightedRows(device, inputs[VIEWS[name]], weighting, count) for name, weighting in weightings.items()]
    # Tissues or sites must leave room among the joint components for the subtypes.
    factors = distinct_factors(background.standardised.squares, tuning.background)
    both = both_classes(
        device, inputs["bounded features"], controls, max(tuning.views.joint_components, factors + count)
    )
    *directions, joint = (each.directions for each in principal_axes(*matrices, both))

    projections = (matrix.weighting.times(own) for matrix, own in zip(matrices, directions, strict=True))
    *axes, joint, joint_scores, squares = all_to_host(*projections, joint, both.scores(joint), squared_norms(both.rows))
    axes.append(whitened_axes(joint, joint_scores, squares, len(cases), count))
    weights = {"explanations": tuning.views.explanation_weight, "weighted features": tuning.views.disease_weight}
    views = [
        View(name, VIEWS[name], own, np.zeros(count, np.float32), unit_length=True, weight=weights.get(name, 1.0))
        for name, own in zip(VIEWS, axes, strict=True)
    ]
    scores = view_scores(device, views, inputs)
    return [view._replace(origin=scores[view.name].mean(axis=0)) for view in views], scores


def _linear(views: list[View], scores: dict[str, np.ndarray]) -> np.ndarray:
    """The views of the plain features, scaled so that a typical case has unit length in each."""
    offsets = (scores[view.name] - view.origin for view in views if view.reads == "features")
    return np.hstack([each / (np.median(np.linalg.norm(each, axis=1)) or 1) for each in offsets])


def _toned_down(device: Device, explanations: Array) -> np.ndarray:
    """Halfway to standardised: the strongest features no longer drown the rest, and noise stays small."""
    if explanations.shape[1] == 0:
        return np.zeros(0)
    moments = class_moments(device, explanations, np.zeros(len(explanations), int))
    deviation = Scaler.of(moments).deviation
    varies = deviation > 1e-6 * deviation.max()
    return 1 / np.sqrt(np.where(varies, deviation, np.inf))
