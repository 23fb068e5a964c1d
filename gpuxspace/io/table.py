"""A file's numbers and labels, before it is known which axis holds the samples, or which labels are names."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cohort.model import as_names
from gpuxspace.cohort.sparse import SparseMatrix
from gpuxspace.device.team import Array
from gpuxspace.errors import InputError

Axis = Literal["rows", "columns"]

# Columns that describe a gene or a measurement, although some are numeric. They count only where genes are rows.
GENE_ANNOTATION = re.compile(
    r"entrez([_ .]?gene)?([_ .]?id)?|hugo[_ .]symbol|(gene|transcript)[_ .]?(id|name|symbol|type|biotype|length)s?"
    r"|symbol|description|(effective[_ .]?)?length|chr|chrom|chromosome|start|end|stop|strand|cytoband|locus[_ .]?id"
    r"|(.*[_ .])?detection[_ .]?p([_ .-]?val(ue)?)?([_ .].*)?",
    re.IGNORECASE,
)
# Totals that counting programs and spreadsheets put among the genes or samples.
SUMMARY = re.compile(
    r"__\w+|N_(unmapped|multimapping|noFeature|ambiguous)|no_feature|ambiguous|too_low_aQual|not_aligned"
    r"|alignment_not_unique"
)
TOTAL = re.compile(r"(grand )?totals?:?|sum", re.IGNORECASE)
# What Olink puts below the samples.
FOOTER = re.compile(r"((Max|Plate) )?LOD|[LU]LOQ|Missing Data freq\.?|Normali[sz]ation|Assay warning", re.IGNORECASE)


class Fault(NamedTuple):
    """A cell that is no number, in a column of numbers."""

    error: Callable[[], InputError]  # Finding its place takes time.
    has_digits: bool  # whether any cell beside it does, itself included


@dataclass(frozen=True)
class Table:
    source: str
    numbers: Array  # (rows, columns) float32
    row_labels: pd.DataFrame  # whatever stands beside the numbers, in its order; an array has no columns here
    column_labels: pd.DataFrame  # the header, and then whatever stands below it
    samples_in: Axis | None = None  # where the format settles it
    annotated: bool = False  # the format says that the first labels are names, and the rest annotations
    leading: int = 1  # how many of the row labels stand before any column of numbers
    # Row labels that may be numbers instead: the place that each would take among the columns, and its values.
    undecided: dict[str, tuple[int, np.ndarray]] = field(default_factory=dict)
    faults: dict[int, Fault] = field(default_factory=dict)  # of the columns that hold a word
    notes: list[str] = field(default_factory=list)

    @property
    def is_bare(self) -> bool:
        """Whether it is an array, with no label at all."""
        return not (self.row_labels.shape[1] or self.column_labels.shape[1])

    @property
    def corner(self) -> str:
        return str(self.row_labels.columns[0]) if self.row_labels.shape[1] else ""

    @property
    def row_names(self) -> np.ndarray:
        """The first label, which need not be the one that names the rows."""
        return _first(self.row_labels, self.numbers.shape[0])

    @property
    def column_names(self) -> np.ndarray:
        return _first(self.column_labels, self.numbers.shape[1])

    def without(self, rows: np.ndarray, columns: np.ndarray) -> "Table":
        """Each is a mask."""
        if not (rows.any() or columns.any()):
            return self
        moved = np.r_[0, np.cumsum(~columns)]
        return replace(
            self,
            numbers=_without(self.numbers, rows, columns),
            row_labels=self.row_labels[~rows].reset_index(drop=True),
            column_labels=self.column_labels[~columns].reset_index(drop=True),
            undecided={name: (int(moved[at]), values[~rows]) for name, (at, values) in self.undecided.items()},
            faults={int(moved[column]): fault for column, fault in self.faults.items() if not columns[column]},
        )

    def with_labels(self, columns: list[int]) -> "Table":
        """These columns of whole numbers, as undecided labels."""
        if not columns:
            return self
        taken = np.isin(np.arange(self.numbers.shape[1]), columns)
        rest, headings = self.without(np.zeros(len(self.numbers), bool), taken), self.column_names[columns]
        values = {
            heading: self.numbers[:, at].astype(np.float64) for heading, at in zip(headings, columns, strict=True)
        }
        places = {
            heading: (int((~taken[:at]).sum()), values[heading]) for heading, at in zip(headings, columns, strict=True)
        }
        return replace(rest, row_labels=rest.row_labels.assign(**values), undecided=rest.undecided | places)

    def with_numbers(self, headings: list[str]) -> "Table":
        """These undecided labels, as columns of numbers in their own places."""
        if not headings:
            return self
        places, values = zip(*(self.undecided[heading] for heading in headings), strict=True)
        header = self.column_labels.reindex(np.insert(np.arange(self.numbers.shape[1]), places, -1))
        header = header.reset_index(drop=True).astype(object)
        header.iloc[np.add(places, np.arange(len(places))), 0] = headings
        moved = np.arange(self.numbers.shape[1] + 1)
        moved += np.searchsorted(places, moved, "right")
        return replace(
            self,
            numbers=np.insert(self.numbers, places, np.column_stack(values), axis=1),
            row_labels=self.row_labels.drop(columns=headings),
            column_labels=header,
            leading=self.leading - int(self.row_labels.columns[: self.leading].isin(headings).sum()),
            undecided={
                name: (int(moved[at]), own) for name, (at, own) in self.undecided.items() if name not in headings
            },
            faults={int(moved[column]): fault for column, fault in self.faults.items()},
        )


def labels(names: Iterable[object], heading: str = "") -> pd.DataFrame:
    return pd.DataFrame({heading: pd.Series(as_names(names), dtype=object)})


def no_labels(count: int) -> pd.DataFrame:
    return pd.DataFrame(np.empty((count, 0)))


def positions(count: int) -> np.ndarray:
    return np.array(list(map(str, range(count))), object)


def matching(pattern: re.Pattern[str], names: Iterable[str]) -> np.ndarray:
    return np.array([bool(pattern.fullmatch(name)) for name in names], bool)


def _first(frame: pd.DataFrame, count: int) -> np.ndarray:
    return as_names(frame.iloc[:, 0]) if frame.shape[1] else positions(count)


def _without(values: Array, rows: np.ndarray, columns: np.ndarray) -> Array:
    """A view, with no copy, where only the first or last rows and columns go."""
    for axis, dropped in enumerate((rows, columns)):
        if dropped.any():
            values = values[:] if hasattr(values, "chunks") else values
            kept = np.flatnonzero(~dropped)
            chosen = slice(kept[0], kept[-1] + 1) if len(kept) and kept[-1] - kept[0] == len(kept) - 1 else kept
            key = (chosen, slice(None)) if axis == 0 else (slice(None), chosen)
            values = values.part(key) if isinstance(values, SparseMatrix) else values[key]
    return values
