"""Discovery, step by step: fit the recipe, test it, decide, and describe the subtypes."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cluster.prototypes import Prototypes
from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.cohort.moments import Moments, class_moments
from gpuxspace.describe.covariates import compare_covariate
from gpuxspace.describe.gene_sets import pathway_table
from gpuxspace.describe.markers import marker_table, with_controls
from gpuxspace.describe.survival import compare_survival
from gpuxspace.device.devices import Device
from gpuxspace.engines.runner import Runner
from gpuxspace.errors import InputError
from gpuxspace.inference.discrimination import measure_discrimination
from gpuxspace.inference.null_test import NullTest, against_null, without_null
from gpuxspace.inference.refits import Subsample
from gpuxspace.inference.stability import Stability, compare_refits, refit_resamples
from gpuxspace.inference.verdict import judge
from gpuxspace.options import KChoice, Settings
from gpuxspace.pipeline.assignment import SubtypeModel, freeze
from gpuxspace.pipeline.design import LabelledCohort, announce, with_adjustment
from gpuxspace.pipeline.memory import require_room
from gpuxspace.pipeline.plotted import PlottedCases
from gpuxspace.pipeline.pooling import pooled
from gpuxspace.recipes.fitted import FittedRecipe, Partition
from gpuxspace.recipes.registry import RECIPES

MAX_K = 1000
MIN_CASES, MIN_CONTROLS = 10, 5

log = logging.getLogger("gpuxspace")


class RunResults(NamedTuple):
    """What a run folder stores."""

    summary: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    coordinates: np.ndarray  # of the cases, where they were clustered
    model: SubtypeModel
    model_holds_cases: bool = False  # as one does that was stored in format 1

    def shareable_model(self) -> SubtypeModel:
        if not self.model_holds_cases:
            return self.model
        labels = self.tables["subtypes"]["subtype"].to_numpy()
        return self.model._replace(classifier=pooled(self.model.classifier, self.coordinates, labels))


def find_subtypes(
    runner: Runner, cohort: LabelledCohort, settings: Settings
) -> tuple[RunResults, CaseControl, PlottedCases]:
    """The results; the samples, with their adjustment fitted; and the cases that the figures will show."""
    device = runner.device
    _require_enough(cohort.samples)
    settings = _with_feasible_k(settings, len(cohort.samples.cases))
    require_room(device, cohort.samples, settings)
    announce(cohort)
    log.info("Trying k = %s", ", ".join(map(str, settings.ks)))
    samples = with_adjustment(device, cohort.samples)
    cohort = cohort._replace(samples=samples)

    fit = RECIPES[settings.recipe](runner, samples, settings)
    discrimination = measure_discrimination(runner, samples, fit, settings)
    subsample, test = _test(runner, Subsample.of(samples, fit, settings), fit, settings)
    evidence = test.evidence
    verdict = judge(discrimination, test, _covariates(cohort, fit.partitions[evidence.k].labels), settings)

    partition = fit.partitions[verdict.k] if verdict.k > 1 else _one_group(fit)
    labels, confidence = partition.labels, partition.confidence
    for name in partition.not_converged:
        log.warning("At k = %d, %s did not converge; cases between subtypes are less sure", verdict.k, name)
    stability = _stability(runner, subsample, labels, verdict.k, settings)
    if stability is not None:
        confidence = stability.confidence(device, subsample, fit.encoded.coordinates, labels)

    with runner.clock.stage("markers"):
        moments, mean_shap = _profiles(device, samples, fit, labels)
        markers = marker_table(moments, mean_shap, cohort.feature_names, stability and stability.markers)
        model = freeze(device, cohort, fit, partition, discrimination.p_case)

    calls = {
        "sample_id": cohort.sample_ids[samples.cases],
        "subtype": labels,
        "confidence": confidence,
        "p_case": discrimination.p_case,
    }
    tables = {"subtypes": pd.DataFrame(calls), "markers": markers, "roc": discrimination.roc}
    summary = {
        "verdict": verdict.words,
        "sentence": verdict.sentence,
        "k": verdict.k,
        "k_tried": settings.ks,
        "p_value": evidence.p_value,
        "sizes": np.bincount(labels),
        "auroc": discrimination.auroc,
        "auroc_from": discrimination.source,
        "jaccard": None if stability is None else pd.DataFrame(stability.jaccard).mean().to_numpy(),
        "confidence_from": "model" if stability is None else "refits",
        "not_converged": partition.not_converged,
        "covariates": _covariates(cohort, labels) if verdict.k > 1 else [],
        "survival": None,
        "cohort": cohort.description,
    }
    if evidence.table["observed"].notna().any():
        tables["evidence"] = evidence.table
    if stability is not None:
        tables["stability"] = stability.table()
    if cohort.outcomes is not None:
        summary["survival"], tables["survival"] = compare_survival(cohort.outcomes, labels, confidence)
    if cohort.gene_sets:
        tables["gene_sets"] = pathway_table(cohort.gene_sets, mean_shap)
    results = RunResults(summary, tables, fit.encoded.coordinates, model)
    return results, samples, PlottedCases(device, samples, fit, settings.seed)


def _require_enough(samples: CaseControl) -> None:
    cases, controls = len(samples.cases), len(samples.controls)
    if cases < MIN_CASES or controls < MIN_CONTROLS:
        raise InputError(
            f"finding subtypes needs at least {MIN_CASES} cases and {MIN_CONTROLS} controls, "
            f"but the cohort has {cases:,} and {controls:,}"
        )


def _with_feasible_k(settings: Settings, n_cases: int) -> Settings:
    """A range of k is cut to what the cases allow; its smallest value must fit."""
    smallest = settings.ks[0]
    if smallest > min(n_cases, MAX_K):
        limit = f"the number of cases, {n_cases:,}" if smallest > n_cases else f"the limit of {MAX_K:,}"
        raise InputError(f"k = {smallest:,} is above {limit}")
    largest = min(n_cases // settings.parameters.clustering.cases_per_subtype, MAX_K)
    tried = tuple(k for k in settings.ks if k <= max(largest, smallest))
    return replace(settings, k=KChoice(tried, settings.k.is_fixed))


def _test(runner: Runner, subsample: Subsample, fit: FittedRecipe, settings: Settings) -> tuple[Subsample, NullTest]:
    """If there are null draws, the subsample comes back loaded, and the resamples reuse it."""
    if settings.ks == (1,) or not settings.null_draws:
        return subsample, without_null(runner.device, subsample, fit, settings)
    if not subsample.is_whole:
        runner.clock.approximate("evidence and stability", f"from a subsample of {subsample.samples.size:,}")
    with runner.clock.stage("null draws"):
        subsample = subsample._replace(samples=subsample.samples.loaded(runner.device))
        return subsample, against_null(runner, subsample, fit, settings)


def _stability(
    runner: Runner, subsample: Subsample, labels: np.ndarray, k: int, settings: Settings
) -> Stability | None:
    if k == 1 or not settings.null_draws:
        return None
    with runner.clock.stage("resamples"):
        refits = refit_resamples(runner, subsample.samples, settings, k)
    return compare_refits(labels[subsample.cases], k, refits) if refits else None


def _profiles(
    device: Device, samples: CaseControl, fit: FittedRecipe, labels: np.ndarray
) -> tuple[Moments, np.ndarray]:
    """Among the samples that the views saw: the moments of the controls and each subtype, and its mean explanation."""
    is_case = samples.is_case[fit.fitted_on]
    fitted_labels = labels[np.searchsorted(samples.cases, fit.fitted_on[is_case])]
    mean_shap = np.zeros((labels.max() + 1, fit.values.shape[1]))
    if len(fit.explanations.columns):
        means = class_moments(device, fit.explanations.values, fitted_labels).mean
        mean_shap[: len(means), fit.explanations.columns] = means
    return class_moments(device, fit.values, with_controls(is_case, fitted_labels)), mean_shap


def _covariates(cohort: LabelledCohort, labels: np.ndarray) -> list[dict[str, Any]]:
    return [compare_covariate(column[cohort.samples.is_case], labels) for column in cohort.covariates]


def _one_group(fit: FittedRecipe) -> Partition:
    coordinates = fit.encoded.coordinates
    anywhere = Prototypes(np.zeros_like(coordinates[:1]), np.zeros(1, np.int64))
    return Partition(np.zeros(len(coordinates), np.int64), np.ones(len(coordinates)), anywhere)
