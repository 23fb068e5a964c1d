"""From a cohort and the user's choices to a Sample, with every check that can be made before computing."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cohort.adjustment import Term, as_keys, design_matrix, term_for
from gpuxspace.cohort.alignment import in_cohort_order
from gpuxspace.cohort.labels import Diagnosis, diagnose
from gpuxspace.cohort.model import Cohort, find_name
from gpuxspace.cohort.regression import covariate_effects
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device
from gpuxspace.errors import InputError, listing
from gpuxspace.subtypes.sample import Sample
from gpuxspace.subtypes.survival import Outcomes, read_outcomes

log = logging.getLogger("gpuxspace")


class Design(NamedTuple):
    """Each is the name of a column or, from Python, a value for each sample."""

    label: Any
    case: Any = None
    control: Any = None
    covariate: Any = None  # one or several, like `adjust`
    adjust: Any = None
    group: Any = None
    survival: Any = None  # "TIME,EVENT", or a pair


class Study(NamedTuple):
    sample: Sample
    diagnosis: Diagnosis
    sample_ids: np.ndarray  # of the sample's rows
    feature_names: np.ndarray
    covariates: list[pd.Series]  # for the sample's rows; the adjusted ones are among them
    terms: list[Term]
    outcomes: Outcomes | None  # for the cases
    description: dict[str, Any]


def plan_study(cohort: Cohort, design: Design, transform: str) -> Study:
    """Nothing is read yet but a few rows, to recognise counts."""
    if design.label is None:
        raise InputError("say who is a case: give labels, or the name of their column with --label")
    named: list[str] = []

    def column(given: Any, role: str) -> pd.Series:
        if isinstance(given, str):
            named.append(given)
            return cohort.column(given).reset_index(drop=True)
        series = in_cohort_order(cohort.sample_ids, cohort.ids_are, given, role, cohort.index)
        if series.name in (*cohort.text_columns, *cohort.feature_names) and getattr(given, "name", None) is not None:
            named.append(str(series.name))  # It was taken from the frame that holds the features.
        return series

    labels = column(design.label, "labels")
    diagnosis = diagnose(labels, len(cohort.sample_ids), design.case, design.control)
    kept, is_case = diagnosis.rows, diagnosis.is_case
    adjusted = [column(given, "adjust").iloc[kept] for given in _several(design.adjust)]
    covariates = [column(given, "covariate").iloc[kept] for given in _several(design.covariate)]
    covariates += [each for each in adjusted if each.name not in [other.name for other in covariates]]
    groups = None if design.group is None else _group_codes(column(design.group, "group").iloc[kept], is_case)
    outcomes = None
    if design.survival is not None:
        time, event = (column(given, "survival") for given in _pair(design.survival))
        patients = None if groups is None else pd.Series(groups[is_case], cohort.sample_ids[kept[is_case]])
        outcomes = read_outcomes(time, event, kept[is_case], patients)

    announce_text_columns(cohort, named)
    # A label or an outcome that is stored in the matrix must not be a feature too.
    taken = {at for name in named if (at := find_name(name, cohort.feature_names)) is not None}
    columns = np.delete(np.arange(len(cohort.feature_names)), sorted(taken)) if taken else None
    if columns is not None and len(columns) == 0:
        raise InputError("the matrix has no features besides the columns that were named as labels")
    rows = replace(Rows.of(cohort).subset(kept), columns=columns).with_transform(transform)
    terms = [term_for(each, is_case) for each in adjusted]
    rows = replace(rows, design=design_matrix(terms, adjusted) if terms else None)
    description = {
        "samples": len(cohort.sample_ids),
        "features": rows.shape[1],
        "cases": int(is_case.sum()),
        "controls": int((~is_case).sum()),
        "label": str(labels.name),
        "case": diagnosis.case_names,
        "control": diagnosis.control_names,
        "left_out": diagnosis.left_out,
        "transform": rows.transform,
        "recognised_as_counts": transform == "auto" and rows.transform != "none",
        "adjusted_for": [term.name for term in terms],
        "groups": None if groups is None else int(groups.max() + 1),
        "notes": [*cohort.notes, *(f"{cohort.feature_names[at]!r} is not used as a feature" for at in taken)],
    }
    names = cohort.feature_names if columns is None else cohort.feature_names[columns]
    sample = Sample(rows, is_case, groups)
    return Study(sample, diagnosis, cohort.sample_ids[kept], names, covariates, terms, outcomes, description)


def announce_text_columns(cohort: Cohort, named: Sequence[str]) -> None:
    """One may be a measurement that the user expects to be a feature."""
    used = {find_name(name, cohort.text_columns) for name in named}
    if unused := [name for position, name in enumerate(cohort.text_columns) if position not in used]:
        log.warning("The matrix's text columns are not features: %s. To use one, code it as numbers", listing(unused))


def announce(study: Study) -> None:
    about = study.description
    for note in about["notes"]:
        log.info("%s", note[0].upper() + note[1:])
    left_out = "".join(f"; {count:,} left out ({why})" for why, count in about["left_out"].items())
    size = f"{about['cases']:,} cases and {about['controls']:,} controls × {about['features']:,} features"
    log.info("%s%s", size, left_out)
    if len(about["control"]) > 1:
        log.info("The controls are %s; --control narrows this", listing(about["control"]))
    if about["recognised_as_counts"]:
        log.info("The values look like raw sequencing counts, so they become log-CPM; --transform overrides this")


def with_adjustment(device: Device, sample: Sample) -> Sample:
    rows, patients = sample.rows, len(np.unique(sample.patients))
    if rows.design is None:
        return sample
    effects = covariate_effects(device, rows, rows.design, sample.is_case, patients)
    return sample._replace(rows=replace(rows, effects=effects))


def _several(given: Any) -> Sequence[Any]:
    if given is None:
        return []
    if isinstance(given, pd.DataFrame | dict):
        return [pd.Series(values, name=name) for name, values in given.items()]
    is_list = isinstance(given, list | tuple) and all(isinstance(each, str) or np.ndim(each) for each in given)
    return given if is_list else [given]


def _pair(given: Any) -> Sequence[Any]:
    parts = [part.strip() for part in given.split(",")] if isinstance(given, str) else _several(given)
    if len(parts) != 2:
        raise InputError(f"survival takes two columns, as TIME,EVENT, not {given!r}")
    return parts


def _group_codes(column: pd.Series, is_case: np.ndarray) -> np.ndarray:
    """A sample without a group is a group of its own. Ids are compared as text: `07` is not `7`."""
    codes = pd.factorize(column.astype(object).where(as_keys(column) != ""))[0]
    codes[codes < 0] = codes.max() + 1 + np.arange((codes < 0).sum())
    for kind, members in (("cases", is_case), ("controls", ~is_case)):
        if len(np.unique(codes[members])) < min(3, members.sum()):
            raise InputError(f"column {column.name!r} puts the {kind} in fewer than 3 groups; it should name patients")
    return codes
