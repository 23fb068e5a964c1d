"""The default recipe: screen the features, explain a model, join that with views of the features, and cluster."""

from dataclasses import replace

import numpy as np

from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.cohort.moments import Moments, Scaler
from gpuxspace.device.team import Array
from gpuxspace.engines.runner import Runner
from gpuxspace.options import Settings
from gpuxspace.parameters import ForestParameters
from gpuxspace.recipes.background import Background
from gpuxspace.recipes.encoder import Encoded, Encoder
from gpuxspace.recipes.fitted import FittedRecipe
from gpuxspace.recipes.foil import with_foil
from gpuxspace.recipes.partitioning import partition_cases
from gpuxspace.recipes.preparation import Prepared
from gpuxspace.recipes.screening import screened_features
from gpuxspace.recipes.view_fitting import fit_views
from gpuxspace.recipes.views import View, side_by_side
from gpuxspace.trees.forest import Growth, Model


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

    model = _trained(runner, with_foil(device, part, settings.seed), prepared.edges, settings)
    explanations = runner.explain(model.ensemble, part.values, part.cases)

    with clock.stage("views"):
        background = background or Background.of(device, part, _moments_of(prepared, screened), tuning)
        views, scores = device.serially(fit_views, device, part, background, explanations.values, settings)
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


def _trained(runner: Runner, samples: CaseControl, edges: Array | None, settings: Settings) -> Model:
    tuning = settings.parameters
    growth = Growth(settings.n_trees, settings.seed, min_leaf(samples.size, tuning.forest), samples.groups, edges)
    return runner.train(samples.rows, samples.is_case, growth, tuning.boosting)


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


def _linear(views: list[View], scores: dict[str, np.ndarray]) -> np.ndarray:
    """The views of the plain features, scaled so that a typical case has unit length in each."""
    offsets = (scores[view.name] - view.origin for view in views if view.reads == "features")
    return np.hstack([each / (np.median(np.linalg.norm(each, axis=1)) or 1) for each in offsets])
