"""Make a classifier's confidence mean what it says, by scaling its log-odds."""

import numpy as np

_SHARPNESSES = np.geomspace(0.02, 50, 69)
_PRIOR = 0.01  # It keeps the classifier's own scale where the cases say nothing.


def calibrated(confidence: np.ndarray, sharpness: float) -> np.ndarray:
    """Odds below even are left, since flattening would raise them."""
    if sharpness == 1:
        return confidence
    return np.where(confidence > 0.5, 0.5 + 0.5 * np.tanh(sharpness * _log_odds(confidence) / 2), confidence)


def fit_sharpness(confidence: np.ndarray, agreement: np.ndarray) -> float:
    """The scale under which calls of this confidence best predict how often each was right, by Brier's score."""
    errors = [((calibrated(confidence, each) - agreement) ** 2).sum() for each in _SHARPNESSES]
    return float(_SHARPNESSES[np.argmin(errors + _PRIOR * np.log(_SHARPNESSES) ** 2)])


def _log_odds(confidence: np.ndarray) -> np.ndarray:
    within = np.clip(confidence, 1e-15, 1 - 1e-15)
    return np.log(within / (1 - within))
