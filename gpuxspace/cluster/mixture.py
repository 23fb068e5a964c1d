"""A Gaussian mixture in a few dozen coordinates, on the host. It sets the borders between clusters."""

from typing import NamedTuple

import numpy as np

from gpuxspace.cluster.gaps import by_gaps
from gpuxspace.device.devices import Device, slices
from gpuxspace.parameters import ClusteringParameters

VALUES_AT_ONCE = 1 << 20


class Mixture(NamedTuple):
    means: np.ndarray  # (k, d)
    whitening: np.ndarray  # (k, d, d)
    log_weights: np.ndarray  # (k,) with each cluster's normalising constant

    def responsibilities(self, points: np.ndarray) -> np.ndarray:
        """(k, n)"""
        log_density = np.empty((len(self.means), len(points)))
        for some in _few_at_a_time(len(self.means), points):
            whitened = (points - self.means[some, None]) @ self.whitening[some]
            log_density[some] = self.log_weights[some, None] - 0.5 * np.einsum("knd,knd->kn", whitened, whitened)
        return _normalised(log_density)

    def classify(self, device: Device, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's cluster, and that cluster's probability, from whichever coordinates the point has."""
        return by_gaps(
            lambda known, own: (self if known.all() else self.marginal(known))._classify(device, own), points
        )

    def marginal(self, known: np.ndarray) -> "Mixture":
        """The mixture in only the coordinates of this mask, with one covariance.

        Clusters that only the other coordinates part then coincide, and chance differences of shape cannot decide.
        """
        is_kept = np.isfinite(self.log_weights)
        whitening, log_sizes = self.whitening[is_kept], self.log_weights.copy()
        log_sizes[is_kept] -= np.linalg.slogdet(whitening).logabsdet
        shares = _normalised(log_sizes[is_kept])
        pooled = np.tensordot(shares, np.linalg.inv(whitening @ whitening.transpose(0, 2, 1)), 1)
        common = np.linalg.inv(np.linalg.cholesky(pooled[np.ix_(known, known)])).T
        return Mixture(self.means[:, known], np.broadcast_to(common, (len(log_sizes), *common.shape)), log_sizes)

    def _classify(self, device: Device, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        blocks = device.host.map(lambda rows: self.responsibilities(points[rows]), slices(len(points), 4096))
        shares = np.concatenate(blocks, axis=1)
        return shares.argmax(axis=0), shares.max(axis=0)

    def renumbered(self, new_label: np.ndarray) -> "Mixture":
        return Mixture(*(part[np.argsort(new_label)] for part in self))


def _few_at_a_time(k: int, points: np.ndarray) -> list[slice]:
    """Slices of the clusters. Each cluster needs a copy of the points."""
    return slices(k, max(1, VALUES_AT_ONCE // max(points.size, points.shape[1] ** 2, 1)))


def fit_mixture(points: np.ndarray, labels: np.ndarray, k: int, tuning: ClusteringParameters) -> Mixture:
    """A few steps of expectation-maximisation from given labels.

    Until the last step the clusters share one covariance, which moves the borders as well at a fraction of the cost.
    """
    shares = (labels == np.arange(k)[:, None]).astype(np.float64)
    centred = points - points.mean(axis=0)
    scatter = centred.T @ centred
    for _ in range(tuning.mixture_steps - 1):
        before, shares = shares, _under_one_covariance(centred, scatter, shares, tuning.ridge)
        if np.abs(shares - before).max() < tuning.mixture_tolerance:
            break
    return gaussians(points, shares, tuning.ridge)


def _under_one_covariance(
    centred: np.ndarray, scatter: np.ndarray, shares: np.ndarray, ridge_share: float
) -> np.ndarray:
    """The next (k, n) memberships."""
    sizes = shares.sum(axis=1) + 1e-9
    means = shares @ centred / sizes[:, None]
    pooled = (scatter - (means.T * sizes) @ means) / len(centred)
    slopes = np.linalg.solve(pooled + _ridge(pooled, ridge_share), means.T).T
    offsets = np.log(sizes) - 0.5 * (slopes * means).sum(axis=1)
    return _normalised(slopes @ centred.T + offsets[:, None])


def _ridge(pooled: np.ndarray, share: float) -> np.ndarray:
    return (share * np.trace(pooled) / len(pooled) + 1e-9) * np.eye(len(pooled))


def _normalised(log_density: np.ndarray) -> np.ndarray:
    density = np.exp(log_density - log_density.max(axis=0))
    return density / density.sum(axis=0)


def gaussians(points: np.ndarray, shares: np.ndarray, ridge_share: float) -> Mixture:
    """For (k, n) memberships. Covariances are drawn towards the pooled one, so that a small cluster has a sane one."""
    (n, dimensions), k = points.shape, len(shares)
    sizes = shares.sum(axis=1) + 1e-9
    means = shares @ points / sizes[:, None]
    log_weights = np.log(sizes)
    matrices = np.empty((k, dimensions, dimensions))  # first the scatters, and then in their place the whitenings
    for some in _few_at_a_time(k, points):
        offsets = points - means[some, None]
        matrices[some] = (offsets * shares[some, :, None]).transpose(0, 2, 1) @ offsets
    pooled = matrices.sum(axis=0) / n
    ridge = _ridge(pooled, ridge_share)
    for some in _few_at_a_time(k, points):
        covariances = (matrices[some] + dimensions * pooled) / (sizes[some] + dimensions)[:, None, None] + ridge
        factors = np.linalg.cholesky(covariances)
        log_weights[some] -= np.log(factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        matrices[some] = np.linalg.inv(factors).transpose(0, 2, 1)
    return Mixture(means, matrices, log_weights)
