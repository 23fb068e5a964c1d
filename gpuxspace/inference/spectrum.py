"""The silhouette that a cloud's shape alone gives: a long one is cut more cleanly than a round one."""

from dataclasses import replace

import numpy as np

from gpuxspace.cluster.indices import silhouettes_and_splits
from gpuxspace.cluster.kmeans import k_means
from gpuxspace.device.devices import Device
from gpuxspace.linalg.space import Space
from gpuxspace.options import Settings

_POINTS, _STARTS = 400, 3


def gaussian_silhouettes(host: Device, points: np.ndarray, settings: Settings) -> np.ndarray:
    """For each k, of k-means in a normal cloud with the points' variances. Every call stretches the same cloud."""
    variances = host.serially(lambda: np.linalg.eigvalsh(np.atleast_2d(np.cov(points.T))))[::-1]
    n = max(_POINTS, 3 * settings.ks[-1])
    cloud = np.random.default_rng(0).standard_normal((len(variances), n)).T * np.sqrt(np.maximum(variances, 0))
    tuning = replace(settings.parameters.clustering, k_means_starts=_STARTS)
    labelings = [k_means(host, cloud, k, 0, tuning)[0] for k in settings.ks]
    measured = silhouettes_and_splits(Space(host, np.ascontiguousarray(cloud, np.float32)), labelings)
    return np.array([silhouette for silhouette, _ in measured])
