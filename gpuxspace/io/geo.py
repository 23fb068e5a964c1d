"""The sample sheet within a GEO series matrix."""

import csv

import pandas as pd

from gpuxspace.cohort.model import fold, kept_apart

_PREFIX, _ACCESSION = "!Sample_", "geo_accession"


def header_line(head: list[str]) -> int | None:
    return next((at + 1 for at, line in enumerate(head) if line.startswith("!series_matrix_table_begin")), None)


def has_sheet(head: list[str]) -> bool:
    return any(line.startswith(_PREFIX) for line in head)


def sheet(head: list[str]) -> pd.DataFrame:
    """A characteristic is written `name: value`, and its line can hold another name for another sample.

    A characteristic keeps its name. One of GEO's own fields with that name, such as `status`, gets `Sample_` before it.
    """
    fields: dict[str, dict[int, str]] = {}
    characteristics: dict[str, dict[int, str]] = {}
    for key, *cells in csv.reader((line for line in head if line.startswith(_PREFIX)), delimiter="\t"):
        key = key.removeprefix(_PREFIX)
        for sample, cell in enumerate(cells):
            if key.startswith("characteristics") and ":" in cell:
                name, value = map(str.strip, cell.split(":", 1))
                name += "" if key.endswith(("_ch1", "characteristics")) else key.removeprefix("characteristics")
                characteristics.setdefault(name, {}).setdefault(sample, value)
            else:
                fields.setdefault(key, {}).setdefault(sample, cell.strip())
    taken = set(map(fold, characteristics))
    ordered = sorted(fields, key=_ACCESSION.__ne__)
    own = {f"Sample_{name}" if fold(name) in taken else name: fields[name] for name in ordered}
    return pd.DataFrame(own | characteristics).sort_index()


def with_sheet(header: pd.DataFrame, head: list[str]) -> pd.DataFrame:
    """The table's columns may have been sorted or cut since, so they are joined by accession."""
    about, ids = sheet(head), header.iloc[:, 0]
    if _ACCESSION in about and about[_ACCESSION].is_unique and ids.isin(about[_ACCESSION]).any():
        about = about.set_index(_ACCESSION, drop=False).reindex(ids).reset_index(drop=True)
    joined = pd.concat([header, about.reindex(header.index)], axis=1)
    return joined.set_axis(kept_apart(list(joined.columns)), axis=1)
