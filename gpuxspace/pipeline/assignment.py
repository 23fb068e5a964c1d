"""Call subtypes for new samples with the frozen transform, forest and clusters."""

import logging
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.choices import Transform
from gpuxspace.cohort.adjustment import Adjustment, Term, design_matrix
from gpuxspace.cohort.features import ABSENT, match_features
from gpuxspace.cohort.model import Cohort, find_name
from gpuxspace.cohort.moments import Scaler
from gpuxspace.cohort.rows import Rows
from gpuxspace.cohort.transforms import LibrarySize
from gpuxspace.device.devices import Device, to_host
from gpuxspace.device.team import Array
from gpuxspace.engines.runner import Runner
from gpuxspace.errors import InputError, listing
from gpuxspace.linalg.products import product
from gpuxspace.pipeline.design import LabelledCohort, announce_text_columns
from gpuxspace.pipeline.pooling import WITHHELD
from gpuxspace.recipes.encoder import Encoder
from gpuxspace.recipes.fitted import Classifier, FittedRecipe
from gpuxspace.recipes.preparation import Prepared

UNASSIGNED = "unassigned"
MIN_COVERAGE = 0.8  # of the model's weight, in each view

_FAR = 10.0  # standard deviations; one wild value does not then put a sample out of range
_REFERENCE_CASES = 500  # enough to find the training range
_MARGIN = 2.0  # times that range, since new cases stray further than those that were fitted
_PROBABILITY_MARGIN = 0.02  # the same, below the training cases' P(case)
_RARE = 0.002  # the share of training cases that may look like controls without widening the range
_COHORT = 3  # From this many samples, a majority that is out of range is the cohort's fault, not each sample's.

log = logging.getLogger("gpuxspace")


class TrainingRange(NamedTuple):
    """What the training cases looked like. A sample's spread is the mean square of its standardised values."""

    spread_low: float
    spread_high: float
    weighted_high: float  # with the features weighted by importance
    present_low: float  # the share of importance that has values
    p_case_low: float


class SubtypeModel(NamedTuple):
    feature_names: np.ndarray
    transform: Transform
    terms: list[Term]
    effects: np.ndarray | None
    encoder: Encoder
    importance: np.ndarray  # (features,) each one's share of the mean absolute explanation
    training_range: TrainingRange
    classifier: Classifier
    abundance: np.ndarray | None  # (features,) after log-CPM, each one's mean share of the cases' counts
    had_controls: bool  # Without any, the trees' output is no probability of disease.


def freeze(
    cohort: LabelledCohort, prepared: Prepared, fit: FittedRecipe, classifier: Classifier, p_case: np.ndarray
) -> SubtypeModel:
    device, cases = prepared.device, prepared.part.cases
    step = math.ceil(len(cases) / _REFERENCE_CASES)
    importance = np.zeros(len(cohort.feature_names), np.float32)
    importance[fit.explanations.columns] = to_host(device.xp.abs(fit.explanations.values[::step]).sum(axis=0))
    importance = _shares(importance)
    reference = prepared.part.rows.subset(cases[::step]).values(device)
    spread, weighted, present = _spreads(device, reference, fit.encoder.scaler, importance)
    least_like_a_case = min(np.quantile(p_case, _RARE, method="lower"), np.quantile(fit.encoded.p_case, _RARE))
    had_controls = prepared.everyone.has_controls
    training_range = TrainingRange(
        spread_low=float(spread.min()) / _MARGIN**2,
        spread_high=float(spread.max()) * _MARGIN,
        weighted_high=float(weighted.max()) * _MARGIN,
        present_low=float(present.min()) / _MARGIN,
        p_case_low=min(0.5, float(least_like_a_case) - _PROBABILITY_MARGIN) if had_controls else 0.0,
    )
    rows = cohort.samples.rows
    transform = rows.transformation.name
    return SubtypeModel(
        feature_names=cohort.feature_names,
        transform=transform,
        terms=cohort.terms,
        effects=rows.adjustment.effects,
        encoder=fit.encoder,
        importance=importance,
        training_range=training_range,
        classifier=classifier,
        abundance=_abundance(device, reference) if transform == "log-cpm" else None,
        had_controls=had_controls,
    )


def _abundance(device: Device, log_cpm: Array) -> np.ndarray:
    counts = device.xp.fmax(device.xp.exp2(log_cpm) - 1, 0)
    return _shares(to_host(counts.sum(axis=0, dtype=np.float64))).astype(np.float32)


