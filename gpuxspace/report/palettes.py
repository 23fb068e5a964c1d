"""Colours for a covariate: a few categories, or the ranges of a measurement."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.describe.ordering import natural_key
from gpuxspace.report.canvas import GREY, OTHER_COLOURS, PALE, short_names

_RAMP = ("#fde725", "#5ec962", "#21918c", "#3b528b", "#440154")  # viridis


class Palette(NamedTuple):
    codes: np.ndarray  # for each sample
    names: list[str]  # for each code, like `colours`
    colours: list[str]


def palette_of(column: pd.Series) -> Palette:
    known = column.notna().to_numpy()
    of_known = _of_measurement if pd.api.types.is_numeric_dtype(column) else _of_categories
    found = of_known(column[known]) if known.any() else Palette(np.zeros(0, int), [], [])
    if known.all():
        return found
    codes = np.full(len(column), len(found.names))
    codes[known] = found.codes
    return Palette(codes, [*found.names, "no value"], [*found.colours, PALE])


def _of_measurement(column: pd.Series) -> Palette:
    values = column.to_numpy(np.float64)
    cuts = np.unique(np.quantile(values, np.arange(1, len(_RAMP) + 1) / len(_RAMP), method="lower"))
    names = [f"to {cut:,.0f}" if abs(cut) >= 100 else f"to {cut:.3g}" for cut in cuts]
    names[0] = f"up {names[0]}"
    steps = np.linspace(0, len(_RAMP) - 1, len(cuts)).round().astype(int)
    return Palette(np.searchsorted(cuts, values), names, [_RAMP[step] for step in steps])


def _of_categories(column: pd.Series) -> Palette:
    counts = column.astype(str).value_counts()
    levels = sorted(counts.index[: len(OTHER_COLOURS)], key=natural_key)
    codes, rest = pd.Index(levels).get_indexer(column.astype(str)), len(counts) - len(levels)
    names, colours = short_names(levels, 24), list(OTHER_COLOURS[: len(levels)])
    if rest:
        return Palette(np.where(codes < 0, len(levels), codes), [*names, f"{rest:,} more"], [*colours, GREY])
    return Palette(codes, names, colours)
