"""From a cohort and the user's choices to cases and controls, with every check that can be made before computing."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.choices import Transforms
from gpuxspace.cohort.adjustment import Adjustment, Term, as_keys, design_matrix, term_for
from gpuxspace.cohort.alignment import in_cohort_order
from gpuxspace.cohort.assays import UNNAMED, of_assay
from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.cohort.labels import NO_CONTROLS, Diagnosis, all_cases, diagnose
from gpuxspace.cohort.model import Cohort, find_name
from gpuxspace.cohort.regression import covariate_effects
from gpuxspace.cohort.rows import Rows
from gpuxspace.describe.covariates import Covariate
from gpuxspace.describe.gene_sets import read_gene_sets
from gpuxspace.describe.survival import Outcomes, read_outcomes
from gpuxspace.device.devices import Device
from gpuxspace.errors import InputError, listing, sentence_case
from gpuxspace.options import Design, transform_of_each

_MOST_CLASSES = 100

log = logging.getLogger("gpuxspace")


class LabelledCohort(NamedTuple):
    """The samples that are a case or a control, and what else is known about them."""

    samples: CaseControl
    diagnosis: Diagnosis
    sample_ids: np.ndarray
    feature_names: np.ndarray
    covariates: list[pd.Series]  # The adjusted ones are among them
    terms: list[Term]
    outcomes: Outcomes | None  # for the cases
    gene_sets: dict[str, np.ndarray]  # each one's features
    description: dict[str, Any]
    symbols: np.ndarray | None  # another name for each feature, or ""
    classes: pd.Series | None  # published ones, to compare with


def label_cohort(cohort: Cohort, design: Design, transform: Transforms) -> LabelledCohort:
    """Nothing is read yet but a few rows, to recognise counts."""
    _require_labels(design)
    named: list[str] = []

    def column(given: Any, role: str) -> pd.Series:
        series = column_of(cohort, given, role)
        if isinstance(given, str):
            named.append(given)
        elif series.name in (*cohort.text_columns, *cohort.feature_names) and getattr(given, "name", None) is not None:
            named.append(str(series.name))  # It was taken from the frame that holds the features.
        return series

    labels, diagnosis = None, all_cases(len(cohort.sample_ids))
    if design.label is not None:
        labels = column(design.label, "labels")
        diagnosis = diagnose(
            labels, len(cohort.sample_ids), design.case, design.control, no_controls=design.no_controls
        )
    kept, is_case = diagnosis.rows, diagnosis.is_case
    adjusted = [column(given, "adjust").iloc[kept] for given in _several(design.adjust)]
    covariates = [column(given, "covariate").iloc[kept] for given in _several(design.covariate)]
    covariates += [each for each in adjusted if each.name not in [other.name for other in covariates]]
    groups = None if design.group is None else _group_codes(column(design.group, "group").iloc[kept], is_case)
    classes = None if design.compare is None else _classes(column(design.compare, "compare").iloc[kept], is_case)
    outcomes = None
    if design.survival is not None:
        time, event = (column(given, "survival") for given in _pair(design.survival))
        patients = None if groups is None else pd.Series(groups[is_case], cohort.sample_ids[kept[is_case]])
        outcomes = read_outcomes(time, event, kept[is_case], patients)

    announce_text_columns(cohort, named)
    # A label or an outcome that is stored in the matrix must not be a feature too.
    taken = {
        span.start + at
        for _, span in Rows.of(cohort).by_assay().values()
        for name in named
        if (at := find_name(name, cohort.feature_names[span])) is not None
    }
    columns = np.delete(np.arange(len(cohort.feature_names)), sorted(taken)) if taken else None
    if columns is not None and len(columns) == 0:
        raise InputError("the matrix has no features besides the columns that were named as labels")
    rows = Rows.of(cohort).subset(kept).with_transform(transform, columns)
    terms = [term_for(each, is_case) for each in adjusted]
    if terms:
        rows = replace(rows, adjustment=Adjustment(design_matrix(terms, adjusted)))
    description = {
        "samples": len(cohort.sample_ids),
        "features": rows.shape[1],
        "cases": int(is_case.sum()),
        "controls": int((~is_case).sum()),
        "label": None if labels is None else str(labels.name),
        "case": diagnosis.case_names,
        "control": diagnosis.control_names,
        "left_out": diagnosis.left_out,
        **_about_values(rows, is_case, transform),
        "adjusted_for": [term.name for term in terms],
        "covariates": [str(each.name) for each in covariates],
        "compare": None if classes is None else str(classes.name),
        "groups": None if groups is None else int(groups.max() + 1),
        "notes": [*cohort.notes, *(f"{cohort.feature_names[at]!r} is not used as a feature" for at in taken)],
    }
    names = cohort.feature_names if columns is None else cohort.feature_names[columns]
    symbols = cohort.symbols if columns is None or cohort.symbols is None else cohort.symbols[columns]
    either_name = names if symbols is None else np.where(symbols == "", names, names + "|" + symbols)
    gene_sets = {} if design.gene_sets is None else read_gene_sets(design.gene_sets, either_name)
    samples = CaseControl(rows, is_case, groups)
    return LabelledCohort(
        samples,
        diagnosis,
        cohort.sample_ids[kept],
        names,
        covariates,
        terms,
        outcomes,
        gene_sets,
        description,
        symbols,
        classes,
    )


def column_of(cohort: Cohort, given: Any, role: str) -> pd.Series:
    """From a column's name, or from a value for each sample."""
    if isinstance(given, str):
        return cohort.column(given).reset_index(drop=True)
    return in_cohort_order(cohort.sample_ids, cohort.ids_are, given, role, cohort.index)