def _shares(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum() if weights.any() else np.full_like(weights, 1 / len(weights))


def _spreads(device: Device, values: Array, scaler: Scaler, importance: np.ndarray) -> np.ndarray:
    """Three rows: each sample's spread, its weighted spread, and the share of importance for which it has values."""
    weights = device.put(np.column_stack([_shares((scaler.deviation > 0).astype(np.float32)), importance]))
    squares = scaler.apply(device, values, np.arange(len(values)), _FAR)
    squares *= squares
    totals = to_host(product(device, squares, weights))
    squares[...] = values == values
    present = to_host(product(device, squares, weights))
    return np.vstack([(totals / np.maximum(present, 1e-9)).T, present[:, 1]])


def assign(runner: Runner, model: SubtypeModel, cohort: Cohort, transform: Transform = "auto") -> pd.DataFrame:
    """A row for each sample. `transform` replaces the training cohort's, for values that are transformed already."""
    rows = _as_in_training(model, cohort, model.transform if transform == "auto" else transform)
    announce_text_columns(cohort, [term.name for term in model.terms])
    with runner.clock.stage("assign"):
        results = np.hstack(runner.map_rows(_assign_block, model, rows))
    labels, confidence, p_case, spread, weighted, present = results
    if not model.had_controls:
        p_case[:] = np.nan

    limits = model.training_range
    sparse = present < limits.present_low
    strange = ~sparse & ((spread < limits.spread_low) | (spread > limits.spread_high))
    _refuse_other_scale(model, strange, sparse, spread, present)
    reasons = {
        "too many missing values": sparse,
        "outside the range of the training cases": strange | (weighted > limits.weighted_high),
        "resembles the controls": p_case < limits.p_case_low,
        "no subtype was large enough to be kept in the model": labels == WITHHELD,
    }
    note = np.select(list(reasons.values()), list(reasons), "")
    subtype = labels.astype(int).astype(object)
    subtype[note != ""] = UNASSIGNED
    calls = {"subtype": subtype, "confidence": np.where(note == "", confidence, 0).round(4), "p_case": p_case.round(4)}
    return pd.DataFrame({"sample_id": cohort.sample_ids, **calls, "note": note})


def _as_in_training(model: SubtypeModel, cohort: Cohort, transform: Transform) -> Rows:
    columns = match_features(model.feature_names, cohort.feature_names)
    _require_coverage(model, columns)
    in_order = np.array_equal(columns, np.arange(len(cohort.feature_names)))
    rows = Rows.of(cohort).with_transform(transform, None if in_order else columns)
    if transform == "log-cpm" and (columns == ABSENT).any():
        rows = replace(rows, transformation=rows.transformation._replace(library=_library(model, cohort, columns)))
    if model.terms:
        design = design_matrix(model.terms, [cohort.column(term.name) for term in model.terms])
        rows = replace(rows, adjustment=Adjustment(design, model.effects))
    return rows


def _library(model: SubtypeModel, cohort: Cohort, columns: np.ndarray) -> LibrarySize:
    """In training, counts were per million over all the model's features, so the total must not shrink with a match."""
    covariates = [at for term in model.terms if (at := find_name(term.name, cohort.feature_names)) is not None]
    given = np.delete(np.arange(len(cohort.feature_names)), covariates)
    if len(given) == len(columns):  # They are all there, some under other names.
        return LibrarySize(given, 1.0)
    # A model from format 1, or from values that were logged already, has only their means to go by.
    abundance = _abundance(Device(1), model.encoder.scaler.mean[None]) if model.abundance is None else model.abundance
    return LibrarySize(columns[columns != ABSENT], float(abundance[columns != ABSENT].sum()))


def _assign_block(model: SubtypeModel, runner: Runner, values: Array) -> np.ndarray:
    device = runner.device
    encoded = model.encoder.encode(runner, values)
    spreads = _spreads(device, values, model.encoder.scaler, model.importance)
    return np.vstack([*model.classifier.classify(device, encoded.coordinates), encoded.p_case, spreads])


def _require_coverage(model: SubtypeModel, columns: np.ndarray) -> None:
    found = columns != ABSENT
    in_views = [_shares((view.axes**2).sum(axis=1)) for view in model.encoder.views if view.reads == "features"]
    coverage = min(weights[found].sum() for weights in (model.importance, *in_views))
    counts = f"{found.sum():,} of the model's {len(found):,} features, which carry {coverage:.0%} of it"
    if coverage < MIN_COVERAGE:
        lacking = model.feature_names[~found][np.argsort(-model.importance[~found], kind="stable")]
        raise InputError(f"the matrix has {counts}; {MIN_COVERAGE:.0%} is needed. It lacks {listing(lacking, 5)}")
    if not found.all():
        log.warning("The matrix has %s; the rest count as missing", counts)


def _refuse_other_scale(
    model: SubtypeModel, strange: np.ndarray, sparse: np.ndarray, spread: np.ndarray, present: np.ndarray
) -> None:
    if len(strange) < _COHORT:
        return
    if sparse.mean() > 0.5:
        raise InputError(
            f"most samples lack the features that carry the model: the median has {np.median(present):.0%} of it"
        )
    if strange.mean() > 0.5:
        low, high = np.sqrt([model.training_range.spread_low * _MARGIN**2, model.training_range.spread_high / _MARGIN])
        raise InputError(
            f"the values are on another scale than the training cohort's (transform: {model.transform}): "
            f"{strange.sum():,} of {len(strange):,} samples are out of range, a typical one by "
            f"{np.sqrt(np.median(spread[strange])):.2g} standard deviations a feature, "
            f"against {low:.2g} to {high:.2g} in training"
        )
