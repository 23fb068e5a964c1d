"""`read`: any supported file or object as a Cohort."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from gpuxspace.cohort import sheets, stores
from gpuxspace.cohort.arrays import as_table, feature_names_of
from gpuxspace.cohort.assembly import assemble
from gpuxspace.cohort.model import Cohort, as_names, kept_apart
from gpuxspace.cohort.table import Axis, Table
from gpuxspace.device.devices import select
from gpuxspace.errors import InputError, require_choice


def read(
    matrix: Any,
    samples: str | Path | pd.DataFrame | None = None,
    *,
    samples_in: str | None = None,
    label: str | None = None,
    threads: int | None = None,
) -> Cohort:
    """Read a matrix and join a sample sheet to it by id. The values are not transformed.

    Args:
        matrix: A path, a DataFrame, an AnnData, or a dense or sparse array.
        samples: The sample sheet.
        samples_in: "rows" or "columns", where neither the sheet nor the format settles it.
        label: The name of a label in the matrix file itself, which then settles the orientation.
        threads: How many threads parse text; all cores by default.
    """
    return _assemble(*_read_table(matrix, samples, threads), matrix, samples, samples_in, label)


def read_new_samples(
    matrix: Any, samples: Any, samples_in: str | None, threads: int | None, features: np.ndarray,
    matches: Callable[[np.ndarray], int],
) -> Cohort:  # fmt: skip
    """Read samples for a model. Its `features` settle the orientation, and name the columns of a bare array."""
    if isinstance(matrix, pd.Series):
        matrix = matrix.to_frame().T
    elif getattr(matrix, "ndim", 2) == 1:
        matrix = matrix[None]
    table, sheet = _read_table(matrix, samples, threads, spool=True)
    if not isinstance(matrix, str | Path) and feature_names_of(matrix) is None:
        if len(table.column_names) != len(features):
            raise InputError(
                f"an array without names needs the model's {len(features):,} columns, not {len(table.column_names):,}"
            )
        table.column_names = features
    elif samples_in is None and table.samples_in is None:
        # cBioPortal and GCT files can hold the model's kind of name in their second column.
        named = {"": table.row_names} | {name: as_names(column) for name, column in table.about_rows.items()}
        counts = {name: matches(kept_apart(names)) for name, names in named.items()}
        best = max(counts, key=counts.__getitem__)
        samples_in = "columns" if counts[best] > matches(kept_apart(table.column_names)) else "rows"
        table.row_names = named[best] if samples_in == "columns" else table.row_names
    return _assemble(table, sheet, matrix, samples, samples_in, None)


def _assemble(
    table: Table, sheet: pd.DataFrame | None, matrix: Any, samples: Any, samples_in: str | None, label: str | None
) -> Cohort:
    if samples_in is not None:
        require_choice("samples_in", samples_in, ("rows", "columns"))
    elif sheet is None and not isinstance(matrix, str | Path):
        samples_in = "rows"
    sheet_name = str(samples) if isinstance(samples, str | Path) else "the sample sheet"
    return assemble(table, sheet, sheet_name, cast(Axis | None, samples_in), label)


def _read_table(
    matrix: Any, samples: str | Path | pd.DataFrame | None, threads: int | None, *, spool: bool = False
) -> tuple[Table, pd.DataFrame | None]:
    path = sheets.existing(matrix) if isinstance(matrix, str | Path) else None
    sheet = None if samples is None else sheets.read_sheet(samples)
    threads = select("cpu", threads).threads
    if path is None:
        return as_table(matrix, "the matrix"), sheet
    suffix = path.suffix.lower()
    if suffix == ".h5ad" or stores.is_zarr(path):
        return stores.read_store(path), sheet
    if suffix == ".npy":
        return as_table(stores.memory_map(path), str(path)), sheet
    if suffix in (".parquet", ".pq"):
        return as_table(sheets.parquet_frame(path), str(path)), sheet
    return _read_delimited(path, sheet, threads, spool)


def _read_delimited(
    path: Path, sheet: pd.DataFrame | None, threads: int, spool: bool
) -> tuple[Table, pd.DataFrame | None]:
    from gpuxspace.cohort import gdc  # These need pyarrow, which an array does not.
    from gpuxspace.cohort.text import read_text

    if path.is_dir():
        return gdc.read_download(path, sheets.read_sheet(gdc.find_sheet(path)) if sheet is None else sheet, threads)
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    table = _read_workbook(path, threads) if is_workbook else read_text(path, threads, spool=spool)
    return gdc.one_sample(table, path.name) if gdc.is_gene_counts(table) else table, sheet


def _read_workbook(path: Path, threads: int) -> Table:
    from gpuxspace.cohort.text import read_text

    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, path.name)
        text.write_text(sheets.workbook_text(path), "utf-8")
        table = read_text(text, threads)
    table.source = str(path)
    return table
