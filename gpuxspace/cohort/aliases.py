"""Other names for features, such as a gene's symbol beside its Ensembl id."""

from typing import NamedTuple

import numpy as np

from gpuxspace.cohort.features import loosely


class NameTable(NamedTuple):
    """Pairs of names. A feature is shown by its symbol."""

    ids: np.ndarray
    symbols: np.ndarray

    @classmethod
    def of(cls, first: np.ndarray, second: np.ndarray) -> "NameTable":
        """The ids are the column with more digits."""
        is_pair = (first != "") & (second != "")
        columns = sorted((first[is_pair], second[is_pair]), key=_share_of_digits, reverse=True)
        return cls(*columns)

    def symbols_of(self, names: np.ndarray) -> np.ndarray:
        """Empty for a name that is no id."""
        return _looked_up(names, self.ids, self.symbols)

    def others_of(self, names: np.ndarray) -> np.ndarray:
        """From either column to the other."""
        return _looked_up(names, np.r_[self.ids, self.symbols], np.r_[self.symbols, self.ids])


def _share_of_digits(names: np.ndarray) -> float:
    text = "".join(names[:: 1 + len(names) // 500])
    return sum(map(str.isdigit, text)) / max(len(text), 1)


def _looked_up(names: np.ndarray, keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    first = dict(zip(map(loosely, keys[::-1]), values[::-1], strict=True))
    return np.array([first.get(loosely(name), "") for name in names], object)


def either(preferred: np.ndarray | None, otherwise: np.ndarray) -> np.ndarray:
    """For each feature, the first of the two names that is not empty."""
    return otherwise if preferred is None else np.where(preferred != "", preferred, otherwise)
