"""A new cohort's values, in a model's features and through its transform and adjustment."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuxspace.choices import Transform
from gpuxspace.cohort.adjustment import Adjustment, Term, design_matrix
from gpuxspace.cohort.assays import of_assay
from gpuxspace.cohort.features import ABSENT, match_features
from gpuxspace.cohort.model import Cohort, find_name
from gpuxspace.cohort.rows import Rows
from gpuxspace.cohort.transforms import LibrarySize
from gpuxspace.device.devices import Device
from gpuxspace.errors import InputError, listing, sentence_case
from gpuxspace.pipeline.model import AssayModel, abundance_of, shares

MIN_COVERAGE = 0.8  # of the model's weight, in each view

log = logging.getLogger("gpuxspace")


def as_in_training(model: AssayModel, terms: Sequence[Term], cohort: Cohort, transform: Transform) -> Rows:
    columns = match_features(model.feature_names, cohort.feature_names)
    _require_coverage(model, columns)
    in_order = np.array_equal(columns, np.arange(len(cohort.feature_names)))
    rows = Rows.of(cohort).with_transform(transform, None if in_order else columns)
    if transform == "log-cpm" and (columns == ABSENT).any():
        library = _library(model, terms, cohort, columns)
        rows = replace(rows, transformation=rows.transformation._replace(library=library))
    if terms:
        design = design_matrix(terms, [cohort.column(term.name) for term in terms])
        rows = replace(rows, adjustment=Adjustment(design, model.effects))
    return rows


def _library(model: AssayModel, terms: Sequence[Term], cohort: Cohort, columns: np.ndarray) -> LibrarySize:
    """In training, counts were per million over all the model's features, so the total must not shrink with a match."""
    covariates = [at for term in terms if (at := find_name(term.name, cohort.feature_names)) is not None]
    given = np.delete(np.arange(len(cohort.feature_names)), covariates)
    if len(given) == len(columns):  # They are all there, some under other names.
        return LibrarySize(given, 1.0)
    # A model from format 1, or from values that were logged already, has only their means to go by.
    abundance = abundance_of(Device(1), model.encoder.scaler.mean[None]) if model.abundance is None else model.abundance
    return LibrarySize(columns[columns != ABSENT], float(abundance[columns != ABSENT].sum()))


def _require_coverage(model: AssayModel, columns: np.ndarray) -> None:
    found = columns != ABSENT
    in_views = [shares((view.axes**2).sum(axis=1)) for view in model.encoder.views if view.reads == "features"]
    coverage = min(weights[found].sum() for weights in (model.importance, *in_views))
    counts = f"{found.sum():,} of the model's {len(found):,} features, which carry {coverage:.0%} of it"
    if coverage < MIN_COVERAGE:
        lacking = model.feature_names[~found][np.argsort(-model.importance[~found], kind="stable")]
        needed = f"{MIN_COVERAGE:.0%} is needed. It lacks {listing(lacking, 5)}"
        raise InputError(f"{of_assay(model.name)}the matrix has {counts}; {needed}")
    if not found.all():
        log.warning("%s %s; the rest count as missing", sentence_case(f"{of_assay(model.name)}the matrix has"), counts)
