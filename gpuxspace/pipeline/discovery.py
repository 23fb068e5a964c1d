"""Discovery, step by step: fit the recipe, test it, find the consensus at each k, decide, and describe the subtypes."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cluster.islands import are_outliers
from gpuxspace.cluster.prototypes import Prototypes
from gpuxspace.cohort.case_control import MIN_CASES, MIN_CONTROLS, CaseControl
from gpuxspace.cohort.labels import NO_CONTROLS
from gpuxspace.describe.assays import leading_assay
from gpuxspace.describe.covariates import Covariate, compare_covariate
from gpuxspace.engines.runner import Runner
from gpuxspace.errors import InputError, listing
from gpuxspace.inference.discrimination import measure_discrimination
from gpuxspace.inference.evidence import Evidence
from gpuxspace.inference.grouping import Grouping, best_grouping, groupings_of, with_other_causes, with_silhouettes
from gpuxspace.inference.null_test import against_null
from gpuxspace.inference.refits import Subsample
from gpuxspace.inference.resampling import Resamples, recluster_resamples, refit_resamples
from gpuxspace.inference.tightness import Layout
from gpuxspace.inference.verdict import Facts, as_asked_for, judge
from gpuxspace.options import KChoice, Settings
from gpuxspace.pipeline.audit import audit
from gpuxspace.pipeline.design import LabelledCohort, announce, require_one_matrix, with_adjustment
from gpuxspace.pipeline.levels import Describer, carried_by_assays
from gpuxspace.pipeline.memory import require_room
from gpuxspace.pipeline.model import SubtypeModel, freeze
from gpuxspace.pipeline.plotted import PlottedCases
from gpuxspace.pipeline.pooling import announce_withheld
from gpuxspace.pipeline.resemblance import least_probabilities
from gpuxspace.pipeline.results import RunResults
from gpuxspace.pipeline.shown import covariate_table, marker_values, plain_clusters
from gpuxspace.recipes.fitted import FittedAssay, FittedRecipe, Partition
from gpuxspace.recipes.preparation import Prepared
from gpuxspace.recipes.registry import RECIPES

MAX_K = 1000

log = logging.getLogger("gpuxspace")


class Tested(NamedTuple):
    subsample: Subsample
    evidence: Evidence
    resamples: Resamples | None
    groupings: list[Grouping]  # for each k


def find_subtypes(
    runner: Runner, cohort: LabelledCohort, settings: Settings
) -> tuple[RunResults, CaseControl, PlottedCases]:
    """The results; the samples, with their adjustment fitted; and the cases that the figures will show."""
    device, tuning = runner.device, settings.parameters
    _require_enough(cohort.samples)
    if settings.recipe == "paper":
        require_one_matrix(cohort.samples.rows, "the paper's recipe")
    settings = with_feasible_k(settings, len(cohort.samples.cases))
    require_room(device, cohort.samples, settings)
    _require_assays(cohort.samples)
    announce(cohort)
    log.info("Trying k = %s", ", ".join(map(str, settings.ks)))
    cohort = cohort._replace(samples=with_adjustment(device, cohort.samples))
    with runner.clock.stage("prepare"):
        prepared = Prepared.of(device, cohort.samples, settings)
        _require_assays(prepared.part)
        audited = audit(cohort, prepared, tuning)

    fit = RECIPES[settings.recipe](runner, prepared, settings)
    discrimination = measure_discrimination(runner, prepared, fit, settings)
    p_case_low = least_probabilities(runner, prepared.everyone, fit, discrimination.by_assay, settings)
    subsample, evidence, resamples, groupings = (_tested if settings.is_tested else _untested)(
        runner, prepared, fit, settings
    )

    with runner.clock.stage("markers"):
        covariates = _named_covariates(cohort) + audited.covariates
        n_controls = len(np.unique(prepared.everyone.patients[cohort.samples.controls]))
        facts = {}
        for grouping in groupings:
            labels = grouping.partition.labels
            compared = [compare_covariate(each, labels, tuning.confounding) for each in covariates]
            facts[grouping.k] = Facts(discrimination, evidence, grouping, compared, n_controls, tuning)
        is_outlier = _outliers(prepared, fit, settings)
        assays = freeze(cohort, prepared, fit, p_case_low, tuning)
        describer = Describer(cohort, prepared, fit, subsample, resamples, is_outlier, assays, tuning)
        levels = {k: describer.level(each.grouping, as_asked_for(each), each.covariates) for k, each in facts.items()}

        chosen = best_grouping(groupings, tuning).k
        verdict = judge(facts[chosen])
        if not (verdict.keeps_clusters or settings.k.is_fixed):  # The covariates then describe the rejected clusters.
            levels, chosen = {1: describer.level(_one_group(fit), verdict, facts[chosen].covariates), **levels}, 1
        model = SubtypeModel(assays, cohort.terms, levels[chosen].subtypes)
        labelings = [level.tables["calls"]["subtype"].to_numpy() for level in levels.values()]
        markers = np.concatenate([level.marker_features for level in levels.values()])
        values, shown = marker_values(cohort, prepared, labelings, markers, settings.seed)

    sample_ids = cohort.sample_ids[cohort.samples.cases]
    calls = {"sample_id": sample_ids, "subtype": 0, "confidence": 1.0, "p_case": discrimination.p_case}
    tables = {"subtypes": pd.DataFrame(calls), "shown": shown}
    if covariates:
        tables["covariates"] = covariate_table(covariates)
    if cohort.classes is not None:
        tables["classes"] = covariate_table([Covariate.of_categories(cohort.classes[cohort.samples.is_case])])
        tables["plain"] = plain_clusters(prepared, settings)
    if discrimination.roc is not None:
        tables["roc"] = discrimination.roc
    if cohort.outcomes is not None:
        outcomes = cohort.outcomes.table()
        tables["outcomes"] = outcomes if audited.copy_of is None else outcomes.assign(patient=audited.copy_of)
    if not np.isnan(groupings[0].silhouette):
        tables["evidence"] = _evidence_table(evidence, groupings, settings)
    summary = {
        **levels[chosen].summary,
        "chosen_k": chosen,
        "k_tried": settings.ks,
        "views": {view.name: view.weight for assay in fit.assays for view in assay.encoder.views},
        "p_value": evidence.p_value,
        "p_value_from": None if not evidence.draws else "fitted tail" if evidence.from_tail else "count",
        "null_draws": evidence.draws,
        "auroc": discrimination.auroc,
        "auroc_from": discrimination.source,
        "survival": cohort.outcomes and {"time": cohort.outcomes.name},
        "outliers": sample_ids[is_outlier],
        "warnings": audited.warnings + _announced_outliers(sample_ids[is_outlier]),
        "cohort": cohort.description | audited.description,
    }
    for assay in fit.assays if "assays" in cohort.description else []:
        summary["cohort"]["assays"][assay.part.name] |= _about_assay(fit, assay)
    for name in summary["not_converged"]:
        log.warning("At k = %d, %s did not converge; cases between subtypes are less sure", chosen, name)
    announce_withheld(summary["sizes"])
    results = RunResults(summary, tables, fit.coordinates, model, levels=levels, marker_values=values)
    if resamples is not None:
        results = results._replace(resampled_cases=resamples.cases)
    return results.at(chosen), cohort.samples, PlottedCases(prepared, settings.seed)


def _require_enough(samples: CaseControl) -> None:
    cases, controls = len(samples.cases), len(samples.controls)
    if cases < MIN_CASES and not controls:
        raise InputError(f"finding subtypes needs at least {MIN_CASES} cases, but the cohort has {cases:,}")
    if cases < MIN_CASES or 0 < controls < MIN_CONTROLS:
        raise InputError(
            f"finding subtypes needs at least {MIN_CASES} cases and {MIN_CONTROLS} controls, "
            f"but the cohort has {cases:,} and {controls:,}" + (f"; {NO_CONTROLS}" if cases >= MIN_CASES else "")
        )


def _require_assays(samples: CaseControl) -> None:
    if samples.rows.assays is None:
        return
    assays = samples.rows.assays.of_samples(samples.cases)
    for (name, span), cases in zip(assays.spans.items(), assays.measured.sum(axis=0), strict=True):
        if cases < MIN_CASES:
            raise InputError(
                f"each assay needs {MIN_CASES} cases, but {name!r} has {cases:,} of {len(samples.cases):,}"
            )
        if span.start == span.stop:
            raise InputError(f"assay {name!r} has no features besides the columns that were named as labels")
    if apart := assays.apart_from_the_first():
        raise InputError(f"the assays {assays.names[0]!r} and {apart[0]!r} have no case in common")


def _about_assay(fit: FittedRecipe, assay: FittedAssay) -> dict[str, Any]:
    """Its `weight` is its share of the variance of the coordinates."""
    variances = fit.coordinates.var(axis=0, dtype=np.float64)
    weight = variances[fit.blocks.get(assay.part.name, slice(0))].sum() / (variances.sum() or 1)
    views = {view.name: view.weight for view in assay.encoder.views}
    return {"weight": weight, "used_controls": assay.part.samples.has_controls, "views": views}


def with_feasible_k(settings: Settings, n_cases: int) -> Settings:
    """A range of k is cut to what the cases allow; its smallest value must fit."""
    smallest = settings.ks[0]
    if smallest > min(n_cases, MAX_K):
        limit = f"the number of cases, {n_cases:,}" if smallest > n_cases else f"the limit of {MAX_K:,}"
        raise InputError(f"k = {smallest:,} is above {limit}")
    largest = min(n_cases // settings.parameters.clustering.cases_per_subtype, MAX_K)
    tried = tuple(k for k in settings.ks if k <= max(largest, smallest))
    return replace(settings, k=KChoice(tried, settings.k.is_fixed))


def _tested(runner: Runner, prepared: Prepared, fit: FittedRecipe, settings: Settings) -> Tested:
    device, clock, tuning = runner.device, runner.clock, settings.parameters
    subsample = Subsample.of(prepared, fit, settings)
    if not subsample.is_whole:
        clock.approximate("evidence and stability", f"from a subsample of {subsample.samples.size:,}")
    with clock.stage("null draws"):
        subsample = subsample._replace(samples=subsample.samples.loaded(device))
        evidence, layout = against_null(runner, subsample, fit, settings)
    with clock.stage("resamples"):
        resamples = refit_resamples(runner, subsample, settings)
        groupings = groupings_of(device.host, fit, resamples, settings)
        groupings = with_silhouettes(device.host, groupings, layout, subsample.cases, evidence, tuning)
        if subsample.samples.has_controls:
            leading = {each.k: _leading_assay(prepared, fit, each) for each in groupings}
            groupings = with_other_causes(device, groupings, subsample, layout, leading, tuning)
    return Tested(subsample, evidence, resamples, groupings)


def _leading_assay(prepared: Prepared, fit: FittedRecipe, grouping: Grouping) -> str:
    names = list(fit.blocks)
    if len(names) == 1:
        return names[0]
    return leading_assay(carried_by_assays(prepared, fit, grouping.partition.labels), names)


def _untested(runner: Runner, prepared: Prepared, fit: FittedRecipe, settings: Settings) -> Tested:
    host, subsample = runner.device.host, Subsample.of(prepared, fit, settings)
    evidence, resamples = Evidence(pd.DataFrame({"k": settings.ks})), None
    with runner.clock.stage("clustering", runner.clock.ran_by["clustering"]):
        if settings.recipe == "default" and settings.ks != (1,):
            resamples = recluster_resamples(host, prepared, fit, settings)
        groupings = groupings_of(host, fit, resamples, settings)
        if not settings.k.is_fixed:
            layout = Layout(fit.coordinates[subsample.cases], None, fit.lacks_an_assay[subsample.cases])
            groupings = with_silhouettes(host, groupings, layout, subsample.cases, evidence, settings.parameters)
    return Tested(subsample, evidence, resamples, groupings)


def _evidence_table(evidence: Evidence, groupings: list[Grouping], settings: Settings) -> pd.DataFrame:
    silhouettes = [each.silhouette for each in groupings]
    if not evidence.draws:
        return evidence.table.assign(observed=silhouettes)
    return evidence.table.assign(
        weakest_split=[each.weakest_split for each in groupings],
        splits_supported=[each.unsupported_split is None for each in groupings],
        consensus_silhouette=silhouettes,
        least_jaccard=[each.stability.min() for each in groupings],
        stable=pd.Series([each.stable_subtypes(settings.parameters) for each in groupings], dtype=float),
    )


def _named_covariates(cohort: LabelledCohort) -> list[Covariate]:
    adjusted, is_case = cohort.description["adjusted_for"], cohort.samples.is_case
    return [Covariate.of(column[is_case], adjusted=str(column.name) in adjusted) for column in cohort.covariates]


def _outliers(prepared: Prepared, fit: FittedRecipe, settings: Settings) -> np.ndarray:
    """For each case. Only the default recipe looks, among the cases that it was fitted on."""
    is_outlier = np.zeros(len(fit.coordinates), bool)
    if fit.linear is not None:
        is_outlier[prepared.cases] = are_outliers(prepared.device, fit.linear, settings.parameters.clustering)
    return is_outlier


def _announced_outliers(sample_ids: np.ndarray) -> list[str]:
    if len(sample_ids) == 0:
        return []
    subject = "1 case is an outlier" if len(sample_ids) == 1 else f"{len(sample_ids):,} cases are outliers"
    warning = f"{subject}, far from the others: {listing(sample_ids, 5)}. Outliers do not count as a subtype."
    log.warning("%s", warning)
    return [warning]


def _one_group(fit: FittedRecipe) -> Grouping:
    coordinates = fit.coordinates
    anywhere = Prototypes(np.zeros_like(coordinates[:1]), np.zeros(1, np.int64))
    return Grouping(1, Partition(np.zeros(len(coordinates), np.int64), np.ones(len(coordinates)), anywhere))
