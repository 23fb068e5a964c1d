"""New samples, as one assay of a model sees them: their coordinates, and whether they are like its cases at all."""

from typing import NamedTuple

import numpy as np

from gpuxspace.cohort.features import ABSENT
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import to_host
from gpuxspace.device.team import Array
from gpuxspace.engines.runner import Runner
from gpuxspace.errors import InputError
from gpuxspace.parameters import AlignmentParameters
from gpuxspace.pipeline.alignment import with_absent_features
from gpuxspace.pipeline.matching import Aligned
from gpuxspace.pipeline.model import MARGIN, AssayModel, spreads
from gpuxspace.recipes.encoder import Encoded

TOO_SPARSE, OUT_OF_RANGE = "too many missing values", "outside the range of the training cases"
STRANGE = "its features do not vary together as in the training cases"

_COHORT = 3  # From this many samples, a majority that is out of range is the cohort's fault, not each sample's.
_MAD = 1.4826  # standard deviations


class Examined(NamedTuple):
    encoded: Encoded
    faults: np.ndarray  # why the assay cannot call each sample, or ""


class _Measures(NamedTuple):
    """For each sample."""

    coordinates: np.ndarray
    p_case: np.ndarray
    spread: np.ndarray
    weighted: np.ndarray
    present: np.ndarray
    strangeness: np.ndarray


def examined(runner: Runner, model: AssayModel, rows: Rows) -> Examined:
    """Each sample on its own, against the training cases."""
    seen, limits = _measured(runner, model, rows), model.training_range
    sparse = seen.present < limits.present_low
    off_scale = ~sparse & ((seen.spread < limits.spread_low) | (seen.spread > limits.spread_high))
    _refuse_other_scale(model, off_scale, sparse, seen)
    strange = seen.strangeness > (np.inf if model.profile is None else model.profile.most_strangeness)
    faults = [sparse, off_scale | (seen.weighted > limits.weighted_high), strange]
    return Examined(Encoded(seen.coordinates, seen.p_case), np.select(faults, [TOO_SPARSE, OUT_OF_RANGE, STRANGE], ""))


def examined_once_aligned(
    runner: Runner, model: AssayModel, aligned: Aligned, is_case: np.ndarray, tuning: AlignmentParameters
) -> Examined:
    """Another platform makes every sample stranger, so each is judged against its own cohort's cases as well."""
    profile, scaler, limits, host = model.profile, model.encoder.scaler, model.training_range, runner.device.host
    assert profile is not None
    standardised = host.serially(
        lambda: with_absent_features(aligned.target, aligned.shared, aligned.values, had_controls=model.had_controls)
    )
    values = scaler.mean[profile.features] + scaler.deviation[profile.features] * standardised
    columns = np.full(len(model.feature_names), ABSENT)
    columns[profile.features] = np.arange(len(profile.features))
    seen = _measured(runner, model._replace(profile=None), Rows.of_array(values).with_transform("none", columns))

    present = (~np.isnan(aligned.values)).mean(axis=1)
    strangeness = host.serially(profile.strangeness, aligned.values, aligned.shared)
    of_cases = strangeness[is_case] if is_case.any() else strangeness
    usual = np.median(of_cases)
    strange = strangeness > max(
        profile.most_strangeness, usual + tuning.stray * _MAD * np.median(abs(of_cases - usual))
    )
    expected = profile.usual_strangeness * len(aligned.shared) / len(profile.features)
    if np.isfinite(profile.most_strangeness) and usual > tuning.least_likeness * expected:
        strange[:] = True
    faults = [present < np.median(present) / MARGIN, seen.weighted > MARGIN * limits.weighted_high, strange]
    return Examined(Encoded(seen.coordinates, seen.p_case), np.select(faults, [TOO_SPARSE, OUT_OF_RANGE, STRANGE], ""))


def _measured(runner: Runner, model: AssayModel, rows: Rows) -> _Measures:
    return _Measures(*map(np.concatenate, zip(*runner.map_rows(_measure_block, model, rows), strict=True)))


def _measure_block(model: AssayModel, runner: Runner, values: Array) -> _Measures:
    device, encoder, profile = runner.device, model.encoder, model.profile
    strangeness = np.zeros(len(values))
    if profile is not None and np.isfinite(profile.most_strangeness):
        own = profile.standardised(encoder.scaler, to_host(values.take(device.put(profile.features), axis=1)))
        strangeness = device.serially(profile.strangeness, own)
    spread, weighted, present = spreads(device, values, encoder.scaler, model.importance)
    return _Measures(*encoder.encode(runner, values), spread, weighted, present, strangeness)


def _refuse_other_scale(model: AssayModel, off_scale: np.ndarray, sparse: np.ndarray, seen: _Measures) -> None:
    if len(off_scale) < _COHORT:
        return
    if sparse.mean() > 0.5:
        lacking = f"the median has {np.median(seen.present):.0%} of it; --align needs fewer"
        raise InputError(f"most samples lack the features that carry the model: {lacking}")
    if off_scale.mean() > 0.5:
        low, high = np.sqrt([model.training_range.spread_low * MARGIN**2, model.training_range.spread_high / MARGIN])
        if model.transform == "none":
            remedy = "if these are not logged as the training values were, give --transform log2 or log-cpm"
        else:
            remedy = "if these are transformed already, give --transform none"
        raise InputError(
            f"the values are on another scale than the training cohort's (transform: {model.transform}): "
            f"{off_scale.sum():,} of {len(off_scale):,} samples are out of range, a typical one by "
            f"{np.sqrt(np.median(seen.spread[off_scale])):.2g} standard deviations a feature, "
            f"against {low:.2g} to {high:.2g} in training. For another platform, give --align; {remedy}"
        )
