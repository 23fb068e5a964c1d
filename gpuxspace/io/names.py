"""Read a table of features' other names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpuxspace.cohort.aliases import NameTable, either
from gpuxspace.cohort.model import Cohort, as_names
from gpuxspace.errors import InputError, listing
from gpuxspace.io.formats import sheet_readers
from gpuxspace.io.paths import source_file
from gpuxspace.io.sources import is_path


def read_name_table(source: Any) -> NameTable | None:
    """From a file, a frame, a Series or a dict. A file's first line counts too, as it may have no header."""
    if source is None:
        return None
    given = pd.Series(source, name="symbol").rename_axis("id") if isinstance(source, Mapping) else source
    if not (is_path(given) or hasattr(given, "shape")):
        raise InputError(f"feature_names must be a path, a data frame or a dict, not {type(source).__name__}")
    sheet = next(iter(sheet_readers(given).values()))()
    assert sheet is not None
    frame = sheet.frame.iloc[:, -2:] if not is_path(given) and np.shape(given)[1:] == (2,) else sheet.frame
    if frame.shape[1] != 2:
        where = source if is_path(source) else "the table of feature names"
        raise InputError(f"{where} must have two columns, such as Ensembl id and symbol, but has {frame.shape[1]}")
    return NameTable.of(*(as_names([*column, *[heading] * is_path(given)]) for heading, column in frame.items()))


def with_symbols(cohort: Cohort, table: NameTable | None, source: Any) -> Cohort:
    """The table's symbols come before the cohort's own."""
    if table is None:
        return cohort
    symbols = table.symbols_of(cohort.feature_names)
    symbols = symbols if cohort.symbols is None else either(symbols, cohort.symbols)
    files = (*cohort.files, source_file(source).absolute()) if is_path(source) else cohort.files
    return replace(cohort, symbols=symbols, files=files)


def require_named(cohort: Cohort, table: NameTable | None) -> None:
    if table is not None and not any(table.others_of(cohort.feature_names)):
        ours, theirs = listing(cohort.feature_names, 3), listing([*table.ids[:2], *table.symbols[:2]])
        raise InputError(f"none of the features ({ours}) is in the table of feature names ({theirs})")
