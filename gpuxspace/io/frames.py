"""Files that hold a data frame or a named matrix: Parquet, Feather and R's."""

import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpuxspace.cohort.arrays import as_held, as_matrix
from gpuxspace.errors import InputError, listing
from gpuxspace.io.objects import with_index
from gpuxspace.io.table import Table, labels

_FORMATS = {
    ".parquet": "Parquet",
    ".pq": "Parquet",
    ".feather": "Feather",
    ".rds": "RDS",
    ".rda": "RData",
    ".rdata": "RData",
}


def holds_frame(path: Path) -> bool:
    return path.suffix.lower() in _FORMATS


def read_frame(path: Path) -> pd.DataFrame | Table:
    """A sparse matrix comes as a Table, so that it stays sparse."""
    kind = _FORMATS[path.suffix.lower()]
    try:
        if kind in ("RDS", "RData"):
            return _from_r(path, kind)
        return pd.read_parquet(path) if kind == "Parquet" else pd.read_feather(path)
    except (InputError, ImportError, MemoryError):
        raise
    except Exception as error:  # A damaged file fails in a codec or a parser.
        raise InputError(f"{path} cannot be read as {kind}: {error}") from error


def _from_r(path: Path, kind: str) -> pd.DataFrame | Table:
    import rdata

    def data_frame(columns: Any, attributes: Mapping[str, Any]) -> Any:
        if len(columns) != len(attributes["names"]):  # rdata would keep only the last of each name.
            raise InputError(f"{path}: its data frame has repeated column names; save it after make.unique")
        return rdata.conversion.DEFAULT_CLASS_MAP["data.frame"](columns, attributes)

    classes: dict[Any, Any] = {
        **rdata.conversion.DEFAULT_CLASS_MAP,
        "data.frame": data_frame,
        "dgCMatrix": partial(_from_sparse, path),
    }
    classes |= {"Date": partial(_from_times, 86_400), "POSIXct": partial(_from_times, 1)}  # They are no measurements.
    content: Any
    with warnings.catch_warnings(action="ignore"):  # It says so of each class that it does not know, such as a tibble.
        content = (rdata.read_rds if kind == "RDS" else rdata.read_rda)(path, constructor_dict=classes)
    if kind == "RData":
        if len(content) != 1:
            raise InputError(f"{path} is an RData file with {listing(content)}; save one of them with saveRDS")
        (content,) = content.values()
    if isinstance(content, pd.DataFrame | Table):
        return content
    if getattr(content, "ndim", 0) != 2:
        raise InputError(
            f"{path} is an {kind} file, but holds neither a data frame nor a matrix; save one with saveRDS"
        )
    names = [content.coords.get(axis) for axis in content.dims] if hasattr(content, "coords") else [None, None]
    return _named(as_matrix(content.to_masked_array() if hasattr(content, "coords") else content), names)


def _from_times(unit_seconds: int, times: np.ndarray, attributes: Mapping[str, Any]) -> Any:
    return pd.to_datetime(unit_seconds * np.ma.filled(times.astype(np.float64), np.nan), unit="s").array


def _from_sparse(path: Path, matrix: Any, attributes: Mapping[str, Any]) -> Table:
    from scipy.sparse import csc_array

    names = matrix.Dimnames.values() if isinstance(matrix.Dimnames, Mapping) else matrix.Dimnames
    sparse = csc_array((matrix.x, matrix.i, matrix.p), tuple(matrix.Dim))
    sparse.check_format()
    rows, columns = (range(size) if own is None else own for own, size in zip(names, sparse.shape, strict=True))
    return Table(str(path), as_held(sparse), with_index(pd.DataFrame(index=pd.Index(rows))), labels(columns))


def _named(values: np.ndarray, names: list[Any]) -> pd.DataFrame:
    rows, columns = (None if axis is None else pd.Index(np.asarray(axis), dtype=object) for axis in names)
    return pd.DataFrame(values, rows, columns, copy=False)
