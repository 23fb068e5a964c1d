"""A view in which neither units nor long tails count, and the cases vary relative to how the controls do."""

import numpy as np

from gpuxspace.device.devices import Device
from gpuxspace.device.team import Array
from gpuxspace.linalg.weighted import WeightedRows, Weighting


def both_classes(device: Device, cases: Array, controls: Array, joint: int) -> WeightedRows:
    """The bounded cases, and then the controls, each about their own mean. The controls come standardised."""
    both = device.xp.concatenate([cases, controls])
    device.xp.tanh(both[len(cases) :], out=both[len(cases) :])
    for members in (both[: len(cases)], both[len(cases) :]):
        members -= members.mean(axis=0)
    return WeightedRows(device, both, Weighting.of(device, np.ones(both.shape[1])), joint)


def whitened_axes(axes: np.ndarray, scores: np.ndarray, squares: np.ndarray, n_cases: int, count: int) -> np.ndarray:
    """Within the joint `axes` of both classes, the cases' leading ones once the controls are whitened.

    The patterns then come from every sample, so even a few controls can say how far the healthy vary along each.
    `squares` has each row's whole sum of squares; the ridge is the mean variance along any axis.
    """
    cases, controls = np.split(scores.astype(np.float64), [n_cases])
    ridge = squares.mean(dtype=np.float64) / min(len(scores), len(axes))
    variances, rotation = np.linalg.eigh(controls.T @ controls / len(controls))
    whitening = rotation / np.sqrt(np.maximum(variances, 0) + (ridge or 1))
    whitened = cases @ whitening
    leading = np.linalg.eigh(whitened.T @ whitened)[1][:, ::-1][:, :count]
    return axes @ (whitening @ leading).astype(np.float32)
