"""Gene counts from the Genomic Data Commons: one file for each sample."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from gpuxspace.device.memory import require_host_memory
from gpuxspace.errors import InputError, listing
from gpuxspace.io.table import Table, labels
from gpuxspace.io.text import read_text

_PATTERN = "*star_gene_counts.tsv*"
_COUNTS = "unstranded"


def is_gene_counts(table: Table) -> bool:
    return table.corner == "gene_id" and _COUNTS in table.column_names


def one_sample(table: Table, name: str) -> Table:
    column = list(table.column_names).index(_COUNTS)
    if column in table.faults:
        raise table.faults[column].error()
    return Table(table.source, table.numbers[:, [column]], table.row_labels, labels([name]), "columns", annotated=True)


def find_sheet(folder: Path) -> Path:
    found = sorted(folder.glob("gdc_sample_sheet*"))
    if len(found) != 1:
        raise InputError(f"{folder} is a folder; to read a GDC download, give its sample sheet with --samples")
    return found[0]


def read_download(folder: Path, sheet: pd.DataFrame, threads: int) -> tuple[Table, pd.DataFrame]:
    """The counts, and the sheet's rows for the files that were read."""
    if absent := {"File ID", "File Name", "Sample ID"}.difference(sheet.columns):
        raise InputError(f"{folder} is a folder, but the sheet is not GDC's: it lacks {listing(sorted(absent))}")
    paths = pd.Series([_locate(folder, *entry) for entry in zip(sheet["File ID"], sheet["File Name"], strict=True)])
    counts = paths.map(lambda path: path is not None and path.match(_PATTERN))
    chosen = counts if counts.any() else paths.notna()
    if not chosen.any():
        raise InputError(f"{folder} holds none of the sheet's files, such as {sheet['File Name'].iloc[0]!r}")
    notes = [f"{paths.isna().sum():,} of the sheet's files are not in the folder"] if paths.isna().any() else []
    rows = sheet[chosen].sort_values("File Name", kind="stable")
    if len(extra := rows[rows.duplicated("Sample ID")]):
        notes.append(f"of several files, the first by name was read for {listing(extra['Sample ID'].unique())}")
    rows = rows.drop_duplicates("Sample ID").sort_index()

    first = _read_counts(paths[rows.index[0]])
    genes = first.row_names
    require_host_memory(4 * len(rows) * len(genes), f"reading {folder}")
    values = np.empty((len(rows), len(genes)), np.float32)

    def fill(position: int, path: Path) -> None:
        table = _read_counts(path)
        found = pd.Index(table.row_names)
        order = np.arange(len(genes)) if found.equals(pd.Index(genes)) else found.get_indexer_for(genes)
        if len(found) != len(genes) or len(order) != len(genes) or (order < 0).any():
            raise InputError(f"{path} lists other genes than {paths[rows.index[0]]}; is it complete?")
        values[position] = table.numbers[order, 0]

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, range(len(rows)), paths[rows.index]))
    ids = labels(rows["Sample ID"], "Sample ID")
    table = Table(str(folder), values.T, first.row_labels, ids, "columns", annotated=True, notes=notes)
    return table, rows.reset_index(drop=True)


def _locate(folder: Path, file_id: object, file_name: object) -> Path | None:
    """The sheet's names are only names: they cannot lead out of the folder."""
    within, name = Path(str(file_id)).name.strip("."), Path(str(file_name)).name
    places = (folder / within / name, folder / name, folder / within / f"{name}.gz", folder / f"{name}.gz")
    return next((path for path in places if path.is_file()), None)


def _read_counts(path: Path) -> Table:
    table = read_text(path, 1)
    if not is_gene_counts(table):
        raise InputError(f"{path} is not a STAR gene counts file: it lacks the columns 'gene_id' and {_COUNTS!r}")
    return one_sample(table, path.name)
