"""Describe the subtypes at one k: markers, stability and gene sets."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cohort.aliases import either
from gpuxspace.cohort.case_control import AssaySamples
from gpuxspace.cohort.moments import Moments, class_moments
from gpuxspace.describe.assays import assay_table
from gpuxspace.describe.features import FeatureStatistics
from gpuxspace.describe.gene_sets import pathway_table
from gpuxspace.describe.markers import (
    RIVALS,
    Contrasts,
    contrasts,
    marker_table,
    of_every_assay,
    refit_frequencies,
    with_controls,
)
from gpuxspace.device.devices import to_host
from gpuxspace.inference.grouping import Grouping
from gpuxspace.inference.refits import Subsample
from gpuxspace.inference.resampling import Resamples
from gpuxspace.inference.verdict import Verdict
from gpuxspace.parameters import Parameters
from gpuxspace.pipeline.design import LabelledCohort
from gpuxspace.pipeline.model import AssayModel, Subtypes
from gpuxspace.pipeline.pooling import MIN_SUBTYPE, pooled
from gpuxspace.pipeline.results import Level
from gpuxspace.recipes.fitted import FittedRecipe
from gpuxspace.recipes.preparation import Prepared


class Describer(NamedTuple):
    """What every k has in common."""

    cohort: LabelledCohort
    prepared: Prepared
    fit: FittedRecipe
    subsample: Subsample
    resamples: Resamples | None
    is_outlier: np.ndarray  # for each case
    assays: list[AssayModel]
    tuning: Parameters

    def level(self, grouping: Grouping, verdict: Verdict, covariates: list[dict[str, Any]]) -> Level:
        k, (labels, confidence, classifier, not_converged) = grouping.k, grouping.partition
        labelings = None if self.resamples is None else self.resamples.labelings.get(k)
        confidence = np.where(self.is_outlier & (k > 1), 0, confidence)
        mean_shap, part = self._mean_explanations(labels, k), self.prepared.part
        moments = part.rows.moments(
            self.prepared.device, with_controls(part.is_case, labels[self.prepared.cases]), k + 1
        )
        markers = self._markers(grouping, moments, mean_shap)
        marker_features = markers["feature"].to_numpy(np.int64)
        markers["feature"] = self.cohort.feature_names[marker_features]
        if self.cohort.symbols is not None:
            names = either(self.cohort.symbols[marker_features], self.cohort.feature_names[marker_features])
            markers.insert(markers.columns.tolist().index("feature") + 1, "name", names)
        tables = {
            "calls": pd.DataFrame({"subtype": labels, "confidence": confidence}),
            "markers": markers,
        }
        summary = {
            "verdict": verdict.words,
            "sentence": verdict.sentence,
            "confounded": verdict.confounded,
            "k": k,
            "sizes": np.bincount(labels),
            "stable": grouping.stable_subtypes(self.tuning),
            "jaccard": None if grouping.jaccard is None else grouping.stability,
            "confidence_from": "model"
            if labelings is None
            else "reclustering"
            if grouping.jaccard is None
            else "refits",
            "not_converged": not_converged,
            "covariates": covariates,
        }
        if grouping.jaccard is not None:
            repeated = np.arange(k).repeat(len(grouping.jaccard))
            tables["stability"] = pd.DataFrame({"subtype": repeated, "jaccard": grouping.jaccard.T.ravel()})
        if self.prepared.part.rows.assays is not None and k > 1:
            tables["assays"] = carried_by_assays(self.prepared, self.fit, labels)
        if self.cohort.gene_sets:
            tables["gene_sets"] = pathway_table(self.cohort.gene_sets, mean_shap)
        sizes = np.bincount(labels)
        sizes[sizes < MIN_SUBTYPE] = 0
        subtypes = moments.of(slice(1, None))
        centroids = [
            _centroids(own, subtypes, assay.span) for own, assay in zip(self.assays, self.prepared.assays, strict=True)
        ]
        shareable = Subtypes(pooled(classifier, self.fit.coordinates, labels), grouping.sharpness, sizes, centroids)
        resamples = np.zeros((0, 0), np.int16) if labelings is None else labelings.astype(np.int16)
        return Level(summary, tables, shareable, resamples, marker_features, FeatureStatistics.of(moments, mean_shap))

    def _mean_explanations(self, labels: np.ndarray, k: int) -> np.ndarray:
        prepared = self.prepared
        means = np.zeros((k, prepared.part.rows.shape[1]))
        for assay in (each for each in self.fit.assays if len(each.explanations.columns)):
            own, explanations = labels[prepared.cases[assay.part.cases_among(prepared.part)]], assay.explanations
            columns = assay.part.span.start + explanations.columns
            means[:, columns] = class_moments(prepared.device, explanations.values, own, k).mean
        return means

    def _markers(self, grouping: Grouping, of_all: Moments, mean_shap: np.ndarray) -> pd.DataFrame:
        """For each assay, among all its features, whichever the recipe saw. They are named by position."""
        prepared, part, tables = self.prepared, self.prepared.part, {}
        for assay in prepared.assays:
            moments, names = assay.own(of_all), np.arange(assay.span.start, assay.span.stop)
            best = contrasts(prepared.device.host, moments, RIVALS)
            frequencies = None if grouping.jaccard is None else self._refit_frequencies(grouping, assay, best)
            tables[assay.name] = marker_table(best, moments, mean_shap[:, assay.span], names, frequencies)
        return tables[assay.name] if part.rows.assays is None else of_every_assay(tables)

    def _refit_frequencies(self, grouping: Grouping, assay: AssaySamples, best: Contrasts) -> np.ndarray:
        assert self.resamples is not None
        assert self.resamples.kept is not None
        device, subsample, rivals = self.prepared.device, self.subsample, np.unique(best.features)
        rows = self.prepared.part.rows.subset(subsample.positions).features(assay.span.start + rivals)
        labels, labelings = grouping.partition.labels[subsample.cases], self.resamples.labelings[grouping.k]
        is_case, values = subsample.samples.is_case, to_host(rows.values(device))
        if not assay.samples.has_controls and not is_case.all():
            values = np.where(is_case[:, None], values, np.float32(np.nan))
        kept = self.resamples.kept
        return refit_frequencies(device.host, best.features, rivals, values, is_case, labels, labelings, kept)


def _centroids(model: AssayModel, subtypes: Moments, span: slice) -> np.ndarray:
    """A subtype that is too small to be shared joins the largest, or the cases' mean would give it away."""
    assert model.profile is not None
    count, mean = (part[:, span][:, model.profile.features] for part in subtypes[:2])
    is_small, largest = count < MIN_SUBTYPE, (count.argmax(axis=0), np.arange(count.shape[1]))
    sums, count = count * mean, count.copy()
    for part in (sums, count):
        moved = (part * is_small).sum(axis=0)
        part[is_small] = 0
        part[largest] += moved
    centroids = model.profile.standardised(model.encoder.scaler, sums / np.maximum(count, 1))
    return np.where(count > 0, centroids, model.profile.means[1]).astype(np.float32)


def carried_by_assays(prepared: Prepared, fit: FittedRecipe, labels: np.ndarray) -> pd.DataFrame:
    assays = prepared.everyone.rows.assays
    assert assays is not None
    has = dict(zip(assays.names, assays.measured[prepared.everyone.cases].T, strict=True))
    return assay_table(fit.measured, fit.blocks, has, labels)
