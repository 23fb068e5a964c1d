"""A classifier that can be shared: nothing in it stands for one patient.

A case's coordinates and the model's axes would give its values back, so only means of several cases are kept.
"""

import logging
from collections.abc import Iterator

import numpy as np

from gpuxspace.cluster.mixture import Mixture
from gpuxspace.cluster.prototypes import Prototypes
from gpuxspace.errors import listing
from gpuxspace.recipes.fitted import Classifier

MIN_SUBTYPE = 3  # The mean and covariance of two cases give both back.
WITHHELD = -1  # the label where no subtype is that large

_POOL = 5  # the fewest cases in a mean
_MAX_POOLS = 4096  # `assign` measures each sample against all of them.

log = logging.getLogger("gpuxspace")


def pooled(classifier: Classifier, coordinates: np.ndarray, labels: np.ndarray) -> Classifier:
    """The same classifier, as nearly as it can be without single cases."""
    small = np.bincount(labels) < MIN_SUBTYPE
    if small.all() or len(small) == 1:
        return Prototypes(np.zeros((1, coordinates.shape[1]), np.float32), np.array([WITHHELD if small.all() else 0]))
    if isinstance(classifier, Mixture):
        return _without(classifier, small) if small.any() else classifier
    size = max(_POOL, len(labels) // _MAX_POOLS)
    subtypes = np.flatnonzero(~small)
    pools = [(mean, subtype) for subtype in subtypes for mean in _means(coordinates[labels == subtype], size)]
    return Prototypes(*map(np.array, zip(*pools, strict=True)))


def announce_withheld(sizes: np.ndarray) -> None:
    if len(small := np.flatnonzero(sizes < MIN_SUBTYPE)):
        log.warning("`assign` will not call subtype %s: the model would disclose its one or two cases", listing(small))


def _without(mixture: Mixture, clusters: np.ndarray) -> Mixture:
    means, whitening, log_weights = (part.copy() for part in mixture)
    means[clusters], whitening[clusters], log_weights[clusters] = 0, 0, -np.inf
    return Mixture(means, whitening, log_weights)


def _means(points: np.ndarray, least: int) -> Iterator[np.ndarray]:
    """Cut the points across their longest direction, again and again, while each side keeps so many."""
    waiting = [points]
    while waiting:
        own = waiting.pop()
        mean = own.mean(axis=0)
        if len(own) < 2 * least:
            yield mean
            continue
        offsets = (own - mean).astype(np.float64)
        farthest = offsets[np.einsum("nd,nd->n", offsets, offsets).argmax()]
        along = offsets @ ((offsets @ farthest) @ offsets)
        margin = max(least, len(own) // 16)  # so that outliers cannot make the cutting quadratic
        middle = min(max(int((along < 0).sum()), margin), len(own) - margin)
        order = along.argsort(kind="stable")
        waiting += [own[order[:middle]], own[order[middle:]]]
