"""Label the cases many times over: by refitting the recipe on resamples or, more cheaply, by clustering them again."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.device.devices import Device
from gpuxspace.engines.runner import Runner
from gpuxspace.inference.refits import RESAMPLE_STREAM, Original, Subsample, refitter, reseeded
from gpuxspace.options import Settings
from gpuxspace.recipes.fitted import FittedRecipe
from gpuxspace.recipes.partitioning import clustered_cases, reclusterer
from gpuxspace.recipes.preparation import Prepared


class Resamples(NamedTuple):
    cases: np.ndarray  # the positions, among all cases, of those that were labelled
    labelings: dict[int, np.ndarray]  # for each k, (resamples, those cases)
    kept: list[np.ndarray] | None  # the subsample's samples that each refit saw; None without refits
    unseen: np.ndarray | None = None  # (refits, those cases): whether it was left out


def refit_resamples(runner: Runner, subsample: Subsample, settings: Settings) -> Resamples | None:
    """Each leaves out one fold of the cases and of the controls, in whole groups, and then labels every case."""
    samples, tuning = subsample.samples, settings.parameters.stability
    resamples = []
    for turn in range(tuning.rounds):
        rng = np.random.default_rng([settings.seed, RESAMPLE_STREAM, turn])
        folds = _stratified_folds(samples, tuning.folds, rng)
        for fold in range(tuning.folds):
            kept = np.flatnonzero(folds != fold)
            part = samples.subset(kept)
            if len(part.cases) >= settings.ks[-1] and part.has_controls == samples.has_controls:
                number = tuning.rounds + tuning.folds * turn + fold  # The first numbers have seeded the folds.
                resamples.append((number, kept))
    if not resamples:
        return None
    if settings.recipe == "default":
        settings = replace(settings, trees=math.ceil(settings.n_trees * tuning.tree_share))
    labelings = refitter(runner, _refit, Original(samples, settings))(resamples, "refits")
    unseen = np.array([~np.isin(samples.cases, kept) for _, kept in resamples])
    return Resamples(subsample.cases, _by_k(labelings, settings), [kept for _, kept in resamples], unseen)


def _stratified_folds(samples: CaseControl, count: int, rng: np.random.Generator) -> np.ndarray:
    _, patients = np.unique(samples.patients, return_inverse=True)
    share_of_cases = np.bincount(patients, samples.is_case) / np.bincount(patients)
    order = np.lexsort((rng.random(len(share_of_cases)), share_of_cases))
    return (np.argsort(order) % count)[patients]


def _refit(original: Original, runner: Runner, resample: tuple[int, np.ndarray]) -> np.ndarray:
    """(ks, cases) labels."""
    number, kept = resample
    _, settings = reseeded(original.settings, RESAMPLE_STREAM, number)
    device, samples = runner.device, original.on(runner.device).samples
    fit = original.refit(runner, samples.subset(kept), settings)
    was_kept = np.isin(samples.cases, kept)
    labelings = np.empty((len(fit.partitions), len(was_kept)), np.int64)
    labelings[:, was_kept] = [partition.labels for partition in fit.partitions.values()]
    if not was_kept.all():
        rows = samples.rows.subset(samples.cases[~was_kept])
        left_out = np.hstack(
            [each.encoder.encode_assay(runner, rows, each.part.name).coordinates for each in fit.assays]
        )
        labelings[:, ~was_kept] = [
            each.classifier.classify(device.host, left_out)[0] for each in fit.partitions.values()
        ]
    return labelings


def recluster_resamples(host: Device, prepared: Prepared, fit: FittedRecipe, settings: Settings) -> Resamples | None:
    """For the default recipe, whose coordinates come in several views."""
    tuning, fitted_cases = settings.parameters.stability, prepared.cases
    cases = fitted_cases[clustered_cases(len(fitted_cases), settings)]
    if len(cases) - len(cases) // tuning.folds < settings.ks[-1]:
        return None
    labelings = host.map(reclusterer(host, fit, fitted_cases, cases, settings), range(tuning.folds * tuning.rounds))
    return Resamples(cases, _by_k(labelings, settings), None)


def _by_k(labelings: list[np.ndarray], settings: Settings) -> dict[int, np.ndarray]:
    return dict(zip(settings.ks, np.stack(labelings, axis=1), strict=True))
