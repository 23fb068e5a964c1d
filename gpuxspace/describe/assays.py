"""How much each assay carries each subtype."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd


def assay_table(
    measured: np.ndarray, blocks: Mapping[str, slice], has: Mapping[str, np.ndarray], labels: np.ndarray
) -> pd.DataFrame:
    """A row for each subtype and assay: the `cases` that have it, and its `share` of what sets the subtype apart.

    That is the squared distance from the other cases' centre, where the cases were clustered, less sampling noise.
    """
    rows = []
    for subtype in range(labels.max() + 1):
        own = labels == subtype
        apart = {name: _squared_distance(measured[has[name], block], own[has[name]]) for name, block in blocks.items()}
        total = sum(apart.values()) or np.nan
        rows += [(subtype, name, int((own & has[name]).sum()), apart.get(name, 0) / total) for name in has]
    return pd.DataFrame(rows, columns=["subtype", "assay", "cases", "share"])


def _squared_distance(points: np.ndarray, inside: np.ndarray) -> float:
    sides = [points[side].astype(np.float64) for side in (inside, ~inside)]
    if min(map(len, sides)) < 2:
        return 0.0
    noise = sum(side.var(axis=0, ddof=1).sum() / len(side) for side in sides)
    return max(0.0, float(((sides[0].mean(axis=0) - sides[1].mean(axis=0)) ** 2).sum() - noise))


def leading_assay(table: pd.DataFrame, names: Sequence[str]) -> str:
    """Of these, the one that carries the subtypes most."""
    return str(table.groupby("assay")["share"].sum()[list(names)].idxmax())
