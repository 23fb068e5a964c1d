"""A covariance as a few factors plus each feature's own noise (probabilistic PCA), on the host."""

from typing import NamedTuple

import numpy as np

_LEAST_NOISE, _LEAST_VARIANCE = 0.1, 1e-3  # A feature that the factors fit too well must not decide alone.
_IMPUTING_STEPS = 4


class Factors(NamedTuple):
    loadings: np.ndarray  # (features, factors) float32
    noise: np.ndarray  # (features,) variances

    @classmethod
    def of(cls, centred: np.ndarray, count: int) -> "Factors":
        """From float32 rows without gaps."""
        n, width = centred.shape
        gram = centred.T @ centred if width <= n else centred @ centred.T
        squares, axes = np.linalg.eigh(gram)
        squares, axes = np.maximum(squares[::-1][: count + 1], 0), axes[:, ::-1][:, :count]
        if width > n:
            axes = centred.T @ axes / np.sqrt(np.maximum(squares[:count], 1e-30))
        loadings = axes * np.sqrt((squares[:count] - squares[-1]) / n)
        return cls.beside(loadings, np.einsum("np,np->p", centred, centred) / n)

    @classmethod
    def beside(cls, loadings: np.ndarray, variances: np.ndarray) -> "Factors":
        """The noise is what the loadings leave of the variances."""
        noise = np.maximum(variances - (loadings**2).sum(axis=1), _LEAST_NOISE * variances + _LEAST_VARIANCE)
        return cls(loadings.astype(np.float32), noise.astype(np.float32))

    @property
    def variances(self) -> np.ndarray:
        return self.noise + (self.loadings**2).sum(axis=1)

    def of_features(self, features: np.ndarray) -> "Factors":
        return Factors(self.loadings[features], self.noise[features])

    def scoring(self) -> np.ndarray:
        """(features, factors): a centred row times this is its expected factors."""
        scaled = self.loadings / self.noise[:, None]
        inner = np.eye(scaled.shape[1]) + self.loadings.T @ scaled
        return scaled @ np.linalg.inv(inner).astype(np.float32)

    def solve(self, rows: np.ndarray) -> np.ndarray:
        """The rows times the inverse covariance, by Woodbury's identity."""
        return (rows - rows @ self.scoring() @ self.loadings.T) / self.noise

    def strangeness(self, centred: np.ndarray) -> np.ndarray:
        """The log of a row's Mahalanobis square, over what its values would give in features that they do not fit.

        It is near 0 for noise and for shuffled features, and below 0 for rows like those that were fitted.
        """
        is_missing, scoring, deviation = np.isnan(centred), self.scoring(), np.sqrt(self.variances)
        # Bounded, or a few wild values, such as counts in genes that are nearly always off, would drown the rest.
        known = filled = np.where(is_missing, np.float32(0), deviation * np.tanh(centred / deviation))
        for _ in range(_IMPUTING_STEPS if is_missing.any() else 0):
            filled = np.where(is_missing, filled @ scoring @ self.loadings.T, known)
        misfit = np.einsum("np,np->n", known, (filled - filled @ scoring @ self.loadings.T) / self.noise)
        if_unrelated = known**2 @ ((1 - (scoring * self.loadings).sum(axis=1)) / self.noise)
        return np.log(np.maximum(misfit, 1e-9) / np.maximum(if_unrelated, 1e-9))
