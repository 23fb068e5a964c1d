"""How much of the subtypes a covariate explains, and whether any one subtype is just a value of it."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cohort.adjustment import as_keys, as_measurement, contingency, explained_share, quantile_codes
from gpuxspace.cohort.numbers import UNKNOWN_WORDS
from gpuxspace.describe.ordering import natural_key
from gpuxspace.errors import listing
from gpuxspace.parameters import ConfoundingParameters

_LEVELS_SHOWN = 30
_QUARTILES = {"lower quartile": 0.25, "median": 0.5, "upper quartile": 0.75}


class Covariate(NamedTuple):
    """A column of the cases, read once for every k."""

    name: str
    known: np.ndarray  # for each case
    values: np.ndarray  # where known: measurements, or codes of the levels
    levels: np.ndarray | None  # as first spelt, in their natural order; None for a measurement
    adjusted: bool = False

    @classmethod
    def of(cls, column: pd.Series, *, adjusted: bool = False) -> "Covariate":
        if (numbers := as_measurement(column)) is not None:
            return cls.measured(str(column.name), numbers)._replace(adjusted=adjusted)
        return cls._of_keys(column, as_keys(column))._replace(adjusted=adjusted)

    @classmethod
    def of_categories(cls, column: pd.Series) -> "Covariate":
        """Whatever the values look like. A word such as `Unknown` is no category."""
        keys = as_keys(column)
        return cls._of_keys(column, np.where(np.isin(keys, [*UNKNOWN_WORDS]) & (keys != "-"), "", keys))

    @classmethod
    def _of_keys(cls, column: pd.Series, keys: np.ndarray) -> "Covariate":
        known = keys != ""
        codes, _ = pd.factorize(keys[known])
        levels = column[known].to_numpy(object)[np.unique(codes, return_index=True)[1]]
        levels = np.array([f"{each:.15g}" if isinstance(each, float) else str(each) for each in levels], object)
        order = np.array(sorted(range(len(levels)), key=lambda code: natural_key(levels[code])), np.int64)
        return cls(str(column.name), known, np.argsort(order)[codes], levels[order])

    @classmethod
    def measured(cls, name: str, numbers: np.ndarray) -> "Covariate":
        known = ~np.isnan(numbers)
        return cls(name, known, numbers[known], None)

    def spread_out(self) -> np.ndarray:
        """A number or a code for each case; NaN where unknown."""
        values = np.full(len(self.known), np.nan)
        values[self.known] = self.values
        return values

    def as_column(self) -> np.ndarray:
        """Numbers for a measurement, and text or None for categories."""
        if self.levels is None:
            return self.spread_out()
        return np.r_[self.levels, [None]][np.nan_to_num(self.spread_out(), nan=-1).astype(np.int64)]

    def of_cases(self, cases: np.ndarray) -> "Covariate":
        known = self.known[cases]
        return self._replace(known=known, values=self.spread_out()[cases][known].astype(self.values.dtype))


def covariates_in(table: pd.DataFrame) -> list[Covariate]:
    """The reverse of `as_column`."""
    return [
        Covariate.measured(str(name), column.to_numpy())
        if pd.api.types.is_numeric_dtype(column)
        else Covariate._of_keys(column, column.fillna("").to_numpy(object))
        for name, column in table.items()
    ]


class _Mark(NamedTuple):
    """The values that best pick out a subtype."""

    members: np.ndarray  # the cases that have them
    values: str  # in words
    choices: float  # the log of how many such sets were tried


def compare_covariate(covariate: Covariate, labels: np.ndarray, tuning: ConfoundingParameters) -> dict[str, Any]:
    """The effect size is Cramér's V for categories and η for a measurement, each corrected for chance."""
    subtypes, labels = np.unique(labels[covariate.known], return_inverse=True)
    effect, explained, by_subtype, marks = 0.0, 0.0, list[dict[str, float]](), []
    if len(labels) >= 3:
        compare = _compare_measurement if covariate.levels is None else _compare_categories
        effect, explained, by_subtype = compare(covariate, labels)
        found = (_marked(covariate, labels == code, tuning) for code in range(len(subtypes)))
        marks = [{"subtype": subtype, **mark} for subtype, mark in zip(subtypes.tolist(), found, strict=True) if mark]
    return {
        "name": covariate.name,
        "adjusted": covariate.adjusted,
        "missing": int((~covariate.known).sum()),
        "effect_size": effect,
        "explained": explained,
        "measure": "eta" if covariate.levels is None else "Cramér's V",
        "by_subtype": dict(zip(map(str, subtypes), by_subtype, strict=False)),
        "marks": marks,
    }


