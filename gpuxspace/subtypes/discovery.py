"""The pipeline: recipe, signal, evidence, verdict, stability and markers."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cohort.moments import Moments, class_moments
from gpuxspace.device.devices import Device
from gpuxspace.engines.native import Engine
from gpuxspace.errors import InputError
from gpuxspace.geometry.prototypes import Prototypes
from gpuxspace.subtypes import refits
from gpuxspace.subtypes.assignment import SubtypeModel, freeze
from gpuxspace.subtypes.budget import require_room
from gpuxspace.subtypes.covariates import compare_covariate
from gpuxspace.subtypes.encoder import Fit, Partition
from gpuxspace.subtypes.gene_sets import pathway_table
from gpuxspace.subtypes.markers import marker_table, with_controls
from gpuxspace.subtypes.pictures import Pictured
from gpuxspace.subtypes.pooling import pooled
from gpuxspace.subtypes.sample import Sample
from gpuxspace.subtypes.settings import Settings
from gpuxspace.subtypes.signal import measure_signal
from gpuxspace.subtypes.study import Study, announce, with_adjustment
from gpuxspace.subtypes.survival import compare_survival
from gpuxspace.subtypes.trial import Trial
from gpuxspace.subtypes.verdict import judge

MAX_K = 1000
MIN_CASES, MIN_CONTROLS = 10, 5


class Findings(NamedTuple):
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
    engine: Engine, study: Study, settings: Settings, gene_sets: dict[str, np.ndarray] | None
) -> tuple[Findings, Sample, Pictured]:
    _require_enough(study.sample)
    device, settings = engine.device, _fitted_to(settings, len(study.sample.cases))
    require_room(device, study.sample, settings)
    announce(study)
    study = study._replace(sample=with_adjustment(device, study.sample))
    sample = study.sample

    fit = refits.RECIPES[settings.recipe](engine, sample, settings)
    signal = measure_signal(engine, sample, fit, settings.seed)
    trial = Trial(engine, sample, fit, settings)
    evidence, shape = trial.test()
    verdict = judge(signal, evidence, shape, _covariates(study, fit.partitions[evidence.k].labels), settings.k_is_fixed)
    partition = fit.partitions[verdict.k] if verdict.k > 1 else _one_group(fit)
    stability = trial.stability(partition.labels, verdict.k)
    confidence = partition.confidence if stability is None else trial.confidence(stability, partition.labels)

    with engine.clock.stage("markers"):
        moments, mean_shap = _profiles(device, sample, fit, partition.labels)
        markers = marker_table(moments, mean_shap, study.feature_names, stability and stability.markers)
        model = freeze(device, study, fit, partition, signal.p_case)

    calls = {
        "sample_id": study.sample_ids[sample.cases],
        "subtype": partition.labels,
        "confidence": confidence,
        "p_case": signal.p_case,
    }
    tables = {"subtypes": pd.DataFrame(calls), "markers": markers, "roc": signal.roc}
    summary = {
        "verdict": verdict.words,
        "sentence": verdict.sentence,
        "k": verdict.k,
        "p_value": evidence.p_value,
        "sizes": np.bincount(partition.labels),
        "auroc": signal.auroc,
        "auroc_from": signal.source,
        "jaccard": None if stability is None else pd.DataFrame(stability.jaccard).mean().to_numpy(),
        "confidence_from": "model" if stability is None else "refits",
        "covariates": _covariates(study, partition.labels) if verdict.k > 1 else [],
        "survival": None,
        "cohort": study.description,
    }
    if evidence.table["observed"].notna().any():
        tables["evidence"] = evidence.table
    if stability is not None:
        tables["stability"] = stability.table()
    if study.outcomes is not None:
        summary["survival"], tables["survival"] = compare_survival(study.outcomes, partition.labels, confidence)
    if gene_sets:
        tables["gene_sets"] = pathway_table(gene_sets, mean_shap)
    return (
        Findings(summary, tables, fit.encoded.coordinates, model),
        sample,
        Pictured(device, sample, fit, settings.seed),
    )


def _require_enough(sample: Sample) -> None:
    cases, controls = len(sample.cases), len(sample.controls)
    if cases < MIN_CASES or controls < MIN_CONTROLS:
        raise InputError(
            f"finding subtypes needs at least {MIN_CASES} cases and {MIN_CONTROLS} controls, "
            f"but the cohort has {cases:,} and {controls:,}"
        )


def _fitted_to(settings: Settings, n_cases: int) -> Settings:
    """A range of k is cut to what the cases allow; a single k must fit."""
    if settings.ks[0] > min(n_cases, MAX_K):
        limit = f"the number of cases, {n_cases:,}" if settings.ks[0] > n_cases else f"the limit of {MAX_K:,}"
        raise InputError(f"k = {settings.ks[0]:,} is above {limit}")
    return replace(settings, ks=tuple(k for k in settings.ks if k <= max(min(n_cases // 3, MAX_K), settings.ks[0])))


def _profiles(device: Device, sample: Sample, fit: Fit, labels: np.ndarray) -> tuple[Moments, np.ndarray]:
    """Among the samples that the recipe saw: the moments of the controls and each subtype, and its mean explanation."""
    is_case, mean_shap = sample.is_case[fit.seen], np.zeros((labels.max() + 1, fit.values.shape[1]))
    seen = labels[np.searchsorted(sample.cases, fit.seen[is_case])]
    if len(fit.shap.columns):
        mean_shap[: seen.max() + 1, fit.shap.columns] = class_moments(device, fit.shap.values, seen).mean
    return class_moments(device, fit.values, with_controls(is_case, seen)), mean_shap


def _covariates(study: Study, labels: np.ndarray) -> list[dict[str, Any]]:
    return [compare_covariate(column[study.sample.is_case], labels) for column in study.covariates]


def _one_group(fit: Fit) -> Partition:
    n, points = len(fit.encoded.coordinates), np.zeros_like(fit.encoded.coordinates[:1])
    return Partition(np.zeros(n, np.int64), np.ones(n), Prototypes(points, np.zeros(1, np.int64)))
