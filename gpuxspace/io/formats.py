"""Choose the reader for a matrix or a sheet. A workbook offers each of its worksheets."""

import io
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from gpuxspace.cohort.arrays import as_pandas
from gpuxspace.errors import InputError
from gpuxspace.io import frames, objects, sheets, stores, tenx, workbooks
from gpuxspace.io.opening import open_text
from gpuxspace.io.paths import existing, is_workbook, is_zarr, worksheet_of
from gpuxspace.io.sheets import Sheet
from gpuxspace.io.table import Table

# Some programs give text these endings, so a file is refused by its name only once it has failed as text.
_UNREAD = {
    "an Excel 97 or binary workbook": ".xls .xlsb",
    "an OpenDocument spreadsheet": ".ods",
    "an SPSS file": ".sav .zsav .por",
    "a Stata file": ".dta",
    "a SAS file": ".sas7bdat .xpt",
    "a MATLAB file": ".mat",
    "a Loom file": ".loom",
    "a GCTX file": ".gctx",
    "a Seurat file": ".h5seurat",
    "a BIOM file": ".biom",
    "a NumPy archive": ".npz",
    "a Python pickle": ".pkl .pickle",
    "an Arrow file": ".arrow .ipc",
    "a JSON file": ".json .jsonl",
    "an XML or HTML file": ".xml .html .htm",
    "a document": ".pdf .doc .docx",
    "an archive": ".zip .tar .tgz .7z .rar",
    "a raw instrument file": ".cel .idat .fcs .rcc .mzml",
    "a file of reads or variants": ".bam .sam .cram .fastq .fq .vcf .bcf",
    "a SOFT file": ".soft",
}


class Options(NamedTuple):
    layer: str | None
    threads: int
    spool: bool  # whether a text file's numbers go to a temporary file


Reader = Callable[[Sheet | None], tuple[Table, Sheet | None]]  # A GDC download can bring its own sheet.


def sheet_readers(samples: Any) -> dict[str, Callable[[], Sheet | None]]:
    """By the name of the worksheet, which is empty for anything but a workbook."""
    if not isinstance(samples, str | Path):
        if not (samples is None or isinstance(frame := as_pandas(samples), pd.DataFrame | pd.Series)):
            raise InputError(f"samples must be a path or a data frame, not {type(samples).__name__}")
        return {"": lambda: None if samples is None else sheets.from_frame(pd.DataFrame(frame), "the sample sheet")}
    if not is_workbook(path := existing(samples)):
        return {"": cache(partial(_read_sheet, path))}

    def read(name: str) -> Sheet:
        return sheets.from_text(io.StringIO(workbooks.worksheet_text(path, name)), path)

    return {name: cache(partial(read, name)) for name in workbooks.worksheets(path, worksheet_of(samples))}


def _read_sheet(path: Path) -> Sheet:
    if frames.holds_frame(path):
        if isinstance(frame := frames.read_frame(path), Table):
            raise InputError(f"{path} holds a sparse matrix, not a sample sheet")
        return sheets.from_frame(frame, str(path))
    with _naming_the_format(path), open_text(path) as stream:
        return sheets.from_text(stream, path)


def table_readers(matrix: Any, options: Options) -> dict[str, Reader]:
    """The same, for the matrix."""
    if not isinstance(matrix, str | Path):
        return {"": lambda sheet: (objects.as_table(matrix, "the matrix", options.layer, _headings(sheet)), sheet)}
    if not is_workbook(path := existing(matrix)):
        return {"": cache(partial(_read_file, path, options))}
    objects.refuse_layer(options.layer, path)
    names = workbooks.worksheets(path, worksheet_of(matrix))
    return {
        name: partial(_read_worksheet, path, cache(partial(workbooks.worksheet_text, path, name)), options)
        for name in names
    }


def _headings(sheet: Sheet | None) -> set[str] | None:
    return None if sheet is None else set(sheet.frame.columns)


def _read_file(path: Path, options: Options, sheet: Sheet | None) -> tuple[Table, Sheet | None]:
    suffix = path.suffix.lower()
    if suffix == ".h5ad" or is_zarr(path) or (suffix in (".h5", ".hdf5") and stores.is_anndata_file(path)):
        return stores.read_store(path, options.layer), sheet
    objects.refuse_layer(options.layer, path)
    if suffix == ".npy" or frames.holds_frame(path):
        content = stores.memory_map(path) if suffix == ".npy" else frames.read_frame(path)
        if isinstance(content, Table):
            return content, sheet
        return objects.as_table(content, str(path), None, _headings(sheet)), sheet
    if suffix in (".h5", ".hdf5"):
        return tenx.read_hdf5(path), sheet
    if market := tenx.market_file(path):
        return tenx.read_market(market), sheet
    from gpuxspace.io import gdc  # These need pyarrow, which an array does not.
    from gpuxspace.io.text import read_text

    if path.is_dir():
        sheet = sheet or _read_sheet(gdc.find_sheet(path))
        table, rows = gdc.read_download(path, sheet.frame, options.threads)
        return table, Sheet(sheet.source, rows)
    with _naming_the_format(path):
        table = read_text(path, options.threads, spool=options.spool, sheet_headings=_headings(sheet))
    return gdc.one_sample(table, path.name) if gdc.is_gene_counts(table) else table, sheet


def _read_worksheet(
    path: Path, text: Callable[[], str], options: Options, sheet: Sheet | None
) -> tuple[Table, Sheet | None]:
    from gpuxspace.io.text import read_text

    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder, path.name)).write_text(text(), "utf-8")
        table = read_text(copy, options.threads, sheet_headings=_headings(sheet), name=path)
    return table, sheet


@contextmanager
def _naming_the_format(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        endings = {suffix.lower() for suffix in path.suffixes[-2:]}
        if kind := next((kind for kind, known in _UNREAD.items() if endings.intersection(known.split())), None):
            raise InputError(
                f"{path} is {kind}, which gpuxspace does not read; export the table as text, Parquet or h5ad"
            ) from error
        raise
