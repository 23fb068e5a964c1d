"""Sample sheets, and how their ids are matched with a matrix's."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd

from gpuxspace.cohort.layout import find_layout, open_text, read_head
from gpuxspace.cohort.model import MISSING_WORDS, as_names, kept_apart
from gpuxspace.errors import InputError, listing

MAX_SHEET = 256 << 20

_BARCODE = re.compile(r"tcga-\w\w-\w{4}(-\d\d[a-z]?(-\w+)*)?")
_PLAIN = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")
_PATIENT_LENGTH = len("tcga-xx-xxxx")


class Match(NamedTuple):
    column: str
    rows: np.ndarray  # for each id, its row of the sheet, or -1
    conflicts: list[str]  # ids with several rows that disagree
    by_patient: int = 0  # ids that matched only a TCGA patient, not a sample

    @property
    def matched(self) -> int:
        return int((self.rows >= 0).sum())

    @property
    def merit(self) -> tuple[float, int]:
        return self.matched - self.by_patient - len(self.conflicts) / 2, self.matched


def read_sheet(source: str | Path | pd.DataFrame) -> pd.DataFrame:
    """A file's cells stay text, so that `007` is not 7."""
    if isinstance(source, pd.DataFrame):
        sheet = source if isinstance(source.index, pd.RangeIndex) else source.reset_index(allow_duplicates=True)
        return tidy(sheet)
    path = existing(source)
    if path.suffix.lower() == ".parquet":
        return read_sheet(parquet_frame(path))
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _from_text(io.StringIO(workbook_text(path)), path)
    with open_text(path) as stream:
        return _from_text(stream, path)


def existing(source: str | Path) -> Path:
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    return path


def parquet_frame(path: Path) -> pd.DataFrame:
    try:
        return pd.read_parquet(path)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from error


def workbook_text(path: Path) -> str:
    """The first worksheet, tab-separated."""
    try:
        cells = pd.read_excel(path, header=None, dtype=str, keep_default_na=False, engine="openpyxl")
    except ImportError:
        raise
    except Exception as error:  # A damaged workbook fails in the zip, XML or openpyxl layer.
        raise InputError(f"{path} cannot be read as an Excel workbook: {error}") from error
    return cells.replace(r"\s*\n\s*", " ", regex=True).to_csv(sep="\t", header=False, index=False, lineterminator="\n")


def _from_text(stream: TextIO, path: Path) -> pd.DataFrame:
    head = read_head(stream, path)
    layout = find_layout(head, path)
    rest = stream.read(MAX_SHEET + 1)
    if len(rest) > MAX_SHEET:
        raise InputError(f"{path} is over {MAX_SHEET >> 20} MiB, the limit for a sample sheet")
    body, width, rows = "".join(head[layout.first_row :]) + rest, len(layout.names), []
    reader = csv.reader(
        io.StringIO(body), delimiter=layout.delimiter, skipinitialspace=layout.delimiter != " ", strict=True
    )
    for cells in filter(any, reader):
        if any(cells[width:]) and not cells[0].startswith("#"):
            line = layout.first_row + reader.line_num
            raise InputError(f"{path}, line {line} has {len(cells)} fields, but the header has {width}")
        rows.append([*cells, *[""] * width][:width])
    return tidy(pd.DataFrame(rows, columns=layout.names))


def tidy(sheet: pd.DataFrame) -> pd.DataFrame:
    """Unique column names, no stray spaces, and one spelling of missing."""
    sheet = sheet.set_axis(kept_apart(as_names(sheet.columns)), axis=1).reset_index(drop=True)
    for name, column in sheet.items():
        if not (pd.api.types.is_numeric_dtype(column) or pd.api.types.is_datetime64_any_dtype(column)):
            text = pd.Series(as_names(column))
            sheet[name] = text.mask(text.isin(MISSING_WORDS))
    return sheet


def with_numbers(sheet: pd.DataFrame, id_column: str | None) -> pd.DataFrame:
    """Columns of plain numbers become numeric, unless that would change a code such as `007` or merge two."""
    sheet = sheet.copy()
    for name, column in sheet.items():
        distinct = column.dropna().unique()
        are_plain = all(isinstance(cell, str) and _PLAIN.fullmatch(cell) for cell in distinct)
        if name != id_column and len(distinct) and are_plain:
            numbers = pd.to_numeric(column.astype(object))
            sheet[name] = numbers if numbers.nunique() == len(distinct) else column
    return sheet


