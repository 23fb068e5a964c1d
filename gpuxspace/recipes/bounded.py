"""A view in which neither units nor long tails count, and the cases vary relative to how the controls do."""

import numpy as np

from gpuxspace.device.devices import Device, to_host
from gpuxspace.device.team import Array
from gpuxspace.linalg.products import product
from gpuxspace.linalg.weighted import Weighting, principal_axes


def whitened_axes(device: Device, cases: Array, controls: Array, joint: int, count: int) -> np.ndarray:
    """Within the `joint` leading components of both classes, the cases' leading axes once the controls are whitened.

    The patterns then come from every sample, so even a few controls can say how far the healthy vary along each.
    """
    xp = device.xp
    both = xp.concatenate([cases, controls])
    for members in (both[: len(cases)], both[len(cases) :]):
        members -= members.mean(axis=0)
    equal = Weighting.of(device, np.ones(both.shape[1]))
    axes = principal_axes(device, both, equal, joint).directions
    scores = to_host(product(device, both, axes)).astype(np.float64)
    mean_variance = float(xp.einsum("ij,ij->i", both, both).sum(dtype=np.float64)) / len(both) / min(both.shape)
    return device.serially(_contrasted, to_host(axes), scores[: len(cases)], scores[len(cases) :], mean_variance, count)


def _contrasted(axes: np.ndarray, cases: np.ndarray, controls: np.ndarray, ridge: float, count: int) -> np.ndarray:
    variances, rotation = np.linalg.eigh(controls.T @ controls / len(controls))
    whitening = rotation / np.sqrt(np.maximum(variances, 0) + (ridge or 1))
    whitened = cases @ whitening
    leading = np.linalg.eigh(whitened.T @ whitened)[1][:, ::-1][:, :count]
    return axes @ (whitening @ leading).astype(np.float32)
