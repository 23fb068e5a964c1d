"""Covariates as numbers or categories, and regressing them out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cohort.headings import names_codes
from gpuxspace.cohort.labels import key_of
from gpuxspace.cohort.numbers import MAX_CODES, as_numbers
from gpuxspace.device.devices import Device
from gpuxspace.device.team import Array
from gpuxspace.errors import InputError, listing

_SAME_AS_DIAGNOSIS = 0.8  # of the diagnosis's variance


def as_keys(column: pd.Series) -> np.ndarray:
    codes, distinct = pd.factorize(column.to_numpy(object))
    return np.array([*map(key_of, distinct), ""], object)[codes]


def as_measurement(column: pd.Series) -> np.ndarray | None:
    """None for categories: words, a few codes, or numbers under a name like `site`."""
    numbers = as_numbers(column)
    if numbers is None:
        return None
    distinct = np.unique(numbers[np.isfinite(numbers)])
    coded = (distinct % 1 == 0).all() and (len(distinct) <= MAX_CODES or names_codes(str(column.name)))
    return None if coded else np.where(np.isfinite(numbers), numbers, np.nan)


class Term(NamedTuple):
    """A covariate's columns of the design matrix, centred on the controls. A missing value gets no adjustment."""

    name: str
    levels: list[str]  # empty for a measurement
    centre: list[float]

    def design(self, column: pd.Series) -> np.ndarray:
        if not self.levels:
            if (numbers := as_numbers(column)) is None:
                raise InputError(f"column {self.name!r} must hold numbers")
            return np.where(np.isfinite(numbers), numbers - self.centre[0], 0)[:, None]
        keys = as_keys(column)
        if unseen := sorted(set(keys).difference(self.levels, [""])):
            source = "the controls or, without any, the cases"
            raise InputError(f"cannot adjust for {self.name!r}: none of {source} has the value {listing(unseen)}")
        indicators = keys[:, None] == np.array(self.levels, object)
        return np.where((keys == "")[:, None], 0, indicators - np.array(self.centre))


def term_for(column: pd.Series, is_case: np.ndarray) -> Term:
    """Without controls, the cases stand in for them."""
    name, numbers, keys = str(column.name), as_measurement(column), as_keys(column)
    kind, in_reference = ("case", is_case) if is_case.all() else ("control", ~is_case)
    known = keys != ""
    if not known[in_reference].any():
        consequence = "" if is_case.all() else ", so it only restates the diagnosis"
        raise InputError(f"cannot adjust for {name!r}: no {kind} has a value{consequence}")
    categories = pd.factorize(keys[known])[0] if numbers is None else quantile_codes(numbers[known], is_case[known])
    if (share := explained_share(is_case[known].astype(int), categories)) > _SAME_AS_DIAGNOSIS:
        raise InputError(
            f"cannot adjust for {name!r}: it is the diagnosis under another name "
            f"(it explains {share:.0%} of who is a case)"
        )
    if numbers is not None:
        return Term(name, [], [float(np.nanmean(numbers[in_reference]))])
    levels, counts = np.unique(keys[known & in_reference], return_counts=True)
    if 2 * len(levels) > counts.sum():
        raise InputError(f"cannot adjust for {name!r}: it has {len(levels):,} values among {counts.sum():,} {kind}s")
    return Term(name, levels.tolist(), (counts / counts.sum()).tolist())


def design_matrix(terms: Sequence[Term], columns: Sequence[pd.Series]) -> np.ndarray:
    return np.hstack([term.design(column) for term, column in zip(terms, columns, strict=True)]).astype(np.float32)


class Adjustment(NamedTuple):
    """`design @ effects` is subtracted from the values."""

    design: Array | None = None  # (samples, terms)
    effects: Array | None = None  # (terms, features); None until they are fitted

    def subset(self, positions: np.ndarray | slice) -> "Adjustment":
        return self if self.design is None else Adjustment(self.design[positions], self.effects)

    def on(self, device: Device) -> "Adjustment":
        return Adjustment(*(None if part is None else device.put(part) for part in self))

    def applied_to(self, values: Array) -> Array:
        return values if self.design is None or self.effects is None else values - self.design @ self.effects


def quantile_codes(numbers: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Deciles, and further cuts where the classes would change if the numbers put them in order."""
    by_class = pd.Series(numbers).groupby(classes).agg(["median", "size"]).sort_values("median")
    shares = by_class["size"].cumsum().to_numpy() / len(classes)
    cuts = np.quantile(numbers, np.r_[np.arange(1, 10) / 10, shares[:-1]], method="inverted_cdf")
    return np.unique(np.searchsorted(np.unique(cuts), numbers), return_inverse=True)[1]


def contingency(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The count of each pair of codes, where the codes run from 0 without a gap."""
    height, width = rows.max() + 1, columns.max() + 1
    return np.bincount(rows * width + columns, minlength=height * width).reshape(height, width)


def explained_share(classes: np.ndarray, categories: np.ndarray) -> float:
    """How much of the variance in class membership the categories explain, less what so many would by chance."""
    table = contingency(categories, classes).astype(np.float64)
    n, used = table.sum(), len(table)
    within = n - ((table**2).sum(axis=1) / table.sum(axis=1)).sum()
    total = n - (table.sum(axis=0) ** 2).sum() / n
    return 0.0 if total == 0 or used >= n else float(max(0, 1 - within / (n - used) / (total / (n - 1))))
