"""What is looked for in every cohort without being asked: repeated rows, leaked labels, gaps and depth."""

import logging
import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cohort.assays import qualified
from gpuxspace.cohort.case_control import AssaySamples
from gpuxspace.cohort.rows import Rows
from gpuxspace.describe.copies import copied_rows, joined_groups, label_copies
from gpuxspace.describe.covariates import Covariate
from gpuxspace.device.devices import Device, to_host
from gpuxspace.errors import listing
from gpuxspace.parameters import Parameters
from gpuxspace.pipeline.design import LabelledCohort
from gpuxspace.recipes.preparation import Prepared

_MIN_GROUPS = 3  # in each class, for a tree to leave some out

log = logging.getLogger("gpuxspace")


class Audit(NamedTuple):
    description: dict[str, Any]  # for the summary's `cohort`
    warnings: list[str]
    covariates: list[Covariate]  # of the cases
    copy_of: np.ndarray | None  # for each case, a code that its copies share


def audit(cohort: LabelledCohort, prepared: Prepared, tuning: Parameters) -> Audit:
    """Copies become one group of the prepared samples."""
    pairs = prepared.positions[_copies(prepared, tuning)]
    patients = prepared.everyone.patients
    pairs = pairs[patients[pairs[:, 0]] != patients[pairs[:, 1]]]
    warnings, repeated, copy_of = [], 0, None
    if len(pairs):
        groups = joined_groups(patients, pairs)
        repeated, copy_of = len(np.unique(patients)) - len(np.unique(groups)), groups[prepared.everyone.is_case]
        warnings.append(_keep_copies_together(cohort, prepared, groups, pairs, repeated))

    leaks = np.concatenate([_leaks(cohort, prepared, assay, tuning) for assay in prepared.assays])
    if len(leaks):
        subject = "1 feature merely copies" if len(leaks) == 1 else f"{len(leaks):,} features merely copy"
        warnings.append(
            f"{subject} the label, or nearly: {listing(leaks, 5)}. The AUROC and the explanations reflect that; "
            "leave out any that is not a measurement."
        )
    for warning in warnings:
        log.warning("%s", warning)

    present = sum(prepared.moments_of(assay).count.sum() for assay in prepared.assays)
    missing = 1 - present / sum(math.prod(assay.samples.rows.shape) for assay in prepared.assays)
    if missing:
        log.info("%s of the values are missing", f"{missing:.1%}")
    description = {"missing_share": missing, "repeated_samples": repeated, "label_copies": leaks.tolist()}
    return Audit(description, warnings, _technical_covariates(prepared), copy_of)


def _copies(prepared: Prepared, tuning: Parameters) -> np.ndarray:
    """(pairs, 2) of the prepared samples. They must be copies in every assay that both have, and in two at least.

    In one coarse assay, such as copy numbers, different patients can be equal.
    """
    found = [
        assay.positions[copied_rows(prepared.device, assay.samples.rows, prepared.moments_of(assay), tuning)]
        for assay in prepared.assays
    ]
    if len(found) == 1:
        return found[0]
    distinct = [np.unique(np.sort(pairs, axis=1), axis=0) for pairs in found]
    pairs, times_found = np.unique(np.concatenate(distinct), axis=0, return_counts=True)
    times_shared = sum(np.isin(pairs, assay.positions).all(axis=1) for assay in prepared.assays)
    return pairs[times_found >= np.maximum(times_shared, 2)]


def _leaks(cohort: LabelledCohort, prepared: Prepared, assay: AssaySamples, tuning: Parameters) -> np.ndarray:
    found = label_copies(prepared.moments_of(assay), np.bincount(assay.samples.is_case), tuning.copies)
    return qualified(assay.name, cohort.feature_names[assay.span][found])


def _keep_copies_together(
    cohort: LabelledCohort, prepared: Prepared, groups: np.ndarray, pairs: np.ndarray, repeated: int
) -> str:
    is_case = prepared.everyone.is_case
    subject = "1 sample is a duplicate" if repeated == 1 else f"{repeated:,} samples are duplicates"
    found = f"{subject}, exact or near copies of other rows, as with {listing(cohort.sample_ids[pairs[0]])}."
    if conflicts := len(np.intersect1d(groups[pairs][is_case[pairs]], groups[pairs][~is_case[pairs]])):
        found += f" In {conflicts:,} sets of copies, some are cases and some controls."
    if min(len(np.unique(groups[members])) for members in (is_case, ~is_case) if members.any()) < _MIN_GROUPS:
        return f"{found} Too few distinct samples are left to keep copies together, so do not trust this result."
    prepared.keep_together(groups)
    return f"{found} Copies count as one sample, and are kept together in every draw."


def _technical_covariates(prepared: Prepared) -> list[Covariate]:
    covariates, n_cases = [], len(prepared.everyone.cases)
    for at, assay in enumerate(prepared.assays):
        measured = {}
        if prepared.depths is not None and not np.isnan(depths := prepared.depths[assay.positions, at]).all():
            measured["sequencing depth"] = depths
        if prepared.moments_of(assay).count.sum() < math.prod(assay.samples.rows.shape):
            measured["the share of missing values"] = _missing_shares(prepared.device, assay.samples.rows)
        for name, numbers in measured.items():
            of_cases = np.full(n_cases, np.nan)
            of_cases[prepared.cases[assay.cases_among(prepared.part)]] = numbers[assay.samples.is_case]
            covariates.append(Covariate.measured(name + f" in {assay.name}" * bool(assay.name), of_cases))
    assays = prepared.everyone.rows.assays
    if assays is not None and len(patterns := assays.of_samples(prepared.everyone.cases).patterns()) > 1:
        having = np.empty(n_cases, object)
        for names, cases in patterns:
            having[cases] = " + ".join(names)
        covariates.append(Covariate.of(pd.Series(having, name="the set of assays")))
    return covariates


def _missing_shares(device: Device, rows: Rows) -> np.ndarray:
    blocks = (rows.subset(block).values(device) for block in rows.blocks(device.values_streamed))
    return np.concatenate([to_host(device.xp.isnan(values).sum(axis=1)) for values in blocks]) / rows.shape[1]