def _about_values(rows: Rows, is_case: np.ndarray, transform: Transforms) -> dict[str, Any]:
    parts = rows.by_assay()
    assays = {
        name: {
            "features": span.stop - span.start,
            "cases": int(is_case[having].sum()),
            "controls": int((~is_case[having]).sum()),
            "transform": used,
            "recognised_as_counts": asked == "auto" and used == "log-cpm",
        }
        for (name, (having, span)), asked, used in zip(
            parts.items(), transform_of_each(transform, list(parts)), rows.transformation.names, strict=True
        )
    }
    if rows.assays is None:
        return assays[UNNAMED]
    return {"transform": "by assay", "recognised_as_counts": False, "assays": assays}


def require_one_matrix(cohort: Cohort | Rows, what: str) -> None:
    if cohort.assays is not None:
        raise InputError(f"{what} takes one matrix, not the assays {listing(cohort.assays.names)}")


def _require_labels(design: Design) -> None:
    if not isinstance(design.no_controls, bool | np.bool_):
        raise InputError(f"no_controls must be True or False, not {design.no_controls!r}")
    if design.no_controls and design.control is not None:
        raise InputError("--control cannot be given with --no-controls")
    if design.label is None and (design.case is not None or not design.no_controls):
        otherwise = "" if design.no_controls else f"; or, {NO_CONTROLS}"
        raise InputError(f"say who is a case: give labels, or the name of their column with --label{otherwise}")


def announce_text_columns(cohort: Cohort, named: Sequence[str]) -> None:
    """One may be a measurement that the user expects to be a feature."""
    used = {find_name(name, cohort.text_columns) for name in named}
    if unused := [name for position, name in enumerate(cohort.text_columns) if position not in used]:
        log.warning("The matrix's text columns are not features: %s. To use one, code it as numbers", listing(unused))


def announce(cohort: LabelledCohort) -> None:
    about = cohort.description
    for note in about["notes"]:
        log.info("%s", note if "assays" in about else sentence_case(note))
    left_out = "".join(f"; {count:,} left out ({why})" for why, count in about["left_out"].items())
    controls = f" and {about['controls']:,} controls" if about["controls"] else ""
    size = f"{about['cases']:,} cases{controls} × {about['features']:,} features"
    log.info("%s%s", size, left_out)
    if len(about["control"]) > 1:
        log.info("The controls are %s; --control narrows this", listing(about["control"]))
    for name, assay in about.get("assays", {UNNAMED: about}).items():
        if assay["recognised_as_counts"]:
            said = "the values look like raw sequencing counts, so they become log-CPM; --transform overrides this"
            log.info("%s", sentence_case(of_assay(name) + said))
        elif name:
            log.info("Assay %r: %s cases; the transform is %s", name, f"{assay['cases']:,}", assay["transform"])


def with_adjustment(device: Device, samples: CaseControl) -> CaseControl:
    """Fit the effects of the covariates that are to be regressed out."""
    design = samples.rows.adjustment.design
    if design is None:
        return samples
    effects = [
        covariate_effects(device, own.rows, design[positions], own.is_case, len(np.unique(own.patients)))
        for _, _, positions, own in samples.by_assay()
    ]
    return samples._replace(rows=replace(samples.rows, adjustment=Adjustment(design, np.hstack(effects))))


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


def _classes(column: pd.Series, is_case: np.ndarray) -> pd.Series:
    known = Covariate.of_categories(column[is_case])
    assert known.levels is not None
    if not 2 <= len(known.levels) <= min(_MOST_CLASSES, len(known.values) // 2):
        count = f"{len(known.levels):,} among {len(known.values):,} cases"
        raise InputError(
            f"column {column.name!r} must hold from 2 to {_MOST_CLASSES} classes to compare with, but has {count}"
        )
    return column


def _group_codes(column: pd.Series, is_case: np.ndarray) -> np.ndarray:
    """A sample without a group is a group of its own. Ids are compared as text: `07` is not `7`."""
    codes = pd.factorize(column.astype(object).where(as_keys(column) != ""))[0]
    codes[codes < 0] = codes.max() + 1 + np.arange((codes < 0).sum())
    for kind, members in (("cases", is_case), ("controls", ~is_case)):
        if len(np.unique(codes[members])) < min(3, members.sum()):
            raise InputError(f"column {column.name!r} puts the {kind} in fewer than 3 groups; it should name patients")
    return codes
