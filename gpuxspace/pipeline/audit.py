"""What is looked for in every cohort without being asked: repeated rows, leaked labels, gaps and depth."""

import logging
import math
from typing import Any, NamedTuple

import numpy as np

from gpuxspace.describe.copies import copied_rows, joined_groups, label_copies
from gpuxspace.describe.covariates import Covariate
from gpuxspace.device.devices import to_host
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
    part = prepared.part
    pairs = prepared.positions[copied_rows(prepared.device, part.rows, prepared.moments, tuning)]
    patients = prepared.everyone.patients
    pairs = pairs[patients[pairs[:, 0]] != patients[pairs[:, 1]]]
    warnings, repeated, copy_of = [], 0, None
    if len(pairs):
        groups = joined_groups(patients, pairs)
        repeated, copy_of = len(np.unique(patients)) - len(np.unique(groups)), groups[prepared.everyone.is_case]
        warnings.append(_keep_copies_together(cohort, prepared, groups, pairs, repeated))

    leaks = cohort.feature_names[label_copies(prepared.moments, np.bincount(part.is_case), tuning.copies)]
    if len(leaks):
        subject = "1 feature merely copies" if len(leaks) == 1 else f"{len(leaks):,} features merely copy"
        warnings.append(
            f"{subject} the label, or nearly: {listing(leaks, 5)}. The AUROC and the explanations reflect that; "
            "leave out any that is not a measurement."
        )
    for warning in warnings:
        log.warning("%s", warning)

    missing = 1 - prepared.moments.count.sum() / math.prod(part.rows.shape)
    if missing:
        log.info("%s of the values are missing", f"{missing:.1%}")
    description = {"missing_share": missing, "repeated_samples": repeated, "label_copies": leaks.tolist()}
    return Audit(description, warnings, _technical_covariates(prepared, has_gaps=missing > 0), copy_of)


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


def _technical_covariates(prepared: Prepared, *, has_gaps: bool) -> list[Covariate]:
    device, part = prepared.device, prepared.part
    measured = {}
    if prepared.depths is not None:
        measured["sequencing depth"] = prepared.depths
    if has_gaps:
        blocks = (part.rows.subset(block).values(device) for block in part.rows.blocks(device.values_streamed))
        gaps = np.concatenate([to_host(device.xp.isnan(values).sum(axis=1)) for values in blocks])
        measured["the share of missing values"] = gaps / part.rows.shape[1]
    covariates = []
    for name, numbers in measured.items():
        of_cases = np.full(len(prepared.everyone.cases), np.nan)
        of_cases[prepared.cases] = numbers[part.is_case]
        covariates.append(Covariate.measured(name, of_cases))
    return covariates
