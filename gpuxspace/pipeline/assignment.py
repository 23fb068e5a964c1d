"""Call subtypes for new samples with the frozen transform, forest and clusters."""

import logging
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace import parameters
from gpuxspace.choices import Transform, Transforms
from gpuxspace.cluster.calibration import calibrated
from gpuxspace.cluster.mixture import Mixture
from gpuxspace.cohort.aliases import NameTable
from gpuxspace.cohort.assays import of_assay
from gpuxspace.cohort.model import Cohort
from gpuxspace.engines.runner import Runner
from gpuxspace.errors import InputError
from gpuxspace.inference.discrimination import mean_of_known
from gpuxspace.options import transform_of_each
from gpuxspace.pipeline.alignment import Target
from gpuxspace.pipeline.examination import STRANGE, Examined, examined, examined_once_aligned
from gpuxspace.pipeline.matching import Aligned, Roles, as_aligned, as_in_training, matched_columns
from gpuxspace.pipeline.model import AssayModel, SubtypeModel
from gpuxspace.pipeline.pooling import WITHHELD
from gpuxspace.recipes.encoder import Encoded
from gpuxspace.recipes.fitted import Classifier

UNASSIGNED = "unassigned"

log = logging.getLogger("gpuxspace")


class NewSamples(NamedTuple):
    cohort: Cohort
    transform: Transforms = "auto"  # in place of the training cohort's, for values that are transformed already
    names: NameTable | None = None
    roles: Roles | None = None  # to align on; None to take the values as they are


class AssayOfSamples(NamedTuple):
    model: AssayModel
    has: np.ndarray  # for each new sample
    examined: Examined  # of those that have it, like `aligned`
    aligned: Aligned | None


class Assigned(NamedTuple):
    calls: pd.DataFrame  # a row for each sample
    assays: list[AssayOfSamples]  # those that were used


def assign(runner: Runner, model: SubtypeModel, new: NewSamples) -> Assigned:
    if new.roles is not None and any(assay.profile is None for assay in model.assays):
        raise InputError("a model from release 0.1.0 holds nothing to align to; run discover again")
    transforms, n = transform_of_each(new.transform, [assay.name for assay in model.assays]), len(new.cohort.sample_ids)
    with runner.clock.stage("assign"):
        seen = [_seen(runner, model, at, new, transform) for at, transform in enumerate(transforms)]
        everyone = [_of_everyone(assay, own, n) for assay, own in zip(model.assays, seen, strict=True)]
        points = np.hstack([np.where(own.faults[:, None] == "", own.encoded.coordinates, np.nan) for own in everyone])
        labels, confidence = _classifier(model, new).classify(runner.device, points)

    p_case, least = _probabilities(model.assays, everyone)
    if new.roles is not None and any(own.aligned and own.aligned.on_controls for own in seen if own):
        least = np.full(n, _best_cut(p_case, new.roles, parameters.DEFAULTS.alignment.control_like_cases) or least)
    fault = reduce(lambda first, second: np.where(first == "", second, first), (own.faults for own in everyone))
    is_faulty = np.isnan(points).all(axis=1)
    is_only_strange = is_faulty & pd.Series(fault).str.endswith(STRANGE).to_numpy(bool)
    reasons: list[tuple[np.ndarray, Any]] = [
        ((p_case < least) & (~is_faulty | is_only_strange), "resembles the controls"),
        (is_faulty, np.where(fault == "", "lacks every assay that tells the subtypes apart", fault)),
        (labels == WITHHELD, "no subtype was large enough to be kept in the model"),
    ]
    note = np.select([applies for applies, _ in reasons], [reason for _, reason in reasons], "")
    if n > 2 and np.mean(is_only_strange & ~(p_case < least)) > 0.5:
        log.warning(
            "Most samples are unlike the training cases, so doubt the other calls too: is this the same tissue?"
        )
    subtype = np.where(note == "", labels.astype(object), UNASSIGNED)
    confidence = np.where(note == "", calibrated(confidence, model.subtypes.sharpness), 0)
    note = np.where((note == "") & (fault != ""), "called without " + fault, note)
    calls = {"subtype": subtype, "confidence": confidence.round(4), "p_case": p_case.round(4), "note": note}
    return Assigned(pd.DataFrame({"sample_id": new.cohort.sample_ids, **calls}), [own for own in seen if own])


