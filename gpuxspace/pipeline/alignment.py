"""Bring a cohort from another platform onto the training scale, and fill in the features that it lacks.

Each feature gets a gain and an offset, so that its moments are those that the training cohort would have with this
cohort's mix of subtypes. The offset comes from the controls where both cohorts have them.
"""

from typing import NamedTuple

import numpy as np

from gpuxspace.linalg.factors import Factors
from gpuxspace.parameters import AlignmentParameters
from gpuxspace.pipeline.profile import Profile


class Target(NamedTuple):
    """The training cohort as a mixture of its subtypes, in standard deviations."""

    centroids: np.ndarray  # (subtypes, features)
    sizes: np.ndarray  # (subtypes,)
    within: Factors  # the covariance within a subtype
    variances: np.ndarray  # (features,) within a subtype
    controls: np.ndarray  # (2, features): their means and variances

    @classmethod
    def of(cls, profile: Profile, centroids: np.ndarray, sizes: np.ndarray) -> "Target":
        between = np.sqrt(sizes / sizes.sum())[:, None] * (centroids - profile.means[1])
        scores = between @ profile.factors.scoring()
        left, directions = np.linalg.eigh(np.eye(scores.shape[1]) - scores.T @ scores)
        loadings = profile.factors.loadings @ (directions * np.sqrt(np.maximum(left, 0)))
        variances = np.maximum(profile.variances[1] - (between**2).sum(axis=0), 0.01 * profile.variances[1])
        controls = np.stack([profile.means[0], profile.variances[0]])
        return cls(centroids, sizes, Factors.beside(loadings, variances), variances, controls)

    def of_features(self, features: np.ndarray) -> "Target":
        within, variances = self.within.of_features(features), self.variances[features]
        return Target(self.centroids[:, features], self.sizes, within, variances, self.controls[:, features])

    @property
    def mix(self) -> np.ndarray:
        return self.sizes / self.sizes.sum()

    def moments(self, mix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cases' means and variances, at this mix of subtypes."""
        mean = mix @ self.centroids
        return mean, self.variances + mix @ (self.centroids - mean) ** 2

    def t_statistics(self) -> np.ndarray:
        """(subtypes, features): of each against the other cases."""
        others = np.maximum(1 - self.mix, 1e-9)[:, None]
        effects = (self.centroids - self.mix @ self.centroids) / others / np.sqrt(self.within.variances)
        return effects * np.sqrt(self.sizes[:, None] * others)

    def markers(self, count: int) -> np.ndarray:
        """(subtypes, at most so many)"""
        return np.argsort(-np.abs(self.t_statistics()), axis=1, kind="stable")[:, :count]


class _Observed(NamedTuple):
    """Some new samples' moments, in their own units."""

    count: np.ndarray  # type: ignore[assignment]
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "_Observed":
        count = (~np.isnan(values)).sum(axis=0)
        mean = np.nansum(values, axis=0, dtype=np.float64) / np.maximum(count, 1)
        return cls(count, mean, np.nansum((values - mean) ** 2, axis=0) / np.maximum(count, 1))


def can_be_aligned(cases: np.ndarray, controls: np.ndarray | None, tuning: AlignmentParameters) -> np.ndarray:
    """For each feature: whether it has the values for an offset, and varies, for a gain."""
    parts = [_Observed.of(each) for each in ([cases] if controls is None else [cases, controls])]
    varies = sum(part.variance for part in parts) > 1e-12 * parts[0].mean ** 2 + 1e-60
    return varies & (parts[-1].count >= tuning.least_values)


def aligned(
    target: Target, values: np.ndarray, is_case: np.ndarray, is_control: np.ndarray | None, tuning: AlignmentParameters
) -> np.ndarray:
    """In standard deviations. The target has the features of `values`."""
    cases = _Observed.of(values[is_case])
    controls = None if is_control is None else _Observed.of(values[is_control])
    mix = _mix(target, values[is_case], cases, controls, tuning)
    gain, offset = _gain_and_offset(target, mix, cases, controls)
    return (values * gain + offset).astype(np.float32)


def _gain_and_offset(
    target: Target, mix: np.ndarray, cases: _Observed, controls: _Observed | None
) -> tuple[np.ndarray, np.ndarray]:
    mean, variance = target.moments(mix)
    if controls is None:
        gain = np.sqrt(variance / cases.variance)
        return gain, mean - gain * cases.mean
    # A few controls give a poor gain, so it comes from the spread of both classes and the gap between them.
    share = np.where(cases.count > 0, np.minimum(0.5, controls.count / (controls.count + cases.count)), 1)

    def spread(of_cases: np.ndarray, of_controls: np.ndarray, gap: np.ndarray) -> np.ndarray:
        return (1 - share) * of_cases + share * of_controls + share * (1 - share) * gap**2

    expected = spread(variance, target.controls[1], mean - target.controls[0])
    gain = np.sqrt(expected / spread(cases.variance, controls.variance, cases.mean - controls.mean))
    return gain, target.controls[0] - gain * controls.mean


def _mix(
    target: Target, values: np.ndarray, cases: _Observed, controls: _Observed | None, tuning: AlignmentParameters
) -> np.ndarray:
    """By expectation-maximisation on the markers: from the training mix, and from each subtype in the majority."""
    k = len(target.sizes)
    if k == 1 or len(values) == 0:
        return target.mix
    markers = np.unique(target.markers(tuning.markers))
    target, values = target.of_features(markers), values[:: -(-len(values) // tuning.most_cases), markers]
    cases = _Observed(*(part[markers] for part in cases))
    controls = controls and _Observed(*(part[markers] for part in controls))
    values = np.where(np.isnan(values), cases.mean, values)
    centre, t_squared = target.mix @ target.centroids, target.t_statistics() ** 2
    offsets = (target.centroids - centre) * t_squared / (t_squared + tuning.half_weight_t**2)
    slopes = target.within.solve(offsets)
    intercepts = -0.5 * (slopes * offsets).sum(axis=1)

    def fitted(mix: np.ndarray) -> tuple[float, np.ndarray]:
        for _ in range(tuning.steps):
            gain, offset = _gain_and_offset(target, mix, cases, controls)
            log_joint = values @ (slopes * gain).T + slopes @ (offset - centre) + intercepts + np.log(mix + 1e-300)
            log_total = np.logaddexp.reduce(log_joint, axis=1)
            counts = np.exp(log_joint - log_total[:, None]).sum(axis=0) + tuning.prior * len(values) * target.mix
            mix = counts / counts.sum()
        centred = values * gain + offset - centre
        squares = (centred * target.within.solve(centred)).sum(axis=1)
        return float(np.mean(log_total - 0.5 * squares) + np.log(gain + 1e-300).sum()), mix

    usual = fitted(target.mix)
    if controls is not None:  # They fix the offset, so there is one solution.
        return usual[1]
    starts = tuning.majority * np.eye(k) + (1 - tuning.majority) * target.mix
    best = max(map(fitted, starts[: tuning.most_starts]), key=lambda fit: fit[0])
    return best[1] if best[0] > usual[0] + tuning.clearly_better else usual[1]


def with_absent_features(target: Target, shared: np.ndarray, values: np.ndarray, *, had_controls: bool) -> np.ndarray:
    """Each is its linear regression on the `shared` ones. That draws no sample towards a subtype."""
    means = np.vstack([target.centroids, target.controls[:1]])
    mix = np.r_[target.mix, float(had_controls)] / (1 + had_controls)
    centre = (mix @ means).astype(np.float32)
    between = (np.sqrt(mix)[:, None] * (means - centre)).T
    whole = Factors(np.hstack([target.within.loadings, between], dtype=np.float32), target.within.noise)
    out = centre + np.nan_to_num(values - centre[shared]) @ whole.of_features(shared).scoring() @ whole.loadings.T
    out[:, shared] = values
    return out
