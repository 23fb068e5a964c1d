"""What the controls teach: which features differ in the cases, and which ways of varying are not the disease."""

from typing import NamedTuple

import numpy as np

from gpuxspace.cohort.moments import Moments, Scaler, class_moments
from gpuxspace.device.devices import Device, to_host
from gpuxspace.device.team import Array
from gpuxspace.geometry.products import product
from gpuxspace.geometry.weighted import Axes, Weighting, principal_axes, weight_column

_DAMPED, _DAMPED_IF_STANDARDISED, _MOST_DAMPED = 20, 40, 56
_CLIFF = 1.25  # times the next axis's variance
_STRONG = 4  # times the variance along the last damped axis
_HALF_WEIGHT = 3.0  # standard errors between cases and controls


class Background(NamedTuple):
    """On the host. A null draw keeps the controls and each feature's values, so it keeps this too."""

    scaler: Scaler
    certainty: np.ndarray
    plain: Axes  # the controls' axes in the features' own units: those to damp, and one more
    standardised: Axes

    @classmethod
    def of(cls, device: Device, values: Array, is_case: np.ndarray) -> "Background":
        scaler = Scaler.of(moments := class_moments(device, values, is_case))
        controls = scaler.apply(device, values, np.flatnonzero(~is_case))
        n, width = controls.shape
        most = min(_MOST_DAMPED, n // 2, width // 2)
        standardised = principal_axes(device, controls, Weighting.of(device, np.ones(width)), most + 1)
        # A factor that was left out would make clusters of its own. A third as many axes again show the noise.
        enough = 1 + 4 * _distinct_factors(standardised.squares) // 3
        counts = [1 + min(most, max(min(usual, n // 4), enough)) for usual in (_DAMPED, _DAMPED_IF_STANDARDISED)]
        plain = principal_axes(device, controls, Weighting.of(device, scaler.deviation), counts[0])
        on_host = (Axes(*map(to_host, axes)) for axes in (plain, standardised.leading(counts[1])))
        return cls(scaler, disease_effect(moments, scaler)[1], *on_host)

    def weightings(self, device: Device, cases: Array, controls: Array) -> tuple[Weighting, Weighting]:
        """For the two views of the features. Both take standardised rows."""
        units, ones = (Weighting.of(device, each) for each in (self.scaler.deviation, np.ones(cases.shape[1])))
        weighted = _damped(device, cases, controls, ones, self.standardised)
        certainty = weight_column(device, self.certainty)
        return _damped(device, cases, controls, units, self.plain), weighted._replace(after=certainty)


def disease_effect(moments: Moments, scaler: Scaler) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's shift from controls to cases in standard deviations, and its certainty from 0 to 1."""
    known = (moments.count > 0).all(axis=0) & (scaler.deviation > 0)
    shift = np.where(known, moments.mean[1] - moments.mean[0], 0) / np.where(known, scaler.deviation, 1)
    squared = shift**2 / (1 / np.maximum(moments.count, 1)).sum(axis=0)
    return shift, squared / (squared + _HALF_WEIGHT**2)


def _distinct_factors(squares: np.ndarray) -> int:
    """Tissues or sites end in a cliff: a drop in variance that is greater than the whole decline after it."""
    squares = squares[squares > 0]
    drops = squares[:-1] / squares[1:]
    return 1 + int(np.flatnonzero((drops > _CLIFF) & (drops > squares[1:] / squares[-1:])).max(initial=-1))


def _damped(device: Device, cases: Array, controls: Array, weighting: Weighting, leading: Axes) -> Weighting:
    """Shrink each of the controls' leading axes until it varies no more than the last few do.

    Axes are fitted to the controls' noise as well, so that level is measured in the cases, which they have not seen.
    """
    squares, axes, count = leading.squares, device.put(leading.directions), len(leading.squares) - 1
    if count == 0:
        return weighting
    scores = [product(device, rows, weighting.times(axes)) for rows in (cases, controls)]
    scores = [to_host(part - part.mean(axis=0)) for part in scores]
    excess = (squares - squares[-1]) / len(controls)
    level = max(float(scores[0][:, -max(1, count // 4) :].var(axis=0).mean()), 1e-6 * excess[0], 1e-300)
    patterns = axes.copy()
    # A few controls give a strong factor's scores well, but not its pattern. Regressing every sample on them does.
    if strong := max(int((squares > _STRONG * max(squares[-1], 1e-6 * squares[0])).sum()), _distinct_factors(squares)):
        solver = device.serially(np.linalg.pinv, np.vstack(scores)[:, :strong].astype(np.float64)).T
        parts = zip((cases, controls), np.split(solver, [len(cases)]), strict=True)
        regressed = (product(device, rows.T, device.put(part.copy(), np.float32)) for rows, part in parts)
        patterns[:, :strong] = weighting.before * sum(regressed)
    shrinkage = device.put(1 - np.sqrt(level / (level + excess)), np.float32)
    return weighting._replace(axes=axes, removed=patterns * shrinkage)
