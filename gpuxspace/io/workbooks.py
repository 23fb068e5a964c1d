"""An Excel workbook's worksheets as text."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from gpuxspace.errors import InputError, listing


def worksheets(path: Path, asked: str) -> list[str]:
    """The one that was asked for, or all."""
    with _opened(path) as book:
        names = list(map(str, book.sheet_names))
    if asked and asked not in names:
        raise InputError(f"{path} has no worksheet {asked!r}; it has {listing(names)}")
    return [asked] if asked else names


def worksheet_text(path: Path, name: str) -> str:
    """Tab-separated."""
    with _opened(path) as book:
        cells = pd.read_excel(book, name, header=None, dtype=str, keep_default_na=False)
    return cells.replace(r"\s*\n\s*", " ", regex=True).to_csv(sep="\t", header=False, index=False, lineterminator="\n")


@contextmanager
def _opened(path: Path) -> Iterator[pd.ExcelFile]:
    try:
        with pd.ExcelFile(path, engine="openpyxl") as book:
            yield book
    except ImportError:
        raise
    except Exception as error:  # A damaged workbook fails in the zip, XML or openpyxl layer.
        raise InputError(f"{path} cannot be read as an Excel workbook: {error}") from error
