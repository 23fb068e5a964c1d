"""The pipeline: recipe, signal, evidence, verdict, stability and markers."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cohort.moments import class_moments
from gpuxspace.cohort.rows import Rows
from gpuxspace.engines.native import Engine, quiet_engine
from gpuxspace.errors import InputError
from gpuxspace.geometry.prototypes import Prototypes, nearest_of
from gpuxspace.subtypes import refits
from gpuxspace.subtypes.assignment import SubtypeModel, freeze
from gpuxspace.subtypes.budget import require_room
from gpuxspace.subtypes.covariates import compare_covariate
from gpuxspace.subtypes.encoder import Fit, Partition
from gpuxspace.subtypes.evidence import Evidence, weigh
from gpuxspace.subtypes.gene_sets import pathway_table
from gpuxspace.subtypes.markers import marker_table, with_controls
from gpuxspace.subtypes.sample import Sample
from gpuxspace.subtypes.settings import Settings
from gpuxspace.subtypes.shape import Shape, describe_shape
from gpuxspace.subtypes.signal import measure_signal
from gpuxspace.subtypes.stability import Stability, compare_refits
from gpuxspace.subtypes.study import Study, announce, with_adjustment
from gpuxspace.subtypes.survival import compare_survival
from gpuxspace.subtypes.verdict import judge

MAX_K = 1000


class Findings(NamedTuple):
    summary: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    coordinates: np.ndarray  # of the cases, where they were clustered
    model: SubtypeModel


def find_subtypes(
    engine: Engine, study: Study, settings: Settings, gene_sets: dict[str, np.ndarray] | None
) -> tuple[Findings, Sample]:
    device, settings = engine.device, _fitted_to(settings, len(study.sample.cases))
    require_room(device, study.sample, settings)
    announce(study)
    study = study._replace(sample=with_adjustment(device, study.sample))
    sample = study.sample

    fit = refits.RECIPES[settings.recipe](engine, sample, settings)
    signal = measure_signal(engine, sample, fit, settings.seed)
    trial = _Trial(engine, sample, fit, settings)
    evidence, shape = trial.test()
    verdict = judge(signal, evidence, shape, _covariates(study, fit.partitions[evidence.k].labels), settings.k_is_fixed)
    partition = fit.partitions[verdict.k] if verdict.k > 1 else _one_group(fit)
    stability = trial.stability(partition.labels, verdict.k)
    confidence = partition.confidence if stability is None else trial.confidence(stability, partition.labels)

    with engine.clock.stage("markers"):
        seen_labels = partition.labels[np.searchsorted(sample.cases, fit.seen[sample.is_case[fit.seen]])]
        mean_shap = np.zeros((verdict.k, len(study.feature_names)))
        if len(fit.shap.columns):
            mean_shap[: seen_labels.max() + 1, fit.shap.columns] = class_moments(
                device, fit.shap.values, seen_labels
            ).mean
        moments = class_moments(device, fit.values, with_controls(sample.is_case[fit.seen], seen_labels))
        markers = marker_table(moments, mean_shap, study.feature_names, stability and stability.markers)
        model = freeze(device, study, fit, partition.classifier, signal.p_case)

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
        tables["stability"] = (
            pd.DataFrame(stability.jaccard)
            .melt(var_name="subtype", value_name="jaccard")
            .dropna()
            .astype({"subtype": int})
        )
    if study.outcomes is not None:
        summary["survival"], tables["survival"] = compare_survival(study.outcomes, partition.labels)
    if gene_sets:
        tables["gene_sets"] = pathway_table(gene_sets, mean_shap)
    return Findings(summary, tables, fit.encoded.coordinates, model), sample


def _fitted_to(settings: Settings, n_cases: int) -> Settings:
    """A range of k is cut to what the cases allow; a single k must fit."""
    if settings.ks[0] > min(n_cases, MAX_K):
        limit = f"the number of cases, {n_cases:,}" if settings.ks[0] > n_cases else f"the limit of {MAX_K:,}"
        raise InputError(f"k = {settings.ks[0]:,} is above {limit}")
    return replace(settings, ks=tuple(k for k in settings.ks if k <= max(min(n_cases // 3, MAX_K), settings.ks[0])))


def _covariates(study: Study, labels: np.ndarray) -> list[dict[str, Any]]:
    return [compare_covariate(column[study.sample.is_case], labels) for column in study.covariates]


def _one_group(fit: Fit) -> Partition:
    n, points = len(fit.encoded.coordinates), fit.encoded.coordinates[:1]
    return Partition(np.zeros(n, np.int64), np.ones(n), Prototypes(points, np.zeros(1, np.int64)))


class _Trial:
    """The part of the sample on which the recipe is run again and again: all of it, unless it is large."""

    def __init__(self, engine: Engine, sample: Sample, fit: Fit, settings: Settings) -> None:
        self.engine, self.fit, self.settings = engine, fit, settings
        positions = sample.at_most(max(refits.MAX_ROWS, 6 * settings.ks[-1]), settings.seed)
        self.is_whole = len(positions) == len(sample.is_case)
        self.cases = np.searchsorted(sample.cases, positions[sample.is_case[positions]])
        self.sample = sample._replace(rows=Rows.ready(fit.values)) if self.is_whole else sample.subset(positions)

    def test(self) -> tuple[Evidence, Shape | None]:
        engine, device, settings = self.engine, self.engine.device, self.settings
        if settings.ks == (1,) or (settings.k_is_fixed and not settings.null_draws):
            return weigh(settings.ks, np.array([np.nan]), np.empty((0, 1))), None
        if not settings.null_draws:
            return weigh(settings.ks, refits.tightness(device, self.fit, self.cases), np.empty((0, 1))), None
        if not self.is_whole:
            engine.clock.approximate("evidence and stability", f"from a sample of {len(self.sample.is_case):,}")
        with engine.clock.stage("null draws"):
            self.sample = sample = self.sample.loaded(device)
            own = (
                self.fit
                if self.is_whole
                else refits.RECIPES[settings.recipe](quiet_engine(device, engine.blueprint), sample, settings)
            )
            observed, partitions = refits.tightness(device, own), own.partitions
            del own
            evidence = weigh(settings.ks, observed, refits.null_tightness(engine, sample, settings))
            return evidence, describe_shape(device, sample.rows.source, sample.is_case, partitions[evidence.k].labels)

    def stability(self, labels: np.ndarray, k: int) -> Stability | None:
        if k == 1 or not self.settings.null_draws:
            return None
        with self.engine.clock.stage("resamples"):
            runs = refits.resamples(self.engine, self.sample, self.settings, k)
        return compare_refits(labels[self.cases], k, runs) if runs else None

    def confidence(self, stability: Stability, labels: np.ndarray) -> np.ndarray:
        """A case outside the trial takes the votes of the nearest one in it."""
        points, nearest = self.fit.encoded.coordinates, np.arange(len(labels))
        if not self.is_whole:
            nearest = nearest_of(self.engine.device, points[self.cases], points)
            nearest[self.cases] = np.arange(len(self.cases))
        return stability.votes[nearest, labels]
