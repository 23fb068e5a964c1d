"""What is frozen of a discovery: all that calls subtypes in new samples, and nothing of a single patient."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gpuxspace.choices import Transform
from gpuxspace.cohort.adjustment import Term
from gpuxspace.cohort.assays import qualified
from gpuxspace.cohort.moments import Scaler
from gpuxspace.device.devices import Device, to_host
from gpuxspace.device.team import Array
from gpuxspace.linalg.products import product
from gpuxspace.pipeline.design import LabelledCohort
from gpuxspace.recipes.encoder import Encoder
from gpuxspace.recipes.fitted import Classifier, FittedAssay, FittedRecipe
from gpuxspace.recipes.preparation import Prepared

MARGIN = 2.0  # times the training range, since new cases stray further than those that were fitted

_FAR = 10.0  # standard deviations; one wild value does not then put a sample out of range
_REFERENCE_CASES = 500  # enough to find the training range
_PROBABILITY_MARGIN = 0.02  # the same, below the training cases' P(case)
_RARE = 0.002  # the share of training cases that may look like controls without widening the range


class TrainingRange(NamedTuple):
    """What the training cases looked like. A sample's spread is the mean square of its standardised values."""

    spread_low: float
    spread_high: float
    weighted_high: float  # with the features weighted by importance
    present_low: float  # the share of importance that has values
    p_case_low: float


class AssayModel(NamedTuple):
    name: str  # empty for a single matrix
    feature_names: np.ndarray
    transform: Transform
    effects: np.ndarray | None  # (terms, features)
    encoder: Encoder
    importance: np.ndarray  # (features,) each one's share of the mean absolute explanation
    training_range: TrainingRange
    abundance: np.ndarray | None  # (features,) after log-CPM, each one's mean share of the cases' counts
    had_controls: bool  # Without any, the trees' output is no probability of disease.


class SubtypeModel(NamedTuple):
    assays: list[AssayModel]
    terms: list[Term]
    classifier: Classifier

    @property
    def feature_names(self) -> np.ndarray:
        return np.concatenate([qualified(assay.name, assay.feature_names) for assay in self.assays])


def freeze(
    cohort: LabelledCohort,
    prepared: Prepared,
    fit: FittedRecipe,
    classifier: Classifier,
    p_case: Mapping[str, np.ndarray],
) -> SubtypeModel:
    """`p_case` has the held-out probabilities of the cases, for each assay with controls."""
    transforms = cohort.samples.rows.transformation.names
    assays = [
        _frozen(prepared.device, cohort, assay, transform, p_case.get(assay.part.name))
        for assay, transform in zip(fit.assays, transforms, strict=True)
    ]
    return SubtypeModel(assays, cohort.terms, classifier)


def _frozen(
    device: Device, cohort: LabelledCohort, fit: FittedAssay, transform: Transform, p_case: np.ndarray | None
) -> AssayModel:
    samples, names = fit.part.samples, cohort.feature_names[fit.part.span]
    step = math.ceil(len(samples.cases) / _REFERENCE_CASES)
    importance = np.zeros(len(names), np.float32)
    importance[fit.explanations.columns] = to_host(device.xp.abs(fit.explanations.values[::step]).sum(axis=0))
    importance = shares(importance)
    reference = samples.rows.subset(samples.cases[::step]).values(device)
    spread, weighted, present = spreads(device, reference, fit.encoder.scaler, importance)
    p_case_low = 0.0
    if p_case is not None:
        least_like_a_case = min(np.nanquantile(p_case, _RARE, method="lower"), np.nanquantile(fit.p_case, _RARE))
        p_case_low = min(0.5, float(least_like_a_case) - _PROBABILITY_MARGIN)
    training_range = TrainingRange(
        spread_low=float(spread.min()) / MARGIN**2,
        spread_high=float(spread.max()) * MARGIN,
        weighted_high=float(weighted.max()) * MARGIN,
        present_low=float(present.min()) / MARGIN,
        p_case_low=p_case_low,
    )
    effects = cohort.samples.rows.adjustment.effects
    return AssayModel(
        name=fit.part.name,
        feature_names=names,
        transform=transform,
        effects=None if effects is None else effects[:, fit.part.span],
        encoder=fit.encoder,
        importance=importance,
        training_range=training_range,
        abundance=abundance_of(device, reference) if transform == "log-cpm" else None,
        had_controls=p_case is not None,
    )


def abundance_of(device: Device, log_cpm: Array) -> np.ndarray:
    counts = device.xp.fmax(device.xp.exp2(log_cpm) - 1, 0)
    return shares(to_host(counts.sum(axis=0, dtype=np.float64))).astype(np.float32)


def shares(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum() if weights.any() else np.full_like(weights, 1 / len(weights))


def spreads(device: Device, values: Array, scaler: Scaler, importance: np.ndarray) -> np.ndarray:
    """Three rows: each sample's spread, its weighted spread, and the share of importance for which it has values."""
    weights = device.put(np.column_stack([shares((scaler.deviation > 0).astype(np.float32)), importance]))
    squares = scaler.apply(device, values, np.arange(len(values)), _FAR)
    squares *= squares
    totals = to_host(product(device, squares, weights))
    squares[...] = values == values
    present = to_host(product(device, squares, weights))
    return np.vstack([(totals / np.maximum(present, 1e-9)).T, present[:, 1]])
