"""Several assays of the same samples, side by side in one matrix. Where a sample lacks one, its values are missing."""

from typing import NamedTuple

import numpy as np

UNNAMED = ""  # the one assay of a single matrix


class Assays(NamedTuple):
    names: tuple[str, ...]
    of_feature: np.ndarray  # each feature's assay, ascending
    measured: np.ndarray  # (samples, assays) bool

    @property
    def spans(self) -> dict[str, slice]:
        """Each assay's columns."""
        bounds = np.searchsorted(self.of_feature, np.arange(len(self.names) + 1)).tolist()
        return dict(zip(self.names, map(slice, bounds[:-1], bounds[1:]), strict=True))

    def of_samples(self, rows: np.ndarray) -> "Assays":
        return self._replace(measured=self.measured[rows])

    def of_features(self, columns: np.ndarray | None) -> "Assays":
        return self if columns is None else self._replace(of_feature=self.of_feature[columns])

    def patterns(self) -> list[tuple[list[str], np.ndarray]]:
        """Each set of assays that some samples have, with those samples."""
        kinds, kind_of = np.unique(self.measured, axis=0, return_inverse=True)
        names = np.array(self.names, object)
        return [(names[kind].tolist(), np.flatnonzero(kind_of.ravel() == at)) for at, kind in enumerate(kinds)]

    def apart_from_the_first(self) -> list[str]:
        """The assays that no chain of shared samples links to the first."""
        linked = np.arange(len(self.names)) == 0
        for _ in self.names:
            linked |= self.measured[self.measured[:, linked].any(axis=1)].any(axis=0)
        return [name for name, is_linked in zip(self.names, linked, strict=True) if not is_linked]


def qualified(assay: str, features: np.ndarray) -> np.ndarray:
    """Names that tell a gene's RNA from its protein."""
    return features if assay == UNNAMED else f"{assay}:" + features


def of_assay(name: str) -> str:
    """The start of a message."""
    return "" if name == UNNAMED else f"assay {name!r}: "
