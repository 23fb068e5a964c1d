"""Python objects as matrices."""

from typing import Any

import numpy as np
import pandas as pd

from gpuxspace.cohort.model import Cohort, as_names, kept_apart
from gpuxspace.cohort.sparse import SparseMatrix, dense
from gpuxspace.device.devices import on_gpu
from gpuxspace.device.memory import require_host_memory
from gpuxspace.device.team import Array
from gpuxspace.errors import InputError, listing


def is_anndata(data: Any) -> bool:
    return hasattr(data, "obs_names") and hasattr(data, "var_names")


def as_pandas(data: Any) -> Any:
    """A Polars or Arrow table as a DataFrame, so that it keeps its names. Anything else stays as it is."""
    is_table = hasattr(data, "to_pandas") and hasattr(data, "columns")
    return data.to_pandas() if is_table and not isinstance(data, pd.DataFrame) else data


def as_matrix(data: Any, *, keep_float64: bool = False, absent: float = 0.0) -> Array:
    """A dense float32 matrix where the data are, on the host or the GPU. `absent` fills a sparse matrix's gaps."""
    data = as_pandas(data)
    if isinstance(data, Cohort):
        data = data.values
    elif is_anndata(data):
        data = _anndata_matrix(data)
    if isinstance(data, pd.DataFrame):
        if words := [name for name, kind in data.dtypes.items() if not pd.api.types.is_numeric_dtype(kind)]:
            raise InputError(f"these columns are not numeric: {listing(words)}")
        with np.errstate(invalid="ignore"):  # R's NA is a signalling NaN.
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
        with np.errstate(over="ignore", invalid="ignore"):  # What overflows is reported as infinite, with its place.
            return data.astype(np.float64 if wide else np.float32, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"the matrix is not numeric: {error}") from error


def as_held(data: Any) -> Array:
    """The same, but a sparse matrix on the host stays sparse."""
    data = _anndata_matrix(data) if is_anndata(data) else data
    is_sparse = hasattr(data, "tocsr") and not on_gpu(getattr(data, "data", None))
    is_usable = is_sparse and data.ndim == 2 and 0 not in data.shape and data.dtype.kind != "c"
    return SparseMatrix(data.tocsr()) if is_usable else as_matrix(data)


def _anndata_matrix(data: Any) -> Any:
    if data.X is None:
        raise InputError("the AnnData has no X")
    return data.X[:] if data.isbacked else data.X


def _dense(sparse: Any, keep_float64: bool, absent: float) -> Array:
    sparse = sparse.tocsr() if isinstance(sparse, SparseMatrix) else sparse
    if absent == 0:
        return dense(sparse if keep_float64 else sparse.astype(np.float32))
    require_host_memory(4 * sparse.shape[0] * sparse.shape[1], "making the sparse matrix dense")
    entries, filled = sparse.tocsr().tocoo(), np.full(sparse.shape, absent, np.float32)
    filled[entries.row, entries.col] = entries.data
    return filled


def feature_names_of(data: Any) -> np.ndarray | None:
    """None for an array."""
    if isinstance(data, Cohort):
        return data.feature_names
    names = data.var_names if is_anndata(data) else getattr(data, "columns", None)
    return None if names is None else kept_apart(as_names(names))