def _classifier(model: SubtypeModel, new: NewSamples) -> Classifier:
    """Another platform keeps the subtypes' places better than their shapes."""
    classifier = model.subtypes.classifier
    if new.roles is None or not isinstance(classifier, Mixture):
        return classifier
    return classifier.marginal(np.ones(classifier.means.shape[1], bool))


def _best_cut(p_case: np.ndarray, roles: Roles, most_lost: float) -> float:
    """The P(case) that best parts this cohort's own controls from its cases, since a platform moves both."""
    cases, controls = (np.sort(p_case[members & ~np.isnan(p_case)]) for members in roles)
    if len(cases) == 0 or len(controls) == 0:
        return 0.0
    scores = np.unique(np.r_[cases, controls])
    cuts = np.r_[0, (scores[:-1] + scores[1:]) / 2]
    lost = np.searchsorted(cases, cuts) / len(cases)
    return float(
        cuts[np.argmax(np.where(lost <= most_lost, np.searchsorted(controls, cuts) / len(controls) - lost, -1))]
    )


def _seen(runner: Runner, whole: SubtypeModel, at: int, new: NewSamples, transform: Transform) -> AssayOfSamples | None:
    """None if no sample has the assay, or if it plays no part."""
    model, cohort, has = whole.assays[at], new.cohort, np.ones(len(new.cohort.sample_ids), bool)
    if cohort.assays is not None:
        if model.name not in cohort.assays.names or not model.encoder.width:
            return None
        has, cohort = cohort.assays.measured[:, cohort.assays.names.index(model.name)], cohort.assay(model.name)
    if not has.any():
        return None
    columns, tuning = matched_columns(model, cohort, new.names), parameters.DEFAULTS.alignment
    try:
        if new.roles is None:
            transform = model.transform if transform == "auto" else transform
            rows = as_in_training(model, whole.terms, cohort, columns, transform)
            return AssayOfSamples(model, has, examined(runner, model, rows), None)
        assert model.profile is not None
        host, roles = runner.device.host, Roles(*(each[has] for each in new.roles))
        target = host.serially(Target.of, model.profile, whole.subtypes.centroids[at], whole.subtypes.sizes)
        aligned = as_aligned(host, model, whole.terms, target, cohort, columns, roles, transform, tuning)
        return AssayOfSamples(model, has, examined_once_aligned(runner, model, aligned, roles.is_case, tuning), aligned)
    except InputError as error:
        raise InputError(f"{of_assay(model.name)}{error}") from error


def _of_everyone(model: AssayModel, seen: AssayOfSamples | None, n: int) -> Examined:
    """A sample that lacks the assay has NaN, and no fault."""
    everyone = Examined(Encoded.absent(n, model.encoder.width), np.full(n, "", object))
    if seen is not None:
        everyone.encoded.fill(seen.has, seen.examined.encoded)
        everyone.faults[seen.has] = [fault and of_assay(model.name) + fault for fault in seen.examined.faults.tolist()]
    return everyone


def _probabilities(assays: list[AssayModel], seen: list[Examined]) -> tuple[np.ndarray, np.ndarray]:
    """P(case), and the least that a case may have: means over the assays that a sample has and that had controls."""
    p_case = [
        own.encoded.p_case * (1 if assay.had_controls else np.nan) for assay, own in zip(assays, seen, strict=True)
    ]
    least = [0 * own + assay.training_range.p_case_low for assay, own in zip(assays, p_case, strict=True)]
    return mean_of_known(p_case), mean_of_known(least)
