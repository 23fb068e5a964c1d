"""The Cohort type."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from gpuxspace.cohort.assays import Assays
from gpuxspace.device.devices import to_host
from gpuxspace.device.team import Array
from gpuxspace.errors import InputError, listing

MISSING_WORDS = (
    *("", "NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "-nan", "<NA>", "NULL", "null", "Null", "#N/A", "#NA"),
    *(".", "?", "--", "'--", "missing", "Missing", "[Not Available]", "[Not Evaluated]", "[Not Applicable]"),
    *("[Unknown]", "[Discrepancy]"),
)

IdKind = Literal["names", "row numbers", "positions"]  # The last are made up, for an input without any.


@dataclass(frozen=True)
class Cohort:
    """A matrix of samples × features, as it was stored, and what is known about each sample.

    Attributes:
        values: Samples × features. A store or a sparse matrix gives a dense array when it is indexed.
        sample_ids: A name for each row.
        feature_names: A name for each column.
        samples: The sample sheet, with a row for each sample in the same order.
        notes: How the files were understood.
        assays: For several assays side by side, their `names`, the assay `of_feature`, and which samples each
            `measured`. None for one matrix.

    Example:
        >>> cohort = gx.simulate(100, 50)
        >>> cohort.values.shape, cohort.column("status").nunique()
        ((100, 50), 2)
    """

    values: Array = field(repr=False)
    sample_ids: np.ndarray = field(repr=False)
    feature_names: np.ndarray = field(repr=False)
    samples: pd.DataFrame = field(repr=False)
    notes: tuple[str, ...] = ()
    memo: dict[str, Any] | None = field(default=None, repr=False)  # set by a batch, whose jobs share their binning
    files: tuple[Path, ...] = field(default=(), repr=False)  # what it was read from
    ids_are: IdKind = field(default="names", repr=False)
    index: np.ndarray | None = field(default=None, repr=False)  # a frame's, where the ids are a column
    text_columns: tuple[str, ...] = field(default=(), repr=False)  # of the matrix; they are not features
    sheet_rows: np.ndarray | None = field(default=None, repr=False)  # each sample's, or -1
    assays: Assays | None = field(default=None, repr=False)
    symbols: np.ndarray | None = field(default=None, repr=False)  # another name to show for each feature, or ""

    def __repr__(self) -> str:
        within = "" if self.assays is None else f", in {', '.join(self.assays.names)}"
        return f"Cohort({len(self.sample_ids):,} samples × {len(self.feature_names):,} features{within})"

    def assay(self, name: str) -> "Cohort":
        """One of several assays, with the samples that have it."""
        if self.assays is None or name not in self.assays.names:
            known = "it is one matrix" if self.assays is None else f"it has {listing(self.assays.names)}"
            raise InputError(f"the cohort has no assay {name!r}; {known}")
        rows, span = self.assays.measured[:, self.assays.names.index(name)], self.assays.spans[name]
        own = replace(self, notes=(), memo=None, sheet_rows=None, assays=None, feature_names=self.feature_names[span])
        own = replace(own, symbols=None if self.symbols is None else self.symbols[span])
        return replace(
            own, values=self.values[rows, span], sample_ids=self.sample_ids[rows], samples=self.samples[rows]
        )

    @property
    def held_bytes(self) -> int:
        """A store holds nothing until it is read."""
        return 0 if hasattr(self.values, "chunks") else self.values.nbytes

    def column(self, name: str) -> pd.Series:
        """A column of the sheet or, failing that, of the matrix. Case and stray spaces in its name do not matter."""
        if (position := find_name(name, self.samples.columns)) is not None:
            return self.samples.iloc[:, position]
        if (position := find_name(name, self.feature_names)) is not None:
            return pd.Series(to_host(self.values[:, position]), self.samples.index, name=name)
        known = f"the columns are {listing(self.samples, 40)}" if self.samples.shape[1] else "give a sample sheet"
        raise InputError(f"there is no column {name!r}; {known}")


def find_name(name: str, names: Iterable[object]) -> int | None:
    spelled = [str(candidate) for candidate in names]
    if name in spelled:
        return spelled.index(name)
    loose = [position for position, candidate in enumerate(spelled) if fold(candidate) == fold(name)]
    return loose[0] if len(loose) == 1 else None


def fold(text: object) -> str:
    return " ".join(str(text).split()).casefold()


def as_names(names: Iterable[object]) -> np.ndarray:
    every: Any = names.tolist() if isinstance(names, pd.Series | pd.Index) else names  # They are slow to iterate.
    return np.array([name.strip() if type(name) is str else _as_name(name) for name in every], object)


def _as_name(name: Any) -> str:
    return "" if pd.isna(name) else str(name).strip()


def kept_apart(names: Sequence[str] | np.ndarray) -> np.ndarray:
    """Make names unique: the second `TP53` becomes `TP53#2`."""
    taken, seen, unique = set(names), Counter[str](), []
    if len(taken) == len(names):
        return np.array(names, object)
    for name in names:
        seen[name] += 1
        while seen[name] > 1 and f"{name}#{seen[name]}" in taken:
            seen[name] += 1
        unique.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return np.array(unique, object)


def require_unique(sample_ids: Iterable[str], source: object) -> None:
    if repeated := [name for name, count in Counter(sample_ids).items() if count > 1]:
        raise InputError(f"{source}: these sample ids are repeated: {listing(repeated)}")
