"""The default recipe: explain a model of each assay, join that with views of its features, fuse, and cluster."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuxspace.cohort.case_control import AssaySamples, CaseControl
from gpuxspace.cohort.moments import Moments, Scaler
from gpuxspace.device.team import Array
from gpuxspace.engines.runner import Runner
from gpuxspace.linalg.space import squared_norms
from gpuxspace.options import Settings
from gpuxspace.parameters import ForestParameters
from gpuxspace.recipes.background import Background
from gpuxspace.recipes.encoder import Encoded, Encoder
from gpuxspace.recipes.fitted import FittedAssay, FittedRecipe, blocks_of
from gpuxspace.recipes.foil import with_foil
from gpuxspace.recipes.fusion import Placed, blends, completed
from gpuxspace.recipes.partitioning import partition_cases
from gpuxspace.recipes.preparation import Prepared
from gpuxspace.recipes.screening import screened_features
from gpuxspace.recipes.signal import assay_signal
from gpuxspace.recipes.view_fitting import components, fit_views
from gpuxspace.recipes.views import View, side_by_side
from gpuxspace.trees.forest import Growth, Model


class _Viewed(NamedTuple):
    """One assay, with its encoder still on the screened features."""

    fitted: FittedAssay
    cases: np.ndarray  # those that have it, among the prepared cases
    coordinates: np.ndarray  # of those, like `linear`
    linear: np.ndarray


def min_leaf(n_samples: int, tuning: ForestParameters) -> int:
    return max(tuning.min_leaf, n_samples // tuning.max_leaves)


def fit_default(
    runner: Runner, prepared: Prepared, settings: Settings, backgrounds: Mapping[str, Background] = {}
) -> FittedRecipe:
    device, clock, tuning = runner.device, runner.clock, settings.parameters
    if not prepared.is_whole:
        clock.approximate("recipe", f"fitted on {prepared.part.size:,} samples, then applied to every case")
    # A resample can leave an assay too few cases to say anything.
    parts = [each for each in prepared.assays if len(each.samples.cases) >= tuning.clustering.cases_per_subtype]
    viewed = [
        _viewed(runner, prepared, each, settings, backgrounds.get(each.name)) for each in parts or prepared.assays
    ]
    if len(viewed) > 1:
        with clock.stage("views"):
            viewed = device.serially(_fused, viewed, settings)

    encoded = [_of_every_case(runner, prepared, each) for each in viewed]
    assays = [_widened(prepared, each.fitted, own.p_case) for each, own in zip(viewed, encoded, strict=True)]
    measured, linear = np.hstack([own.coordinates for own in encoded]), _joint_linear(viewed, len(prepared.cases))
    with clock.stage("clustering"):
        coordinates = completed(device.host, measured, list(blocks_of(assays).values()), settings.seed, tuning.fusion)
        fit = FittedRecipe(assays, {}, measured, coordinates, linear)
        return fit._replace(partitions=device.serially(partition_cases, runner, fit, prepared.cases, settings))


def _viewed(
    runner: Runner, prepared: Prepared, assay: AssaySamples, settings: Settings, background: Background | None
) -> _Viewed:
    device, clock, tuning = runner.device, runner.clock, settings.parameters
    samples, screened = assay.samples, None
    if samples.rows.shape[1] > tuning.size.screened_features:
        clock.approximate("screening", f"the recipe sees {tuning.size.screened_features:,} of the features")
        screened = screened_features(prepared.moments_of(assay), tuning.size.screened_features)
    if screened is not None or not samples.rows.are_as_stored:
        with clock.stage("prepare"):
            samples = samples._replace(rows=samples.rows.features(screened)).loaded(device)

    edges = None if prepared.edges is None else prepared.edges[assay.span]
    least = min_leaf(samples.size, tuning.forest) * (1 if samples.has_controls else tuning.forest.foil_leaf)
    model = _trained(runner, samples, least, edges, settings)
    explanations = runner.explain(model.ensemble, samples.values, samples.cases)

    with clock.stage("views"):
        if background is None:
            moments = _of_features(prepared.moments_of(assay), screened)
            background = Background.of(device, samples, moments, tuning)
            if len(prepared.assays) > 1:
                background = background._replace(signal=assay_signal(device, samples, moments, tuning))
        views, scores = device.serially(fit_views, device, samples, background, explanations.values, settings)
        encoder = Encoder(model.ensemble, model.log_odds, background.scaler, tuning.views.max_score, views)
        p_case = encoder.probability(explanations)
    trained_on = prepared.positions[assay.positions]
    fitted = FittedAssay(assay, encoder, model, trained_on, explanations, p_case, screened, background, least)
    return _Viewed(fitted, assay.cases_among(prepared.part), side_by_side(views, scores), _linear(views, scores))


def _trained(runner: Runner, samples: CaseControl, least: int, edges: Array | None, settings: Settings) -> Model:
    samples = with_foil(runner.device, samples, settings.seed)
    growth = Growth(settings.n_trees, settings.seed, least, samples.groups, edges)
    return runner.train(samples.rows, samples.is_case, growth, settings.parameters.boosting)


def _fused(viewed: list[_Viewed], settings: Settings) -> list[_Viewed]:
    signals = [1.0 if each.fitted.background is None else each.fitted.background.signal for each in viewed]
    placed = [Placed(each.cases, each.coordinates, signal) for each, signal in zip(viewed, signals, strict=True)]
    fused = []
    for each, blend in zip(viewed, blends(placed, components(settings), settings.parameters.fusion), strict=True):
        fitted = each.fitted._replace(encoder=each.fitted.encoder._replace(blend=blend))
        coordinates = blend.apply(each.coordinates)
        weight = float(np.sqrt(squared_norms(coordinates).mean()))
        fused.append(_Viewed(fitted, each.cases, coordinates, weight * each.linear))
    return fused


def _of_every_case(runner: Runner, prepared: Prepared, viewed: _Viewed) -> Encoded:
    everyone, fitted = prepared.everyone, viewed.fitted
    encoded = Encoded.absent(len(everyone.cases), fitted.encoder.width)
    encoded.fill(prepared.cases[viewed.cases], Encoded(viewed.coordinates, fitted.p_case))
    if not prepared.is_whole:
        others = np.delete(np.arange(len(everyone.cases)), prepared.cases)
        rows = everyone.rows.subset(everyone.cases[others])
        encoded.fill(others, fitted.encoder.encode_assay(runner, rows, fitted.part.name, fitted.screened))
    return encoded


def _widened(prepared: Prepared, fitted: FittedAssay, p_case: np.ndarray) -> FittedAssay:
    """For all the assay's features, and every case."""
    if (screened := fitted.screened) is None:
        return fitted._replace(p_case=p_case)
    encoder = fitted.encoder.widened(screened, Scaler.of(prepared.moments_of(fitted.part)))
    explanations = replace(fitted.explanations, columns=screened[fitted.explanations.columns])
    model = fitted.model._replace(ensemble=encoder.ensemble)
    return fitted._replace(encoder=encoder, model=model, explanations=explanations, p_case=p_case)


def _of_features(moments: Moments, columns: np.ndarray | None) -> Moments:
    return moments if columns is None else Moments(*(each[:, columns] for each in moments))


def _linear(views: list[View], scores: dict[str, np.ndarray]) -> np.ndarray:
    """The views of the plain features, scaled so that a typical case has unit length in each."""
    offsets = (scores[view.name] - view.origin for view in views if view.reads == "features")
    return np.hstack([each / (np.median(np.linalg.norm(each, axis=1)) or 1) for each in offsets])


def _joint_linear(viewed: list[_Viewed], n_cases: int) -> np.ndarray:
    """A case that lacks an assay is at its centre. Copies of a donor that is an outlier would make an island."""
    parts = []
    for each in viewed:
        parts.append(np.zeros((n_cases, each.linear.shape[1]), each.linear.dtype))
        parts[-1][each.cases] = each.linear
    return np.hstack(parts)
