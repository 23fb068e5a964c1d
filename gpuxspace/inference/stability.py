"""How well the subtypes survive refitting on resamples."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cluster.prototypes import nearest_of
from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.cohort.moments import class_moments
from gpuxspace.describe.markers import top_markers, with_controls
from gpuxspace.device.devices import Device
from gpuxspace.engines.runner import Runner
from gpuxspace.inference.refits import RESAMPLE_STREAM, Original, Subsample, refit_each, reseeded
from gpuxspace.options import Settings
from gpuxspace.recipes.registry import RECIPES


class Refit(NamedTuple):
    cases: np.ndarray  # positions among the subsample's cases
    labels: np.ndarray
    markers: list[np.ndarray]  # for each of its clusters


class Stability(NamedTuple):
    jaccard: np.ndarray  # (refits, subtypes): overlap with the most similar cluster of the refit
    votes: np.ndarray  # (cases, subtypes): the share of a case's refits that put it with each subtype
    markers: list[list[np.ndarray]]  # for each subtype, the markers of its cluster in each refit

    def table(self) -> pd.DataFrame:
        long = pd.DataFrame(self.jaccard).melt(var_name="subtype", value_name="jaccard")
        return long.dropna().astype({"subtype": int})

    def confidence(
        self, device: Device, subsample: Subsample, coordinates: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        """For every case. One outside the subsample takes the votes of the nearest one in it."""
        nearest = np.arange(len(labels))
        if not subsample.is_whole:
            nearest = nearest_of(device, coordinates[subsample.cases], coordinates)
            nearest[subsample.cases] = np.arange(len(subsample.cases))
        return self.votes[nearest, labels]


def refit_resamples(runner: Runner, samples: CaseControl, settings: Settings, k: int) -> list[Refit]:
    """Each leaves out one fold of the cases and of the controls, in whole groups. The samples are loaded."""
    tuning = settings.parameters.stability
    resamples = []
    for turn in range(tuning.rounds):
        rng = np.random.default_rng([settings.seed, RESAMPLE_STREAM, turn])
        folds = _stratified_folds(samples, tuning.folds, rng)
        for fold in range(tuning.folds):
            kept = np.flatnonzero(folds != fold)
            if max(k, 2) <= samples.is_case[kept].sum() < len(kept):
                number = tuning.rounds + tuning.folds * turn + fold  # The first numbers have seeded the folds.
                resamples.append((number, kept))
    return refit_each(runner, _refit, Original(samples, replace(settings, k=k)), resamples)


def _stratified_folds(samples: CaseControl, count: int, rng: np.random.Generator) -> np.ndarray:
    _, patients = np.unique(samples.patients, return_inverse=True)
    share_of_cases = np.bincount(patients, samples.is_case) / np.bincount(patients)
    order = np.lexsort((rng.random(len(share_of_cases)), share_of_cases))
    return (np.argsort(order) % count)[patients]


def _refit(original: Original, runner: Runner, resample: tuple[int, np.ndarray]) -> Refit:
    number, kept = resample
    _, settings = reseeded(original.settings, RESAMPLE_STREAM, number)
    part = original.samples.subset(kept)
    fit = RECIPES[settings.recipe](runner, part, settings)
    labels = fit.partitions[settings.ks[0]].labels
    moments = class_moments(runner.device, fit.values, with_controls(part.is_case, labels))
    return Refit(np.searchsorted(original.samples.cases, kept[part.is_case]), labels, top_markers(moments))


def compare_refits(labels: np.ndarray, k: int, refits: Sequence[Refit]) -> Stability:
    jaccard = np.full((len(refits), k), np.nan)
    votes = np.zeros((len(labels), k))
    markers: list[list[np.ndarray]] = [[] for _ in range(k)]
    for turn, refit in enumerate(refits):
        in_both = np.bincount(labels[refit.cases] * k + refit.labels, minlength=k * k).reshape(k, k)
        in_either = in_both.sum(axis=1, keepdims=True) + in_both.sum(axis=0) - in_both
        overlap = in_both / np.maximum(in_either, 1)  # (subtypes, the refit's clusters)
        for subtype in np.flatnonzero(in_both.sum(axis=1)):
            jaccard[turn, subtype] = overlap[subtype].max()
            markers[subtype].append(refit.markers[overlap[subtype].argmax()])
        subtype_of_cluster = overlap.argmax(axis=0)
        votes[refit.cases, subtype_of_cluster[refit.labels]] += 1
    return Stability(jaccard, votes / np.maximum(votes.sum(axis=1, keepdims=True), 1), markers)
