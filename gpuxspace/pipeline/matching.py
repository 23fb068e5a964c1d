"""A new cohort's values, in a model's features: through the training transform and adjustment, or aligned."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuxspace.choices import Transform
from gpuxspace.cohort.adjustment import Adjustment, Term, design_matrix, term_for
from gpuxspace.cohort.aliases import NameTable
from gpuxspace.cohort.case_control import MIN_CONTROLS, CaseControl
from gpuxspace.cohort.features import ABSENT, match_by_any_name
from gpuxspace.cohort.model import Cohort, find_name
from gpuxspace.cohort.rows import Rows
from gpuxspace.cohort.transforms import LibrarySize
from gpuxspace.device.devices import Device
from gpuxspace.device.memory import require_host_memory
from gpuxspace.errors import InputError, listing
from gpuxspace.parameters import AlignmentParameters
from gpuxspace.pipeline.alignment import Target, aligned, can_be_aligned
from gpuxspace.pipeline.design import with_adjustment
from gpuxspace.pipeline.model import AssayModel, abundance_of, shares

MIN_COVERAGE = 0.8  # of the model's weight, in each view

_BYTES_TO_ALIGN = 32  # for each value
_BY_OTHER_NAMES = "if the features go by other names, give --feature-names"

log = logging.getLogger("gpuxspace")


class Roles(NamedTuple):
    """For each new sample. One that is neither is called, but nothing is aligned on it."""

    is_case: np.ndarray
    is_control: np.ndarray


class Aligned(NamedTuple):
    target: Target  # with all the profile's features
    shared: np.ndarray  # those of them that the cohort has
    values: np.ndarray  # (samples, shared), in training standard deviations
    on_controls: bool
    transform: Transform


def matched_columns(model: AssayModel, cohort: Cohort, table: NameTable | None) -> np.ndarray:
    """Each of the model's features among the cohort's, or ABSENT."""
    others = cohort.symbols, table and table.others_of(cohort.feature_names)
    given = [cohort.feature_names, *(names for names in others if names is not None)]
    return match_by_any_name(model.every_name(table), given)


def as_in_training(
    model: AssayModel, terms: Sequence[Term], cohort: Cohort, columns: np.ndarray, transform: Transform
) -> Rows:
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
        remedy = _BY_OTHER_NAMES + ("; --align needs fewer" if found.any() else "")
        raise InputError(
            f"the matrix has {counts}; {MIN_COVERAGE:.0%} is needed. It lacks {listing(lacking, 5)}; {remedy}"
        )
    if not found.all():
        log.warning("The matrix%s has %s; the rest count as missing", f" of {model.name!r}" * bool(model.name), counts)


def own_transform(model: AssayModel, cohort: Cohort, transform: Transform) -> Transform:
    """Another platform's values are judged afresh. If the model's were logged, unlogged abundances are too."""
    return (
        Rows.of(cohort).judged_transform(logs_abundances=model.transform != "none")
        if transform == "auto"
        else transform
    )


def as_aligned(
    host: Device,
    model: AssayModel,
    terms: Sequence[Term],
    target: Target,
    cohort: Cohort,
    columns: np.ndarray,
    roles: Roles,
    transform: Transform,
    tuning: AlignmentParameters,
) -> Aligned:
    assert model.profile is not None
    on_controls = model.had_controls and int(roles.is_control.sum()) >= MIN_CONTROLS
    if not on_controls and roles.is_case.sum() < tuning.least_cases:
        controls = f", or {MIN_CONTROLS} controls" * model.had_controls
        has = f"{roles.is_case.sum():,}" + f" and {roles.is_control.sum():,}" * model.had_controls
        raise InputError(f"aligning needs at least {tuning.least_cases} cases{controls}, but the cohort has {has}")
    columns = columns[model.profile.features]
    shared = np.flatnonzero(columns != ABSENT)
    _require_shared(model, shared, cohort, tuning)

    require_host_memory(_BYTES_TO_ALIGN * len(cohort.sample_ids) * len(columns), "aligning the cohort")
    transform = own_transform(model, cohort, transform)
    rows = Rows.of(cohort).with_transform(transform).features(columns[shared])
    values = _adjusted_afresh(host, terms, cohort, rows, roles).values(host)
    is_control = roles.is_control if on_controls else None
    usable = can_be_aligned(values[roles.is_case], None if is_control is None else values[is_control], tuning)
    shared = shared[usable]
    _require_shared(model, shared, cohort, tuning)
    values = host.serially(aligned, target.of_features(shared), values[:, usable], roles.is_case, is_control, tuning)
    return Aligned(target, shared, values, on_controls, transform)


def _require_shared(model: AssayModel, shared: np.ndarray, cohort: Cohort, tuning: AlignmentParameters) -> None:
    assert model.profile is not None
    total = len(model.profile.features)
    needed = max(min(total, tuning.least_features), min(tuning.enough_features, int(tuning.least_share * total)))
    if len(shared) < needed:
        ours, theirs = listing(model.feature_names[model.profile.features], 3), listing(cohort.feature_names, 3)
        raise InputError(
            f"the matrix has varying values for {len(shared):,} of the {total:,} features that the model uses, and "
            f"aligning needs {needed:,}. The model has {ours}, and the matrix {theirs}; {_BY_OTHER_NAMES}"
        )


def adjustable(terms: Sequence[Term], cohort: Cohort, roles: Roles, *, quietly: bool = False) -> list[Term]:
    """The model's terms, made anew from this cohort's columns, where it has them and they can be used."""
    own = []
    for name in (term.name for term in terms):
        try:
            term = term_for(column := cohort.column(name), ~roles.is_control)
            term.design(column)
        except InputError as error:
            if not quietly:
                log.warning("The model was adjusted for %r, but this cohort is not: %s", name, error)
        else:
            own.append(term)
    return own


def _adjusted_afresh(host: Device, terms: Sequence[Term], cohort: Cohort, rows: Rows, roles: Roles) -> Rows:
    """The training effects are in other units, and of other sites, so they are fitted again."""
    if not (own := adjustable(terms, cohort, roles)):
        return rows
    design = design_matrix(own, [cohort.column(term.name) for term in own])
    loaded = replace(Rows.of_array(rows.values(host)), adjustment=Adjustment(design))
    return with_adjustment(host, CaseControl(loaded, ~roles.is_control)).rows