def _compare_categories(covariate: Covariate, labels: np.ndarray) -> tuple[float, float, list[dict[str, float]]]:
    assert covariate.levels is not None
    counts = contingency(covariate.values, labels)
    commonest = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:_LEVELS_SHOWN])
    by_subtype = [dict(zip(covariate.levels[commonest], own.tolist(), strict=True)) for own in counts[commonest].T]
    return _cramers_v(counts), explained_share(labels, covariate.values), by_subtype


def _compare_measurement(covariate: Covariate, labels: np.ndarray) -> tuple[float, float, list[dict[str, float]]]:
    numbers, sizes = covariate.values, np.bincount(labels)
    residuals = numbers - (np.bincount(labels, numbers) / sizes)[labels]
    within = (residuals**2).sum() / max(len(numbers) - len(sizes), 1)
    total = numbers.var(ddof=1)
    eta = math.sqrt(max(0, 1 - within / total)) if total else 0.0
    quartiles = (np.quantile(numbers[labels == code], list(_QUARTILES.values())) for code in range(len(sizes)))
    by_subtype = [dict(zip(_QUARTILES, own.tolist(), strict=True)) for own in quartiles]
    return eta, explained_share(labels, quantile_codes(numbers, labels)), by_subtype


def _cramers_v(counts: np.ndarray) -> float:
    """With Bergsma's correction for bias."""
    n = counts.sum()
    rows, columns = counts.shape
    phi_squared = (counts**2 / np.outer(counts.sum(axis=1), counts.sum(axis=0))).sum() - 1
    excess = max(0, phi_squared - (rows - 1) * (columns - 1) / (n - 1))
    largest = min(size - (size - 1) ** 2 / (n - 1) for size in (rows, columns)) - 1
    return min(1.0, math.sqrt(excess / largest)) if largest > 1e-9 else 0.0


def _marked(covariate: Covariate, inside: np.ndarray, tuning: ConfoundingParameters) -> dict[str, Any] | None:
    """Most of the subtype's cases have some values that few other cases have, beyond what a search finds by chance."""
    if inside.mean() > tuning.inside:  # It would only mirror the marks of the few other cases.
        return None
    mark = _best_range(covariate.values, inside) if covariate.levels is None else _best_levels(covariate, inside)
    cases, marked = int(inside.sum()), int(mark.members[inside].sum())
    elsewhere = float(mark.members[~inside].mean())
    if marked < tuning.inside * cases or marked / cases - elsewhere < tuning.excess:
        return None
    if _log_fisher(marked, cases, int(mark.members.sum()), len(inside)) + mark.choices > math.log(tuning.level):
        return None
    return {"values": mark.values, "inside": marked, "cases": cases, "elsewhere": elsewhere}


def _best_levels(covariate: Covariate, inside: np.ndarray) -> _Mark:
    """The levels that are commoner in the subtype than outside it."""
    assert covariate.levels is not None
    elsewhere, own = contingency(covariate.values, inside.astype(int)).T
    excess = own / own.sum() - elsewhere / elsewhere.sum()
    chosen = np.argsort(-excess, kind="stable")[: (excess > 0).sum()]
    values = ("the value " if len(chosen) == 1 else "one of the values ") + listing(covariate.levels[chosen], 3)
    return _Mark(np.isin(covariate.values, chosen), values, _log_choose(len(excess), len(chosen)))


def _best_range(numbers: np.ndarray, inside: np.ndarray) -> _Mark:
    """The values on one side of a cut."""
    cuts, codes = np.unique(numbers, return_inverse=True)
    elsewhere, own = contingency(codes, inside.astype(int)).cumsum(axis=0).T
    excess = own / own[-1] - elsewhere / elsewhere[-1]
    best = np.abs(excess).argmax()
    is_low = excess[best] > 0
    values = f"a value {'up to' if is_low else 'above'} {cuts[best]:.3g}"
    return _Mark((codes <= best) == is_low, values, math.log(2 * len(cuts)))


def _log_fisher(marked: int, cases: int, all_marked: int, n: int) -> float:
    """The log of the one-sided p-value of Fisher's exact test."""
    counts = range(marked, min(cases, all_marked) + 1)
    terms = [_log_choose(all_marked, each) + _log_choose(n - all_marked, cases - each) for each in counts]
    return float(np.logaddexp.reduce(terms)) - _log_choose(n, cases)


def _log_choose(n: int, chosen: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(chosen + 1) - math.lgamma(n - chosen + 1)
