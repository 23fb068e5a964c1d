"""Call subtypes for new samples with the frozen transform, forest and clusters."""

from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.choices import Transform, Transforms
from gpuxspace.cohort.assays import of_assay
from gpuxspace.cohort.model import Cohort
from gpuxspace.device.team import Array
from gpuxspace.engines.runner import Runner
from gpuxspace.errors import InputError
from gpuxspace.inference.discrimination import mean_of_known
from gpuxspace.options import transform_of_each
from gpuxspace.pipeline.design import announce_text_columns
from gpuxspace.pipeline.matching import as_in_training
from gpuxspace.pipeline.model import MARGIN, AssayModel, SubtypeModel, spreads
from gpuxspace.pipeline.pooling import WITHHELD
from gpuxspace.recipes.encoder import Encoded

UNASSIGNED = "unassigned"

_COHORT = 3  # From this many samples, a majority that is out of range is the cohort's fault, not each sample's.


class _Examined(NamedTuple):
    """The new samples, as one assay sees them. One that lacks it has NaN, and no fault."""

    encoded: Encoded
    faults: np.ndarray  # why the assay cannot be used for each sample, or ""


def assign(runner: Runner, model: SubtypeModel, cohort: Cohort, transform: Transforms = "auto") -> pd.DataFrame:
    """A row for each sample. `transform` replaces the training cohort's, for values that are transformed already."""
    transforms = transform_of_each(transform, [assay.name for assay in model.assays])
    announce_text_columns(cohort, [term.name for term in model.terms])
    with runner.clock.stage("assign"):
        seen = [_examined(runner, model, *each, cohort) for each in zip(model.assays, transforms, strict=True)]
        informative = [(assay, own) for assay, own in zip(model.assays, seen, strict=True) if assay.encoder.width]
        points = np.hstack([np.where(own.faults[:, None] == "", own.encoded.coordinates, np.nan) for own in seen])
        labels, confidence = model.classifier.classify(runner.device, points)
    p_case, p_case_low = _probabilities(informative, len(points))
    fault = reduce(lambda first, second: np.where(first == "", second, first), (own.faults for own in seen))
    note = np.select(
        [np.isnan(points).all(axis=1), p_case < p_case_low, labels == WITHHELD],
        [
            np.where(fault == "", "lacks every assay that tells the subtypes apart", fault),
            "resembles the controls",
            "no subtype was large enough to be kept in the model",
        ],
        "",
    )
    subtype = labels.astype(int).astype(object)
    subtype[note != ""] = UNASSIGNED
    confidence = np.where(note == "", confidence, 0)
    note = np.where((note == "") & (fault != ""), "called without " + fault, note)
    calls = {"subtype": subtype, "confidence": confidence.round(4), "p_case": p_case.round(4), "note": note}
    return pd.DataFrame({"sample_id": cohort.sample_ids, **calls})


def _probabilities(assays: list[tuple[AssayModel, _Examined]], n: int) -> tuple[np.ndarray, np.ndarray]:
    """P(case), and the least that a case may have: means over the assays that a sample has and that had controls."""
    scored = [(own.encoded.p_case, assay.training_range.p_case_low) for assay, own in assays if assay.had_controls]
    scored = scored or [(np.full(n, np.nan), 0)]
    return mean_of_known([p for p, _ in scored]), mean_of_known([0 * p + least for p, least in scored])


def _examined(
    runner: Runner, whole: SubtypeModel, model: AssayModel, transform: Transform, cohort: Cohort
) -> _Examined:
    n, has = len(cohort.sample_ids), np.ones(len(cohort.sample_ids), bool)
    examined = _Examined(Encoded.absent(n, model.encoder.width), np.full(n, "", object))
    if cohort.assays is not None:
        if model.name not in cohort.assays.names or not model.encoder.width:
            return examined
        has, cohort = cohort.assays.measured[:, cohort.assays.names.index(model.name)], cohort.assay(model.name)
    if not has.any():
        return examined
    rows = as_in_training(model, whole.terms, cohort, model.transform if transform == "auto" else transform)
    blocks = runner.map_rows(_examine_block, model, rows)
    coordinates, p_case, spread, weighted, present = map(np.concatenate, zip(*blocks, strict=True))
    limits = model.training_range
    sparse = present < limits.present_low
    strange = ~sparse & ((spread < limits.spread_low) | (spread > limits.spread_high))
    _refuse_other_scale(model, strange, sparse, spread, present)
    reasons = {
        "too many missing values": sparse,
        "outside the range of the training cases": strange | (weighted > limits.weighted_high),
    }
    examined.encoded.fill(has, Encoded(coordinates, p_case))
    examined.faults[has] = np.select(list(reasons.values()), [of_assay(model.name) + each for each in reasons], "")
    return examined


def _examine_block(model: AssayModel, runner: Runner, values: Array) -> tuple[np.ndarray, ...]:
    return *model.encoder.encode(runner, values), *spreads(
        runner.device, values, model.encoder.scaler, model.importance
    )


def _refuse_other_scale(
    model: AssayModel, strange: np.ndarray, sparse: np.ndarray, spread: np.ndarray, present: np.ndarray
) -> None:
    if len(strange) < _COHORT:
        return
    if sparse.mean() > 0.5:
        lacking = f"the median has {np.median(present):.0%} of it"
        raise InputError(f"{of_assay(model.name)}most samples lack the features that carry the model: {lacking}")
    if strange.mean() > 0.5:
        low, high = np.sqrt([model.training_range.spread_low * MARGIN**2, model.training_range.spread_high / MARGIN])
        raise InputError(
            f"{of_assay(model.name)}the values are on another scale than the training cohort's "
            f"(transform: {model.transform}): {strange.sum():,} of {len(strange):,} samples are out of range, "
            f"a typical one by {np.sqrt(np.median(spread[strange])):.2g} standard deviations a feature, "
            f"against {low:.2g} to {high:.2g} in training"
        )
