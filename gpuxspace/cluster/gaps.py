"""Classify points that lack some of their coordinates."""

from collections.abc import Callable

import numpy as np

Calls = tuple[np.ndarray, np.ndarray]  # labels, and how sure each is


def by_gaps(classify: Callable[[np.ndarray, np.ndarray], Calls], points: np.ndarray) -> Calls:
    """`classify` takes a mask of the coordinates that some points have, and those points in them."""
    known = ~np.isnan(points)
    if known.all():
        return classify(np.ones(points.shape[1], bool), points)
    _, examples, kind_of = np.unique(np.packbits(known, axis=1), axis=0, return_index=True, return_inverse=True)
    labels, sureness = np.empty(len(points), np.int64), np.empty(len(points))
    for kind, mask in enumerate(known[examples]):
        rows = kind_of.ravel() == kind
        labels[rows], sureness[rows] = classify(mask, points[rows][:, mask])
    return labels, sureness
