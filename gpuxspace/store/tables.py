"""Result tables and summaries as text."""

import csv
import io
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_table(table: pd.DataFrame, path: Path) -> None:
    path.write_text(table_text(table), "utf-8", newline="")


def table_text(table: pd.DataFrame) -> str:
    """Tab-separated. An apostrophe goes before any text that a spreadsheet would run as a formula."""
    writer = csv.writer(text := _UnixRows(), delimiter="\t")  # It quotes only those line ends that are in its own.
    writer.writerow(map(_as_text, table.columns))
    writer.writerows(zip(*(_cells(column) for _, column in table.items()), strict=True))
    return text.getvalue()


def _cells(column: pd.Series) -> list[Any]:
    """Each distinct value is spelt once. pandas' own writer is slow over a table of all features."""
    codes, distinct = pd.factorize(column)
    spell = "{:.6g}".format if pd.api.types.is_float_dtype(column) else _as_text
    return np.array([*map(spell, distinct.tolist()), "NA"], object)[codes].tolist()


class _UnixRows(io.StringIO):
    def write(self, row: str) -> int:
        return super().write(row.removesuffix("\r\n") + "\n")


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def plain(value: Any) -> Any:
    """The same data in JSON's own types; what is not finite becomes None."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(document: Any, path: Path) -> None:
    path.write_text(json.dumps(plain(document), indent=2, ensure_ascii=False) + "\n", "utf-8")
