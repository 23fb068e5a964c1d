"""Result tables and summaries as text."""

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
    safe = table.rename(columns=_as_text)
    for name, column in safe.items():
        if not pd.api.types.is_numeric_dtype(column):
            codes, distinct = pd.factorize(column.astype(object))
            safe[name] = np.array([*map(_as_text, distinct), None], object)[codes]
    # The writer quotes only those line ends that are in its own.
    safe.to_csv(text := _UnixRows(), sep="\t", index=False, float_format="%.6g", na_rep="NA", lineterminator="\r\n")
    return text.getvalue()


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
