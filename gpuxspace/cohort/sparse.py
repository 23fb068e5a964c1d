"""A sparse matrix that stays sparse. Like a Zarr array, it gives a dense array for whatever part is asked for."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuxspace.device.memory import require_host_memory

_UNCHECKED_BYTES = 1 << 28  # Asking how much memory is free takes longer than a small block does.


class SparseMatrix:
    dtype = np.dtype(np.float32)
    ndim = 2

    def __init__(self, matrix: Any) -> None:
        """From any of SciPy's sparse matrices, which is not changed, nor copied if it is float32 in rows."""
        from scipy.sparse import csr_array

        rows = csr_array(matrix)
        with np.errstate(over="ignore"):  # What overflows is reported as infinite, with its place.
            rows = csr_array((rows.data.astype(np.float32, copy=False), rows.indices, rows.indptr), rows.shape)
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        self._rows = rows
        self.shape: tuple[int, int] = rows.shape
        self.nbytes: int = rows.data.nbytes + rows.indices.nbytes + rows.indptr.nbytes

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"SparseMatrix({self.shape[0]:,} × {self.shape[1]:,}, with {self._rows.nnz:,} entries)"

    def __getitem__(self, key: Any) -> Any:
        part = self._rows[key]
        return dense(part) if hasattr(part, "toarray") else part

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.toarray(), dtype)

    def toarray(self) -> np.ndarray:
        return dense(self._rows)

    def tocsr(self) -> Any:
        """As SciPy's `csr_array`."""
        return self._rows

    @property
    def T(self) -> "SparseMatrix":
        return SparseMatrix(self._rows.T)

    def part(self, key: Any) -> "SparseMatrix":
        return SparseMatrix(self._rows[key])


def dense(matrix: Any) -> np.ndarray:
    if (size := matrix.dtype.itemsize * int(np.prod(matrix.shape))) > _UNCHECKED_BYTES:
        require_host_memory(size, "making the sparse matrix dense")
    return matrix.toarray()


def with_rows_mapped(rows: Any, function: Callable[[np.ndarray], np.ndarray]) -> Any:
    """Apply a function of dense rows that keeps zeros and ignores the order of columns, to the entries alone."""
    lengths = np.diff(rows.indptr)
    is_entry = np.arange(lengths.max()) < lengths[:, None]
    packed = np.zeros(is_entry.shape, np.float32)
    packed[is_entry] = rows.data
    return type(rows)((function(packed)[is_entry], rows.indices, rows.indptr), rows.shape)
