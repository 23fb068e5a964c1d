"""Why a case is in its subtype and not in another.

The diagnostic model only tells cases from controls, and needs few of the markers for that. So each subtype gets a
forest of its own, which tells it from the other cases by its markers, and TreeSHAP explains that forest.
"""

import numpy as np

from gpuxspace.device.devices import Device
from gpuxspace.trees.binning import bin_features
from gpuxspace.trees.forest import Growth, grow_forest
from gpuxspace.trees.treeshap import tree_shap

_TREES, _MIN_LEAF = 200, 3


def subtype_explanations(host: Device, markers: np.ndarray, is_inside: np.ndarray, seed: int) -> np.ndarray:
    """(cases, markers): what each adds to a case's probability of being in the subtype."""
    out = np.zeros(markers.shape, np.float32)
    if markers.shape[1] and 0 < is_inside.sum() < len(is_inside):
        markers = np.ascontiguousarray(markers)
        forest = grow_forest(host, bin_features(host, markers), is_inside, Growth(_TREES, seed, _MIN_LEAF))
        explained = tree_shap(host, forest.ensemble, markers, np.arange(len(markers)))
        out[:, explained.columns] = explained.values
    return out
