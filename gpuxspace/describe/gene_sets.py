"""Explanations summed by pathway."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from gpuxspace.cohort.features import base_name
from gpuxspace.errors import InputError, listing
from gpuxspace.io.opening import open_text
from gpuxspace.io.paths import existing


def read_gene_sets(source: str | Path, feature_names: np.ndarray) -> dict[str, np.ndarray]:
    """From a GMT file, the features in each set that has any. Case does not matter, and `TP53|7157` is either part."""
    positions, path = defaultdict(list), existing(source)
    for position, name in enumerate(feature_names):
        for part in re.sub(r"#\d+$", "", name).split("|"):
            positions[base_name(part).casefold()].append(position)
    with open_text(path) as stream:
        lines = [[cell.strip() for cell in line.split("\t")] for line in stream if line.strip()]
    if not any(len(cells) > 2 for cells in lines):
        raise InputError(f"{path} is not a GMT file: each line is a name, a description and genes, separated by tabs")
    members = defaultdict[str, set[int]](set)
    for name, *cells in lines:
        members[name].update(at for gene in cells[1:] if gene for at in positions.get(base_name(gene).casefold(), ()))
    if not any(members.values()):
        genes = listing(next(cells for cells in lines if len(cells) > 2)[2:], 3)
        raise InputError(
            f"no gene in {path}, such as {genes}, is among the features, such as {listing(feature_names, 3)}"
        )
    return {name: np.array(sorted(found)) for name, found in members.items() if found}


def pathway_table(gene_sets: dict[str, np.ndarray], mean_shap: np.ndarray) -> pd.DataFrame:
    """For each subtype, the sets from the largest mean explanation to the smallest."""
    rows = [
        (subtype, name, len(members), total)
        for name, members in gene_sets.items()
        for subtype, total in enumerate(mean_shap[:, members].sum(axis=1))
    ]
    table = pd.DataFrame(rows, columns=["subtype", "gene_set", "features", "shap_sum"])
    return table.sort_values(["subtype", "shap_sum"], ascending=[True, False], kind="stable", ignore_index=True)
