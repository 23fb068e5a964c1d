"""Sample sheets."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from gpuxspace.caching import cached_property
from gpuxspace.cohort.model import MISSING_WORDS, as_names, kept_apart
from gpuxspace.cohort.numbers import NUMBER, cmap_nulls
from gpuxspace.errors import InputError
from gpuxspace.io import geo
from gpuxspace.io.keys import Key, keys_of
from gpuxspace.io.layout import find_layout, read_head
from gpuxspace.io.objects import with_index

MAX_SHEET = 256 << 20

_PLAIN = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")
_EUROPEAN = re.compile(r"[-+]?([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d+)?")


@dataclass(frozen=True, eq=False)
class Sheet:
    source: str
    frame: pd.DataFrame

    @cached_property
    def keys(self) -> list[Key]:
        return keys_of(self.frame)

    @cached_property
    def facts(self) -> np.ndarray:
        """Equal for rows that agree. They may differ in their numbers, and in their files, as in a GDC sheet."""
        files = re.compile(r"File \w+|Data \w+")
        headings = [key.heading for key in self.keys if not (files.fullmatch(key.heading) or key.is_row_numbers)]
        return pd.util.hash_pandas_object(self.frame[headings or list(self.frame)].astype(str), index=False).to_numpy()


def from_frame(frame: pd.DataFrame, source: str) -> Sheet:
    numbered = isinstance(frame.index, pd.RangeIndex) and frame.index.name is None
    return Sheet(source, tidy(frame if numbered else with_index(frame)))


def from_text(stream: TextIO, path: Path) -> Sheet:
    """The cells stay text, so that `007` is not 7."""
    head = read_head(stream, path)
    if geo.has_sheet(head):
        return Sheet(str(path), tidy(geo.sheet(head)))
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
    frame = tidy(pd.DataFrame(rows, columns=layout.names))
    return Sheet(str(path), _with_english_marks(frame, layout.delimiter == ";"))


def _with_english_marks(frame: pd.DataFrame, semicolons: bool) -> pd.DataFrame:
    """Where a comma is the decimal mark, `1.234` may be a thousand. Swapped, it is refused as `1,234` is."""
    numeric = {name: cells for name in frame if all(map(NUMBER.fullmatch, cells := frame[name].dropna().unique()))}
    european = [name for name, cells in numeric.items() if all(map(_EUROPEAN.fullmatch, cells))]
    seen = [cell for cells in numeric.values() for cell in cells]
    has_commas = any("," in cell for cell in seen)
    has_plain_points = any("." in cell and not _EUROPEAN.fullmatch(cell) for cell in seen)
    for name in european:
        has_points = any("." in cell for cell in numeric[name])
        if (has_commas or not has_plain_points) if semicolons else (has_points and has_commas and not has_plain_points):
            frame[name] = frame[name].map(lambda cell: cell.translate(str.maketrans(".,", ",.")), na_action="ignore")
    return frame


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
        if name == id_column:
            continue
        if column.isin([-666, "-666", "-666.0"]).any():
            numbers = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(np.float64)
            sheet[name] = column = column.mask(cmap_nulls(numbers))
        distinct = column.dropna().unique()
        if len(distinct) and all(isinstance(cell, str) and _PLAIN.fullmatch(cell) for cell in distinct):
            converted = pd.to_numeric(column.astype(object))
            sheet[name] = converted if converted.nunique() == len(distinct) else column
    return sheet
