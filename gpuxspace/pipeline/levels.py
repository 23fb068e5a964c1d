"""Describe the subtypes at one k: markers, stability and gene sets."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cohort.case_control import AssaySamples
from gpuxspace.cohort.moments import class_moments
from gpuxspace.describe.assays import assay_table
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
from gpuxspace.pipeline.pooling import pooled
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
    tuning: Parameters

    def level(self, grouping: Grouping, verdict: Verdict, covariates: list[dict[str, Any]]) -> Level:
        k, (labels, confidence, classifier, not_converged) = grouping.k, grouping.partition
        labelings = None if self.resamples is None else self.resamples.labelings.get(k)
        confidence = np.where(self.is_outlier & (k > 1), 0, confidence)
        mean_shap = self._mean_explanations(labels, k)
        tables = {
            "calls": pd.DataFrame({"subtype": labels, "confidence": confidence}),
            "markers": self._markers(grouping, mean_shap),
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
            subtypes = np.arange(k).repeat(len(grouping.jaccard))
            tables["stability"] = pd.DataFrame({"subtype": subtypes, "jaccard": grouping.jaccard.T.ravel()})
        if self.prepared.part.rows.assays is not None and k > 1:
            tables["assays"] = carried_by_assays(self.prepared, self.fit, labels)
        if self.cohort.gene_sets:
            tables["gene_sets"] = pathway_table(self.cohort.gene_sets, mean_shap)
        shareable = pooled(classifier, self.fit.coordinates, labels)
        return Level(
            summary, tables, shareable, np.zeros((0, 0), np.int16) if labelings is None else labelings.astype(np.int16)
        )

    def _mean_explanations(self, labels: np.ndarray, k: int) -> np.ndarray:
        prepared = self.prepared
        means = np.zeros((k, prepared.part.rows.shape[1]))
        for assay in (each for each in self.fit.assays if len(each.explanations.columns)):
            own, explanations = labels[prepared.cases[assay.part.cases_among(prepared.part)]], assay.explanations
            columns = assay.part.span.start + explanations.columns
            means[:, columns] = class_moments(prepared.device, explanations.values, own, k).mean
        return means

    def _markers(self, grouping: Grouping, mean_shap: np.ndarray) -> pd.DataFrame:
        """For each assay, among all its features, whichever the recipe saw."""
        prepared, part, tables = self.prepared, self.prepared.part, {}
        classes = with_controls(part.is_case, grouping.partition.labels[prepared.cases])
        of_all = part.rows.moments(prepared.device, classes, grouping.k + 1)
        for assay in prepared.assays:
            moments, names = assay.own(of_all), self.cohort.feature_names[assay.span]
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


def carried_by_assays(prepared: Prepared, fit: FittedRecipe, labels: np.ndarray) -> pd.DataFrame:
    assays = prepared.everyone.rows.assays
    assert assays is not None
    has = dict(zip(assays.names, assays.measured[prepared.everyone.cases].T, strict=True))
    return assay_table(fit.measured, fit.blocks, has, labels)
