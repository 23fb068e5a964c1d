"""What is frozen of a discovery: all that calls subtypes in new samples, and nothing of a single patient."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gpuxspace.choices import Transform
from gpuxspace.cohort.adjustment import Term
from gpuxspace.cohort.aliases import NameTable, either
from gpuxspace.cohort.assays import qualified
from gpuxspace.cohort.moments import Scaler
from gpuxspace.device.devices import Device, to_host
from gpuxspace.device.team import Array
from gpuxspace.linalg.products import product
from gpuxspace.parameters import Parameters
from gpuxspace.pipeline.design import LabelledCohort
from gpuxspace.pipeline.profile import Profile, profile_of
from gpuxspace.recipes.encoder import Encoder
from gpuxspace.recipes.fitted import Classifier, FittedAssay, FittedRecipe
from gpuxspace.recipes.preparation import Prepared

MARGIN = 2.0  # times the training range, since new cases stray further than those that were fitted

_FAR = 10.0  # standard deviations; one wild value does not then put a sample out of range
_REFERENCE_CASES = 500  # enough to find the training range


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
    symbols: np.ndarray | None  # another name for each feature, or ""
    profile: Profile | None  # Format 1 has none.

    @property
    def shown_names(self) -> np.ndarray:
        return qualified(self.name, either(self.symbols, self.feature_names))

    def every_name(self, table: NameTable | None) -> list[np.ndarray]:
        """The features' own names, and then their others."""
        others = self.symbols, table and table.others_of(self.feature_names)
        return [self.feature_names, *(names for names in others if names is not None)]


class Subtypes(NamedTuple):
    """All of a model that depends on k."""

    classifier: Classifier
    sharpness: float  # what its log-odds are multiplied by, to be calibrated
    sizes: np.ndarray  # 0 for a subtype that is too small to be shared
    centroids: list[np.ndarray]  # for each assay: (k, its profile's features), in standard deviations


class SubtypeModel(NamedTuple):
    assays: list[AssayModel]
    terms: list[Term]
    subtypes: Subtypes

    @property
    def feature_names(self) -> np.ndarray:
        return np.concatenate([qualified(assay.name, assay.feature_names) for assay in self.assays])

    @property
    def shown_names(self) -> np.ndarray:
        return np.concatenate([assay.shown_names for assay in self.assays])

    @property
    def identities(self) -> dict[str, np.ndarray]:
        """The columns by which a table names each feature."""
        names = [assay.feature_names for assay in self.assays]
        columns = {"feature": np.concatenate(names)}
        if len(self.assays) > 1:
            assays = np.array([assay.name for assay in self.assays], object)
            columns = {"assay": assays.repeat(list(map(len, names))), **columns}
        if any(assay.symbols is not None for assay in self.assays):
            columns["name"] = np.concatenate([either(assay.symbols, assay.feature_names) for assay in self.assays])
        return columns


def freeze(
    cohort: LabelledCohort, prepared: Prepared, fit: FittedRecipe, p_case_low: Mapping[str, float], tuning: Parameters
) -> list[AssayModel]:
    """Only an assay with controls has a least P(case)."""
    transforms = cohort.samples.rows.transformation.names
    return [
        _frozen(prepared, cohort, assay, transform, p_case_low.get(assay.part.name), tuning)
        for assay, transform in zip(fit.assays, transforms, strict=True)
    ]


def _frozen(
    prepared: Prepared,
    cohort: LabelledCohort,
    fit: FittedAssay,
    transform: Transform,
    p_case_low: float | None,
    tuning: Parameters,
) -> AssayModel:
    device = prepared.device
    samples, names = fit.part.samples, cohort.feature_names[fit.part.span]
    step = math.ceil(len(samples.cases) / _REFERENCE_CASES)
    importance = np.zeros(len(names), np.float32)
    importance[fit.explanations.columns] = to_host(device.xp.abs(fit.explanations.values[::step]).sum(axis=0))
    importance = shares(importance)
    reference = samples.rows.subset(samples.cases[::step]).values(device)
    spread, weighted, present = spreads(device, reference, fit.encoder.scaler, importance)
    training_range = TrainingRange(
        spread_low=float(spread.min()) / MARGIN**2,
        spread_high=float(spread.max()) * MARGIN,
        weighted_high=float(weighted.max()) * MARGIN,
        present_low=float(present.min()) / MARGIN,
        p_case_low=p_case_low or 0.0,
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
        had_controls=p_case_low is not None,
        symbols=None if cohort.symbols is None else cohort.symbols[fit.part.span],
        profile=profile_of(device, fit, prepared.moments_of(fit.part), importance, tuning),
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
