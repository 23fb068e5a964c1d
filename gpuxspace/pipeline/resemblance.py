"""The P(case) below which a new sample resembles the controls, on the scale of the model that will score it."""

from collections.abc import Mapping

import numpy as np

from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.engines.runner import Runner
from gpuxspace.inference.discrimination import HeldOut, trees_without_a_sample
from gpuxspace.inference.refits import samples_refitted
from gpuxspace.options import Settings
from gpuxspace.parameters import ProfileParameters
from gpuxspace.recipes.fitted import FittedAssay, FittedRecipe
from gpuxspace.trees.forest import Growth


def least_probabilities(
    runner: Runner, everyone: CaseControl, fit: FittedRecipe, held_out: Mapping[str, HeldOut], settings: Settings
) -> dict[str, float]:
    """For each assay that has held-out scores, and so controls."""
    assays, tuning = {assay.part.name: assay for assay in fit.assays}, settings.parameters.profile
    return {
        name: least_probability(_own_scores(runner, everyone, assays[name], scores, settings), tuning)
        for name, scores in held_out.items()
    }


def _own_scores(
    runner: Runner, everyone: CaseControl, fit: FittedAssay, fallback: HeldOut, settings: Settings
) -> HeldOut:
    """Held-out scores from the model itself, or from others trained as it was.

    The `fallback` is a second forest's. It scores a rare class too like the other one, which only lowers the cut.
    """
    if fit.model.out_of_bag is None:
        return _cross_fitted(runner, fit, settings)
    is_case, needed = everyone.is_case[fit.trained_on], settings.parameters.profile.held_out_trees
    return HeldOut(
        *(
            fit.model.out_of_bag[members] if trees_without_a_sample(everyone, fit, members) >= needed else other
            for members, other in zip((is_case, ~is_case), fallback, strict=True)
        )
    )


def _cross_fitted(runner: Runner, fit: FittedAssay, settings: Settings) -> HeldOut:
    """A large cohort is subsampled. The models are then weaker, which only lowers the cut."""
    samples, tuning = fit.part.samples, settings.parameters
    samples = samples._replace(rows=samples.rows.features(fit.screened))
    samples = samples.subset(samples.subsample(samples_refitted(samples.rows.shape, tuning.size), settings.seed))
    folds, scores = _folds(samples, tuning.profile.folds, settings.seed), np.full(samples.size, np.nan)
    quiet = Runner(runner.engine, runner.model)
    with runner.clock.stage("held-out models"):
        for fold in np.unique(folds):
            seen, unseen = samples.subset(np.flatnonzero(folds != fold)), np.flatnonzero(folds == fold)
            if seen.is_case.any() and seen.has_controls:
                growth = Growth(settings.n_trees, settings.seed, fit.min_leaf, seen.groups)
                model = quiet.train(seen.rows, seen.is_case, growth, tuning.boosting)
                values = samples.rows.subset(unseen).values(runner.device)
                scores[unseen] = fit.encoder.probability(quiet.explain(model.ensemble, values))
            if np.isfinite(scores[samples.cases]).sum() >= tuning.profile.cross_fitted_cases:
                break
    return HeldOut(scores[samples.cases], scores[samples.controls])


def _folds(samples: CaseControl, count: int, seed: int) -> np.ndarray:
    """Whole patients are dealt out, the controls first, so that each fold has its share."""
    patients = np.unique(samples.patients, return_inverse=True)[1]
    has_a_control = np.bincount(patients, ~samples.is_case) > 0
    order = np.lexsort([np.random.default_rng(seed).random(len(has_a_control)), ~has_a_control])
    return np.argsort(order)[patients] % count


def least_probability(held_out: HeldOut, tuning: ProfileParameters) -> float:
    """Few controls make everyone score high, so it can pass 0.5."""
    (cases, controls), share = (scores[~np.isnan(scores)] for scores in held_out), tuning.control_like_cases
    if len(cases) == 0:
        return 0.0
    doubtful_share = np.clip(tuning.doubtful_cases / len(cases), share, tuning.most_doubtful)
    low_case, doubtful_case = np.quantile(cases, [share, doubtful_share], method="lower")
    high_control = np.quantile(controls, 1 - share) if len(controls) else 0
    between = (low_case + high_control) / 2
    above_even = min(low_case, high_control, between)
    up_to_even = min(0.5, doubtful_case, max(high_control, between))  # A cut beyond the controls only costs cases.
    return float(max(above_even, up_to_even)) - 1e-6
