"""A file's numbers and names, before it is known which axis holds the samples."""

import re
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from gpuxspace.device.team import Array

Axis = Literal["rows", "columns"]

# Columns that describe a gene, although some are numeric. They count as such only where genes are rows.
GENE_ANNOTATION = re.compile(
    r"entrez([_ .]?gene)?([_ .]?id)?|hugo[_ .]symbol|(gene|transcript)[_ .]?(id|name|symbol|type|biotype|length)s?"
    r"|symbol|description|(effective[_ .]?)?length|chr|chrom|chromosome|start|end|stop|strand|cytoband|locus[_ .]?id",
    re.IGNORECASE,
)
# Totals that counting programs and spreadsheets put among the genes or samples.
SUMMARY = re.compile(
    r"__\w+|N_(unmapped|multimapping|noFeature|ambiguous)|no_feature|ambiguous|too_low_aQual|not_aligned"
    r"|alignment_not_unique"
)
TOTAL = re.compile(r"(grand )?totals?:?|sum", re.IGNORECASE)


@dataclass
class Table:
    source: str
    numbers: Array  # (rows, columns) float32
    row_names: np.ndarray
    column_names: np.ndarray
    corner: str = ""  # the heading of the row names
    about_rows: pd.DataFrame = field(default_factory=pd.DataFrame)  # text beside the numbers, by position
    about_columns: pd.DataFrame = field(default_factory=pd.DataFrame)
    samples_in: Axis | None = None  # where the format settles it
    notes: list[str] = field(default_factory=list)
