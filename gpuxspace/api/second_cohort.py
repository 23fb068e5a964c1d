"""Read new samples for a model, and call or validate them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpuxspace.api.validation import Validation
from gpuxspace.cohort.labels import diagnose
from gpuxspace.cohort.model import Cohort
from gpuxspace.engines.runner import open_runner
from gpuxspace.errors import InputError
from gpuxspace.io.names import read_name_table, with_symbols
from gpuxspace.io.reading import read_new_samples
from gpuxspace.options import Design, Placement, Reading, Settings, chosen, design_of, transform_of_each
from gpuxspace.pipeline.assignment import NewSamples, assign
from gpuxspace.pipeline.design import announce_text_columns, column_of, label_cohort
from gpuxspace.pipeline.matching import Roles, adjustable, own_transform
from gpuxspace.pipeline.model import SubtypeModel
from gpuxspace.pipeline.validation import validate
from gpuxspace.store.provenance import provenance
from gpuxspace.store.tables import plain


def call_subtypes(model: SubtypeModel, matrix: Any, options: Mapping[str, Any]) -> pd.DataFrame:
    design, new = chosen(Design, options), _read(model, matrix, options)
    if options.get("align"):
        new = new._replace(roles=_roles(new.cohort, design))
    elif any(given is not None for given in (design.label, design.case, design.control)):
        raise InputError("labels only say whom to align on; give them with --align, or leave them out")
    announce_text_columns(new.cohort, [*(term.name for term in model.terms), str(design.label)])
    with open_runner(chosen(Placement, options)) as runner:
        return assign(runner, model, new).calls


def validate_subtypes(
    model: SubtypeModel, training: Mapping[str, Any], matrix: Any, is_case: Any, options: Mapping[str, Any]
) -> Validation:
    if training["k"] == 1:
        raise InputError("this run found no subtypes, so there are none to validate")
    design, new = design_of(options, "is_case", is_case), _read(model, matrix, options)
    new = new._replace(roles=(roles := _roles(new.cohort, design)))
    adjust = [term.name for term in adjustable(model.terms, new.cohort, roles, quietly=True)]
    design = replace(design, no_controls=not roles.is_control.any(), adjust=adjust)
    design = replace(design, control=None) if design.no_controls else design
    settings = Settings(seed=options.get("seed") or 0)
    with open_runner(chosen(Placement, options)) as runner:
        labelled = label_cohort(new.cohort, design, _transforms(model, new))
        summary, tables = validate(runner, model, new, labelled, settings)
    ran = provenance(runner, settings)
    kept = {name: ran[name] for name in ("format_version", "parameters", "device", "hardware", "versions", "seconds")}
    about_training = {name: training[name] for name in ("verdict", "sentence", "sizes", "p_value")}
    return Validation(
        plain(summary | kept | {"seed": settings.seed, "training": about_training}), tables, new.cohort.files
    )


def _read(model: SubtypeModel, matrix: Any, options: Mapping[str, Any]) -> NewSamples:
    reading, table = chosen(Reading, options), read_name_table(source := options.get("feature_names"))
    names = {assay.name: assay.every_name(table) for assay in model.assays}
    cohort = read_new_samples(matrix, reading.samples, names, reading.samples_in, reading.layer, options.get("threads"))
    return NewSamples(with_symbols(cohort, table, source), options.get("transform") or "auto", table)


def _roles(cohort: Cohort, design: Design) -> Roles:
    """Without labels, every sample is a case. Labels need not name any control."""
    n = len(cohort.sample_ids)
    if design.label is None:
        if design.case is not None or design.control is not None:
            raise InputError("say where the labels are: give the name of their column with --label")
        return Roles(np.ones(n, bool), np.zeros(n, bool))
    labels = column_of(cohort, design.label, "labels")
    found = diagnose(labels, n, design.case, design.control, no_controls=design.no_controls, needs_controls=False)
    return Roles(*(np.isin(np.arange(n), found.rows[members]) for members in (found.is_case, ~found.is_case)))


def _transforms(model: SubtypeModel, new: NewSamples) -> Any:
    """Those under which the cohort is aligned."""
    asked = zip(model.assays, transform_of_each(new.transform, [assay.name for assay in model.assays]), strict=True)
    if new.cohort.assays is None:
        return next(own_transform(assay, new.cohort, transform) for assay, transform in asked)
    present = ((assay, transform) for assay, transform in asked if assay.name in new.cohort.assays.names)
    return {assay.name: own_transform(assay, new.cohort.assay(assay.name), transform) for assay, transform in present}