def match(ids: np.ndarray, sheet: pd.DataFrame) -> Match:
    """Match by the sheet's column that places the most ids. Its first column wins a tie."""
    best = Match("", np.full(len(ids), -1), [])
    spellings = [[spell(name) for name in ids] for spell in _SPELLINGS]
    probes = {_stem(name) for name in ids}
    for name, column in sheet.items():
        if column.nunique() <= min(best.matched, len(column) // 4):  # Too repetitive to be ids: a sex, a site.
            continue
        keys = as_names(column.astype("Int64") if _is_whole(column) else column)
        if probes.isdisjoint(map(_stem, keys)):
            continue
        best = max(best, Match(str(name), *_match_column(ids, spellings, keys, sheet)), key=lambda found: found.merit)
        if best.merit[0] == len(ids):
            break
    return best


def _is_whole(column: pd.Series) -> bool:
    return pd.api.types.is_float_dtype(column) and bool((column.dropna() % 1 == 0).all())


def _dashed(name: str) -> str:
    """R turns a dash or a space into a dot, and puts an X before a digit."""
    return re.sub(r"[. ]", "-", re.sub(r"^X(?=\d)", "", name)).casefold()


def _file_stem(name: str) -> str:
    return _dashed(re.sub(r"^.*[/\\]|\.[bs]am$", "", name))


def _stem(name: str) -> str:
    """What an id keeps under every spelling."""
    stem = _file_stem(name)
    return stem[:_PATIENT_LENGTH] if _BARCODE.fullmatch(stem) else stem


_SPELLINGS: Sequence[Callable[[str], str]] = (str, _dashed, _file_stem)


def _match_column(
    ids: np.ndarray, spellings: list[list[str]], keys: np.ndarray, sheet: pd.DataFrame
) -> tuple[np.ndarray, list[str], int]:
    candidates: list[list[int]] = [[] for _ in ids]
    taken: set[int] = set()
    for spell, spelled in zip(_SPELLINGS, spellings, strict=True):
        rows_of, uses = defaultdict(list), pd.Series(spelled).duplicated(keep=False).to_numpy()
        for row, key in enumerate(keys):
            if key and row not in taken:
                rows_of[spell(key)].append(row)
        for position, name in enumerate(spelled):
            if not candidates[position] and (spell is str or not uses[position]):
                candidates[position] = rows_of.get(name, [])
        taken.update(row for rows in candidates for row in rows)
        if all(candidates):
            break
    else:
        _match_barcodes(spellings[1], [_dashed(key) for key in keys], candidates)
    conflicts = [ids[i] for i, rows in enumerate(candidates) if len(rows) > 1 and _disagree(sheet, rows)]
    pairs = ((name, keys[rows[0]]) for name, rows in zip(spellings[1], candidates, strict=True) if rows)
    by_patient = sum(len(key) == _PATIENT_LENGTH < len(name) and name.startswith("tcga-") for name, key in pairs)
    return np.array([rows[0] if rows else -1 for rows in candidates], int), conflicts, by_patient


def _match_barcodes(ids: list[str], keys: list[str], candidates: list[list[int]]) -> None:
    """One TCGA barcode may be the start of another. A patient's row goes to tumours, never to normal tissue."""
    by_patient = defaultdict(list)
    for row, key in enumerate(keys):
        if _BARCODE.fullmatch(key):
            by_patient[key[:_PATIENT_LENGTH]].append(row)
    for position, name in enumerate(ids):
        if candidates[position] or not _BARCODE.fullmatch(name):
            continue
        rows = [r for r in by_patient[name[:_PATIENT_LENGTH]] if name.startswith(keys[r]) or keys[r].startswith(name)]
        if name[_PATIENT_LENGTH:].startswith(("-1", "-2")):
            rows = [row for row in rows if len(keys[row]) > _PATIENT_LENGTH]
        shared = max((min(len(keys[row]), len(name)) for row in rows), default=0)
        candidates[position] = [row for row in rows if min(len(keys[row]), len(name)) == shared]


def _disagree(sheet: pd.DataFrame, rows: list[int]) -> bool:
    """Rows for one sample may differ in their files and aliquots, as in a GDC sheet, but in nothing else."""
    facts = [name for name in sheet.columns if not re.fullmatch(r"File \w+|Data \w+", name)]
    return len(sheet.iloc[rows][facts].drop_duplicates()) > 1


def aligned(sheet: pd.DataFrame, found: Match, source: object) -> pd.DataFrame:
    if found.conflicts:
        raise InputError(
            f"{source}: these sample ids are repeated in column {found.column!r}, or fit several of its rows, "
            f"and the rows differ: {listing(found.conflicts)}"
        )
    return sheet.reindex(found.rows).reset_index(drop=True)
