"""Read rows of a matrix as it is stored: an array, a memory map, a Zarr array or a sparse matrix."""

import mmap
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from gpuxspace.cohort.assays import Assays
from gpuxspace.cohort.memo import Memo
from gpuxspace.cohort.sparse import SparseMatrix
from gpuxspace.device.devices import Device, on_gpu, slices
from gpuxspace.device.team import Array
from gpuxspace.errors import InputError

_MAPPED_BYTES = 32 << 20


@dataclass(frozen=True)
class StoredMatrix:
    values: Any
    sample_ids: np.ndarray | None = None  # for messages, like `feature_names`
    feature_names: np.ndarray | None = None
    is_finite: bool = False  # It is known that no value is infinite.
    memo: Memo = Memo()
    assays: Assays | None = None

    @property
    def in_memory(self) -> bool:
        return on_gpu(self.values) or isinstance(self.values, np.ndarray)

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.values, SparseMatrix)

    def reads(self, device: Device, rows: np.ndarray) -> list[slice]:
        """How to cut some ascending rows into reads. A store is read in whole chunks, each once."""
        chunks = getattr(self.values, "chunks", None)
        if chunks is None:
            return device.blocks(len(rows), 4 * self.values.shape[1])
        starts = 1 + np.flatnonzero(np.diff(rows // chunks[0]))
        bounds = [0, *starts.tolist(), len(rows)]
        return list(map(slice, bounds[:-1], bounds[1:]))

    def read(self, rows: np.ndarray) -> Array:
        if self.is_sparse:
            return self.values[rows]
        first, end = int(rows[0]), int(rows[-1]) + 1
        root = getattr(getattr(self.values, "store", None), "root", None)
        if isinstance(root, Path) and not root.exists():  # Zarr would read each chunk as zeros.
            raise InputError(f"the store {root} is not there for this process; every worker needs it at that path")
        try:
            span = self.values[first:end]
        except Exception as error:  # A damaged chunk fails in its codec.
            raise InputError(f"rows {first:,} to {end:,} of the matrix cannot be read: {error}") from error
        if isinstance(self.values, np.memmap) and self.values.mode == "r" and hasattr(mmap, "MADV_DONTNEED"):
            return _copied_from_map(self.values, rows)
        return span if len(rows) == end - first else span[rows - first]

    def refuse_infinity(self, row: int, column: int) -> NoReturn:
        sample = row if self.sample_ids is None else self.sample_ids[row]
        feature = column if self.feature_names is None else self.feature_names[column]
        raise InputError(f"the value for sample {sample!r}, feature {feature!r}, is infinite or too large for float32")


def _copied_from_map(source: np.memmap, rows: np.ndarray) -> np.ndarray:
    """Let go after each stretch of the file, or every page that was read would stay resident."""
    out = np.empty((len(rows), source.shape[1]), source.dtype)
    for columns in slices(source.shape[1], max(1, _MAPPED_BYTES // abs(source.strides[1]))):
        out[:, columns] = source[rows, columns]
        source._mmap.madvise(mmap.MADV_DONTNEED)  # type: ignore[attr-defined]
    return out
