"""Numbers in text, for matrices and sheets alike."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from gpuxspace.cohort.headings import names_codes
from gpuxspace.cohort.model import MISSING_WORDS, as_names, fold
from gpuxspace.errors import InputError

MAX_CODES = 10  # So few whole numbers are categories.

_DIGITS = r"(\d{1,3}([.,]\d{3})+([.,]\d+)?|\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?"
NUMBER = re.compile(rf"[-+]?({_DIGITS}|inf(inity)?)", re.IGNORECASE)
WHOLE = re.compile(r"[-+]?\d+(\.0*)?")
MISSING_CELLS = frozenset((*MISSING_WORDS, "None", "-", "#DIV/0!", "#NUM!", "#VALUE!"))  # among numbers
# In folded form. They are missing as a label, an outcome or a measurement, and may be a category or a name.
UNKNOWN_WORDS = frozenset(
    (
        *("-", "–", "—", "unknown", "not known", "not reported", "not available", "not applicable", "not evaluated"),
        *("not recorded", "not collected", "not provided", "not specified", "unspecified", "not allowed to collect"),
    )
)

_QUALIFIED = re.compile(rf"([<>≤≥~]=?\s*)?[-+−]?(\d{{1,3}}([\s'’]\d{{3}})+([.,]\d+)?|{_DIGITS})\s*[+%*]?")  # <0.01, 90+
_GROUPED = r"[-+]?[1-9]\d{{0,2}}([{0}]\d{{3}})+"  # as in 1,234
_CMAP_NULL = -666


def decimal_mark(cells: Collection[str], usual: str, place: object) -> str:
    """Of some numbers. `usual` is the mark that goes with the file's delimiter."""
    other = "," if usual == "." else "."
    cells = [cell for cell in cells if usual not in cell or other not in cell]  # One with both is refused either way.
    marked = sorted(cell for cell in cells if other in cell)
    if any(usual in cell for cell in cells):
        return usual
    if marked and all(re.fullmatch(_GROUPED.format(other), cell) for cell in marked):
        raise InputError(
            f"{place}: in {marked[0]!r}, {other!r} may be a decimal mark or separate thousands; "
            "save the numbers without thousands separators"
        )
    return other if marked else "."


def to_number(cell: str, mark: str) -> float | None:
    if not NUMBER.fullmatch(cell) or ("," if mark == "." else ".") in cell or cell.count(mark) > 1:
        return None
    return float(cell.replace(",", "."))


def as_numbers(column: pd.Series) -> np.ndarray | None:
    """The column as float64 with NaN for missing, or None if it holds words. A measurement with a word is an error."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan)
    cells, place = pd.Series(_known_cells(column), dtype=object).str.replace("−", "-"), f"column {column.name!r}"
    distinct = set(cells) - {""}
    if not all(map(NUMBER.fullmatch, distinct)):
        refuse_spoilt_measurement(column, place)
        return None
    mark = decimal_mark(distinct, ".", place)
    numbers = {cell: to_number(cell, mark) for cell in distinct}
    if unread := sorted(cell for cell, number in numbers.items() if number is None):
        raise InputError(f"{place}: {unread[0]!r} is not a number with {mark!r} as its decimal mark")
    return cells.map(numbers).to_numpy(np.float64)


def _known_cells(column: pd.Series) -> np.ndarray:
    """Empty where missing."""
    codes, distinct = pd.factorize(column.to_numpy(object))
    known = ["" if cell in MISSING_CELLS or fold(cell) in UNKNOWN_WORDS else cell for cell in as_names(distinct)]
    return np.array([*known, ""], object)[codes]


def refuse_spoilt_measurement(column: pd.Series, place: str, ids: np.ndarray | None = None) -> None:
    """A few words would make a measurement pass for text. Grades such as `2+`, and codes, are text indeed."""
    if names_codes(str(column.name)) or pd.api.types.is_numeric_dtype(column):
        return
    cells = _known_cells(column)
    counts = pd.Series(cells[cells != ""], dtype=object).value_counts(sort=False)
    numeric = counts[[bool(_QUALIFIED.fullmatch(cell)) for cell in counts.index]]
    decimals = numeric[[bool(re.search(r"[.,]\d", cell)) for cell in numeric.index]]
    mostly = 2 * numeric.sum() > counts.sum()
    if not (len(decimals) > (1 if mostly else MAX_CODES) or (mostly and len(numeric) > MAX_CODES)):
        return
    odd = [cell for cell in counts.index if not NUMBER.fullmatch(cell)] or list(counts.index)
    row = "" if ids is None else f" in row {ids[np.argmax(cells == odd[0])]!r}"
    raise InputError(
        f"{place} holds a measurement as text, such as {odd[0]!r}{row}; write each value as a plain number, "
        "or leave it empty"
    )


def cmap_nulls(values: np.ndarray) -> np.ndarray:
    """Where CMap's code for a missing value stands. Among other values far below zero, it is only a number."""
    nulls = values == _CMAP_NULL
    return nulls & (not (nulls.any() and (values < -100).sum() > nulls.sum()))
