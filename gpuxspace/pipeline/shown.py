"""What a run keeps of its samples, so that every figure can be drawn at any k, also once it is saved."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cluster.kmeans import k_means
from gpuxspace.cohort.model import kept_apart
from gpuxspace.cohort.moments import Scaler
from gpuxspace.describe.covariates import Covariate
from gpuxspace.device.devices import to_host
from gpuxspace.linalg.eigen import ROUGH
from gpuxspace.linalg.pca import pca
from gpuxspace.linalg.space import Space
from gpuxspace.options import Settings
from gpuxspace.pipeline.design import LabelledCohort
from gpuxspace.recipes.partitioning import clustered_cases
from gpuxspace.recipes.preparation import Prepared

CONTROL = -1

_CASES, _CONTROLS, _OF_EACH_SUBTYPE = 1000, 250, 10
_MOST_VALUES = 1 << 23
_PLAIN_FEATURES, _PLAIN_COMPONENTS = 2000, 50


class MarkerValues(NamedTuple):
    """Of some samples, in the markers of every k."""

    cases: np.ndarray  # each one's position among the cases, or CONTROL
    features: np.ndarray  # ascending
    values: np.ndarray  # (samples, features) float32

    def of(self, features: np.ndarray) -> np.ndarray:
        return self.values[:, np.searchsorted(self.features, features)]


def marker_values(
    cohort: LabelledCohort, prepared: Prepared, labelings: Sequence[np.ndarray], markers: np.ndarray, seed: int
) -> tuple[MarkerValues, pd.DataFrame]:
    """Of a random sample that leaves out no subtype; and a table of those samples' ids and covariates."""
    rng, part, features = np.random.default_rng(seed), prepared.part, np.unique(markers)
    order = rng.permutation(len(part.cases))
    is_shown = np.arange(len(order)) < min(_CASES, _MOST_VALUES // max(len(features), 1))
    for labels in labelings if not is_shown.all() else ():
        is_shown |= pd.Series(order).groupby(labels[prepared.cases][order]).cumcount().to_numpy() < _OF_EACH_SUBTYPE
    rows = np.sort(np.r_[part.cases[order[is_shown]], rng.permutation(part.controls)[:_CONTROLS]])
    cases = np.full(part.size, CONTROL)
    cases[part.cases] = prepared.cases
    values = np.zeros((len(rows), 0), np.float32)
    if len(features):
        values = to_host(part.rows.subset(rows).features(features).values(prepared.device))
    tracks = [Covariate.of(column) for column in cohort.covariates]
    tracks += [] if cohort.classes is None else [Covariate.of_categories(cohort.classes)]
    table = covariate_table(tracks, {"sample_id": cohort.sample_ids}).iloc[prepared.positions[rows]]
    return MarkerValues(cases[rows], features, values), table.reset_index(drop=True)


def covariate_table(covariates: Sequence[Covariate], first: Mapping[str, np.ndarray] = {}) -> pd.DataFrame:
    """Measurements are numbers, and categories are text."""
    headings = kept_apart([*first, *(each.name for each in covariates)])
    return pd.DataFrame(dict(zip(headings, [*first.values(), *(each.as_column() for each in covariates)], strict=True)))


def plain_clusters(prepared: Prepared, settings: Settings) -> pd.DataFrame:
    """For each k, k-means of the most variable features, standardised. A case that it did not see has -1."""
    device, chosen = prepared.device, clustered_cases(len(prepared.cases), settings)
    cases, parts = prepared.part.rows.subset(prepared.part.cases[chosen]), []
    for assay in prepared.assays:
        scaler = Scaler.of(prepared.moments_of(assay).of(slice(1, 2)))
        widest = np.sort(np.argsort(-scaler.deviation, kind="stable")[:_PLAIN_FEATURES])
        values, scaler = cases.features(assay.span.start + widest).values(device), Scaler(*(p[widest] for p in scaler))
        parts.append(scaler.apply(device, values, np.arange(len(chosen)), np.inf) / np.float32(len(widest) ** 0.5))
    joined = device.xp.hstack(parts)
    points = to_host(pca(Space(device, joined), min(_PLAIN_COMPONENTS, *joined.shape), ROUGH)[0])
    labels = np.full((len(prepared.everyone.cases), len(settings.ks)), -1)
    for at, k in enumerate(settings.ks):
        labels[prepared.cases[chosen], at] = k_means(
            device.host, points, k, settings.seed, settings.parameters.clustering
        )[0]
    return pd.DataFrame(labels, columns=[f"k{k}" for k in settings.ks])
