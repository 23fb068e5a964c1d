"""Python objects as matrices and Tables."""

from typing import Any

import numpy as np
import pandas as pd

from gpuxspace.cohort.layout import NUMBER
from gpuxspace.cohort.model import MISSING_WORDS, Cohort, as_names, kept_apart
from gpuxspace.cohort.table import Table
from gpuxspace.device.devices import on_gpu
from gpuxspace.device.memory import require_host_memory
from gpuxspace.device.team import Array
from gpuxspace.errors import InputError, listing


def is_anndata(data: Any) -> bool:
    return hasattr(data, "obs_names") and hasattr(data, "var_names")


def as_matrix(data: Any, *, keep_float64: bool = False, absent: float = 0.0) -> Array:
    """A dense float32 matrix where the data are, on the host or the GPU. `absent` fills a sparse matrix's gaps."""
    if isinstance(data, Cohort):
        data = data.values
    elif is_anndata(data):
        data = _anndata_matrix(data)
    if isinstance(data, pd.DataFrame):
        if words := [name for name, kind in data.dtypes.items() if not pd.api.types.is_numeric_dtype(kind)]:
            raise InputError(f"these columns are not numeric: {listing(words)}")
        data = data.to_numpy(np.float64 if keep_float64 else np.float32, na_value=np.nan)
    elif hasattr(data, "toarray"):
        data = _dense(data, keep_float64, absent)
    elif isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(np.float64), np.nan)
    if not on_gpu(data):
        data = np.asarray(data)
    if data.ndim != 2 or 0 in data.shape:
        raise InputError(f"expected a matrix of samples × features, not an array of shape {data.shape}")
    if data.dtype.kind == "c":
        raise InputError("complex numbers are not supported")
    wide = keep_float64 and not np.can_cast(data.dtype, np.float32)
    try:
        with np.errstate(over="ignore"):  # What overflows is reported as infinite, with its place.
            return data.astype(np.float64 if wide else np.float32, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"the matrix is not numeric: {error}") from error


def _anndata_matrix(data: Any) -> Any:
    if data.X is None:
        raise InputError("the AnnData has no X")
    return data.X[:] if data.isbacked else data.X


def _dense(sparse: Any, keep_float64: bool, absent: float) -> Array:
    require_host_memory(4 * sparse.shape[0] * sparse.shape[1], "making the sparse matrix dense")
    if absent == 0:
        return (sparse if keep_float64 else sparse.astype(np.float32)).toarray()
    entries, dense = sparse.tocsr().tocoo(), np.full(sparse.shape, absent, np.float32)
    dense[entries.row, entries.col] = entries.data
    return dense


def feature_names_of(data: Any) -> np.ndarray | None:
    if isinstance(data, Cohort):
        return data.feature_names
    names = data.var_names if is_anndata(data) else getattr(data, "columns", None)
    return None if names is None else kept_apart(as_names(names))


def as_table(data: Any, source: str) -> Table:
    """An object's rows are its samples, unless a DataFrame's names show otherwise."""
    if isinstance(data, pd.DataFrame):
        return _from_frame(data, source)
    is_lazy = (isinstance(data, np.memmap) or type(data).__module__.startswith("zarr")) and data.ndim == 2
    values = data if is_lazy else as_matrix(data)
    if is_anndata(data):
        ids, features = as_names(data.obs_names), as_names(data.var_names)
        return Table(source, values, ids, features, about_rows=data.obs.reset_index(drop=True), samples_in="rows")
    ids, features = (np.arange(count).astype(str).astype(object) for count in values.shape)
    return Table(source, values, ids, "x" + features, samples_in="rows")


def _from_frame(frame: pd.DataFrame, source: str) -> Table:
    frame = frame.infer_objects()
    numeric = np.array([pd.api.types.is_numeric_dtype(kind) for kind in frame.dtypes], bool)
    unnamed = isinstance(frame.index, pd.RangeIndex) and frame.index.name is None
    if unnamed and frame.shape[1] and str(frame.columns[0]).casefold() in ("id", "sample_id", "sample"):
        numeric[0] = False
    text = frame.loc[:, ~numeric].reset_index(drop=True)
    text.columns = pd.Index(kept_apart(as_names(text.columns)))
    ids, corner = as_names(frame.index), str(frame.index.name or "")
    if unnamed and text.shape[1] and not numeric[0] and text.iloc[:, 0].nunique() > len(text) / 2:
        ids, corner, text = as_names(text.iloc[:, 0]), str(text.columns[0]), text.iloc[:, 1:]
    for name, column in text.items():
        _refuse_spoilt_numbers(column, ids, f"{source}, column {name!r}")
    if not numeric.any():
        raise InputError(f"{source} has no column of numbers")
    values = as_matrix(frame if numeric.all() else frame.loc[:, numeric])
    return Table(source, values, ids, as_names(frame.columns[numeric]), corner, text)


def _refuse_spoilt_numbers(column: pd.Series, ids: np.ndarray, place: str) -> None:
    """One word makes pandas keep a whole column of measurements as text, which would then be no feature."""
    cells = as_names(column)
    present = ~np.isin(cells, MISSING_WORDS)
    is_number = np.array([bool(NUMBER.fullmatch(cell)) for cell in cells], bool)
    decimals = sum("." in cell for cell in cells[is_number])
    if not isinstance(column.dtype, pd.CategoricalDtype) and 2 * decimals > present.sum():
        row = int(np.argmax(present & ~is_number) or np.argmax(~is_number))
        raise InputError(f"{place} holds numbers as text, such as {cells[row]!r} in row {ids[row]!r}; convert it")
