"""How well the subtypes survive refitting on resamples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.subtypes.refits import Resample


class Stability(NamedTuple):
    jaccard: np.ndarray  # (refits, subtypes): overlap with the most similar cluster of the refit
    votes: np.ndarray  # (cases, subtypes): the share of a case's refits that put it with each subtype
    markers: list[list[np.ndarray]]  # for each subtype, the markers of its cluster in each refit

    def table(self) -> pd.DataFrame:
        long = pd.DataFrame(self.jaccard).melt(var_name="subtype", value_name="jaccard")
        return long.dropna().astype({"subtype": int})


def compare_refits(labels: np.ndarray, k: int, refits: Sequence[Resample]) -> Stability:
    jaccard, votes = np.full((len(refits), k), np.nan), np.zeros((len(labels), k))
    markers: list[list[np.ndarray]] = [[] for _ in range(k)]
    for turn, refit in enumerate(refits):
        table = np.bincount(labels[refit.cases] * k + refit.labels, minlength=k * k).reshape(k, k)
        overlap = table / np.maximum(table.sum(axis=1, keepdims=True) + table.sum(axis=0) - table, 1)
        for subtype in np.flatnonzero(table.sum(axis=1)):
            jaccard[turn, subtype] = overlap[subtype].max()
            markers[subtype].append(refit.markers[overlap[subtype].argmax()])
        votes[refit.cases, overlap.argmax(axis=0)[refit.labels]] += 1
    return Stability(jaccard, votes / np.maximum(votes.sum(axis=1, keepdims=True), 1), markers)
