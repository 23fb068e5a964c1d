"""What the controls teach: which features differ in the cases, and which ways of varying are not the disease."""

from typing import NamedTuple

import numpy as np

from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.cohort.moments import Moments, Scaler
from gpuxspace.device.devices import Device, all_to_host, to_host
from gpuxspace.device.team import Array
from gpuxspace.linalg.products import product
from gpuxspace.linalg.weighted import Axes, WeightedRows, Weighting, principal_axes, weight_column
from gpuxspace.parameters import BackgroundParameters, Parameters, ViewParameters


class Background(NamedTuple):
    """On the host. A null draw keeps the controls and each feature's values, so it keeps this too.

    Its weightings apply to standardised rows.
    """

    scaler: Scaler
    units: np.ndarray  # each feature's standard deviation, capped
    certainty: np.ndarray  # that each feature differs between cases and controls
    plain: Axes  # the controls' axes in the features' own units: those to damp, and one more
    standardised: Axes
    signal: float = 1.0  # beside other assays: from 0 for pure noise to 1

    @classmethod
    def of(cls, device: Device, samples: CaseControl, moments: Moments, parameters: Parameters) -> "Background":
        tuning = parameters.background
        scaler = Scaler.of(moments)
        units = _capped(scaler.deviation, parameters.views)
        if not samples.has_controls:  # There is nothing to damp, and nothing for a feature to differ from.
            none = Axes(np.zeros(1), np.zeros((len(units), 1), np.float32))
            return cls(scaler, units, np.zeros(len(units)), none, none)
        controls = scaler.apply(device, samples.values, samples.controls, parameters.views.max_score)
        n, width = controls.shape
        most = min(tuning.max_damped_axes, n // 2, width // 2)
        equal = Weighting.of(device, np.ones(width))
        (standardised,) = principal_axes(WeightedRows(device, controls, equal, most + 1))
        # A factor that was left out would make clusters of its own. A third as many axes again show the noise.
        needed = 1 + 4 * distinct_factors(standardised.squares, tuning) // 3

        def axes_kept(usual: int) -> int:
            supported = min(usual, n // tuning.controls_per_axis)
            return 1 + min(most, max(supported, needed))

        in_units = WeightedRows(device, controls, Weighting.of(device, units), axes_kept(tuning.damped_axes))
        (plain,) = principal_axes(in_units)
        standardised = standardised.leading(axes_kept(tuning.damped_standardised_axes))
        _, certainty = disease_effect(moments, scaler, tuning)
        on_host = all_to_host(plain.directions, standardised.directions)
        return cls(scaler, units, certainty, Axes(plain.squares, on_host[0]), Axes(standardised.squares, on_host[1]))

    def damping(self, device: Device, cases: Array, controls: Array, tuning: BackgroundParameters) -> Weighting:
        """Back to the features' own units, with the controls' axes damped."""
        return _damped(device, cases, controls, Weighting.of(device, self.units), self.plain, tuning)

    def disease_weighting(
        self, device: Device, cases: Array, controls: Array, tuning: BackgroundParameters
    ) -> Weighting:
        """The controls' axes damped, and then each feature weighted by the certainty that the disease moves it."""
        equal = Weighting.of(device, np.ones(cases.shape[1]))
        damped = _damped(device, cases, controls, equal, self.standardised, tuning)
        return damped._replace(after=weight_column(device, self.certainty))


def _capped(deviation: np.ndarray, tuning: ViewParameters) -> np.ndarray:
    """Genes keep their relative scale, but a few columns in other units get none, nor do those of a narrow table."""
    descending = np.sort(deviation[deviation > 0])[::-1]
    widest = max(tuning.widest_features, int(tuning.widest_share * len(descending)))
    return np.minimum(deviation, descending[:widest].min(initial=np.inf))


def distinct_factors(squares: np.ndarray, tuning: BackgroundParameters) -> int:
    """Tissues or sites end in a cliff: a drop in variance that is greater than the whole decline after it."""
    squares = squares[squares > 0]
    drops = squares[:-1] / squares[1:]
    decline_after = squares[1:] / squares[-1:]
    cliffs = np.flatnonzero((drops > tuning.cliff) & (drops > decline_after))
    return 1 + int(cliffs.max(initial=-1))


def disease_effect(moments: Moments, scaler: Scaler, tuning: BackgroundParameters) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's shift from controls to cases in standard deviations, and its certainty from 0 to 1."""
    known = (moments.count > 0).all(axis=0) & (scaler.deviation > 0)
    shift = np.where(known, moments.mean[1] - moments.mean[0], 0) / np.where(known, scaler.deviation, 1)
    t_squared = shift**2 / (1 / np.maximum(moments.count, 1)).sum(axis=0)
    return shift, t_squared / (t_squared + tuning.half_weight_t**2)


def _damped(
    device: Device, cases: Array, controls: Array, weighting: Weighting, leading: Axes, tuning: BackgroundParameters
) -> Weighting:
    """Shrink each of the controls' leading axes until it varies no more than the last few do.

    Axes are fitted to the controls' noise as well, so that level is measured in the cases, which they have not seen.
    """
    squares = leading.squares
    count = len(squares) - 1
    if count == 0:
        return weighting
    axes = device.put(leading.directions)
    weighted_axes = weighting.times(axes)
    case_scores, control_scores = (_centred_scores(device, rows, weighted_axes) for rows in (cases, controls))
    excess = (squares - squares[-1]) / len(controls)
    last_few = case_scores[:, -max(1, count // 4) :]
    noise = device.xp.maximum(last_few.var(axis=0, dtype=np.float64).mean(), max(1e-6 * excess[0], 1e-300))

    patterns = axes.copy()
    stands_out = squares > tuning.strong_axis * max(squares[-1], 1e-6 * squares[0])
    if strong := max(int(stands_out.sum()), distinct_factors(squares, tuning)):
        scores = to_host(device.xp.vstack([case_scores, control_scores])[:, :strong])
        patterns[:, :strong] = weighting.before * _regressed(device, cases, controls, scores)
    shrinkage = (1 - device.xp.sqrt(noise / (noise + device.put(excess)))).astype(np.float32)
    return weighting._replace(axes=axes, removed=patterns * shrinkage)


def _centred_scores(device: Device, rows: Array, axes: Array) -> Array:
    scores = product(device, rows, axes)
    return scores - scores.mean(axis=0)


def _regressed(device: Device, cases: Array, controls: Array, scores: np.ndarray) -> Array:
    """A few controls give a strong factor's scores well, but not its pattern. Regressing every sample on them does."""
    solver = device.serially(np.linalg.pinv, scores.astype(np.float64)).T
    for_cases, for_controls = (device.put(part.copy(), np.float32) for part in np.split(solver, [len(cases)]))
    return product(device, cases.T, for_cases) + product(device, controls.T, for_controls)
