"""A matrix that is transformed and adjusted as its rows are read, so that it never has to be held whole."""

import hashlib
import mmap
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpuxspace.cohort.features import ABSENT
from gpuxspace.cohort.model import Cohort
from gpuxspace.cohort.transforms import TRANSFORMS, look_like_counts, total_counts, transformed
from gpuxspace.device.devices import Device, on_gpu, slices, to_host
from gpuxspace.device.team import Array
from gpuxspace.errors import InputError, require_choice

_LEAST_WIDTH = 2048  # The work on a narrower row needs as much room.
_MAPPED_BYTES = 32 << 20

Result = TypeVar("Result")


class Library(NamedTuple):
    """What counts per million are of, where that is not the chosen columns."""

    columns: np.ndarray  # of the source
    share: float  # of a sample's counts that those usually hold


@dataclass(frozen=True)
class Rows:
    source: Array  # a NumPy or CuPy array, a memory map or a Zarr array
    chosen: np.ndarray  # ascending rows of the source
    sample_ids: np.ndarray | None = None  # of the source's rows, for messages
    feature_names: np.ndarray | None = None  # of the source's columns
    columns: np.ndarray | None = None  # of the source, or ABSENT for a column of missing values
    transform: str = "none"
    library: Library | None = None
    design: np.ndarray | None = None  # (chosen, terms)
    effects: np.ndarray | None = None  # (terms, features); design @ effects is subtracted
    memo: dict[str, Any] | None = None  # where runs on one matrix leave work for each other
    identity: str = ""  # of loaded rows, what they were loaded from
    checked: bool = False  # no value is infinite, and nothing is left to do

    @classmethod
    def of(cls, cohort: Cohort) -> "Rows":
        everyone = np.arange(len(cohort.sample_ids))
        return cls(cohort.values, everyone, cohort.sample_ids, cohort.feature_names, memo=cohort.memo)

    @classmethod
    def ready(cls, values: Array) -> "Rows":
        return cls(values, np.arange(len(values)), checked=True)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.chosen), self.source.shape[1] if self.columns is None else len(self.columns)

    @property
    def nbytes(self) -> int:
        return 4 * self.shape[0] * self.shape[1]

    @property
    def is_whole_source(self) -> bool:
        """Whether the values are the source itself, already in memory as float32."""
        in_memory = on_gpu(self.source) or isinstance(self.source, np.ndarray)
        untouched = self.columns is None and self.transform == "none" and self.effects is None
        return in_memory and untouched and self.source.dtype == np.float32 and len(self.chosen) == self.source.shape[0]

    def is_in_place(self, device: Device) -> bool:
        """Whether `values` is the source itself, and costs neither time nor memory."""
        return self.is_whole_source and self.design is None and on_gpu(self.source) == (device.name == "cuda")

    def subset(self, positions: np.ndarray | slice) -> "Rows":
        design = None if self.design is None else self.design[positions]
        return replace(self, chosen=self.chosen[positions], design=design)

    def blocks(self, values: int = Device.values_streamed) -> list[slice]:
        """Positions of as many rows as are held at a time, with about so many values."""
        width = max(self.shape[1], self.source.shape[1], _LEAST_WIDTH)
        return slices(len(self.chosen), max(64, values // width))

    def loaded(self, device: Device) -> "Rows":
        return replace(Rows.ready(self.values(device)), memo=self.memo, identity=self._fingerprint())

    def remembered(self, name: str, compute: Callable[[], Result]) -> Result:
        """Reuse the last result of this name, if it came from the same values."""
        if self.memo is None:
            return compute()
        fingerprint, result = self.memo.get(name, ("", None))
        if fingerprint != self._fingerprint():
            self.memo[name] = _, result = self._fingerprint(), compute()
        return result

    def _fingerprint(self) -> str:
        if self.memo is None:
            return ""
        parts = (self.chosen, self.columns, self.design, self.effects)
        arrays = (b"" if part is None else part.tobytes() for part in parts)
        return hashlib.sha256(b"|".join([self.identity.encode(), self.transform.encode(), *arrays])).hexdigest()

    def with_transform(self, transform: str) -> "Rows":
        """`auto` reads a few rows, to see whether they are counts."""

        def stored(positions: np.ndarray) -> np.ndarray:
            some = self.subset(positions)
            parts = [to_host(self._read(some.chosen[block])) for block in some._reads(Device(1))]
            values = np.concatenate(parts).astype(np.float32, copy=False)
            return values if self.columns is None else values[:, self.columns]

        require_choice("transform", transform, TRANSFORMS)
        if transform == "auto":
            transform = "log-cpm" if self.remembered("counts", lambda: look_like_counts(self.shape, stored)) else "none"
        return replace(self, transform=transform)

    def portable(self) -> "Rows":
        """The same rows, fit to send to another process: a store's address, or only these rows of an array."""
        if not (on_gpu(self.source) or isinstance(self.source, np.ndarray)):
            return replace(self, memo=None, sample_ids=None)
        ids = None if self.sample_ids is None else self.sample_ids[self.chosen]
        values = np.asarray(to_host(self._read(self.chosen)))
        return replace(self, source=values, chosen=np.arange(len(values)), sample_ids=ids, memo=None)

    def values(self, device: Device) -> Array:
        """As a float32 matrix on the device. The caller must not write to it."""
        if self.is_whole_source:
            whole = device.put(self.source)
            if not self.checked and _has_infinity(device, whole):
                self._refuse_infinity(device, whole, self.chosen)
            return whole
        # The cores that read a block also transform it: a GPU's logarithm rounds otherwise, and would move the bins.
        preparer = device if on_gpu(self.source) else device.host
        out, write = device.xp.empty(self.shape, np.float32), device.writer()
        effects = None if self.effects is None else preparer.put(self.effects)

        def fill(block: slice) -> None:
            prepared = self._prepare(preparer, self.chosen[block])
            if effects is not None and self.design is not None:
                prepared = prepared - preparer.put(self.design[block]) @ effects
            write(out[block], prepared)

        preparer.map(fill, self._reads(preparer))
        return out

    def _reads(self, device: Device) -> list[slice]:
        """A store is read in whole chunks, each once."""
        chunks = getattr(self.source, "chunks", None)
        if chunks is None:
            return device.blocks(len(self.chosen), 4 * self.source.shape[1])
        bounds = [0, *(1 + np.flatnonzero(np.diff(self.chosen // chunks[0]))).tolist(), len(self.chosen)]
        return list(map(slice, bounds[:-1], bounds[1:]))

    def _read(self, rows: np.ndarray) -> Array:
        first, end = int(rows[0]), int(rows[-1]) + 1
        root = getattr(getattr(self.source, "store", None), "root", None)
        if isinstance(root, Path) and not root.exists():  # Zarr would read each chunk as zeros.
            raise InputError(f"the store {root} is not there for this process; every worker needs it at that path")
        try:
            span = self.source[first:end]
        except Exception as error:  # A damaged chunk fails in its codec.
            raise InputError(f"rows {first:,} to {end:,} of the matrix cannot be read: {error}") from error
        if isinstance(self.source, np.memmap) and self.source.mode == "r" and hasattr(mmap, "MADV_DONTNEED"):
            return _copied_from_map(self.source, rows)
        return span if len(rows) == end - first else span[rows - first]

    def _prepare(self, device: Device, rows: np.ndarray) -> Array:
        with np.errstate(over="ignore"):
            block = device.put(self._read(rows), np.float32)
        totals = None
        if self.library is not None:
            totals = total_counts(device, block.take(device.put(self.library.columns), axis=1)) / self.library.share
        if self.columns is not None:
            block = block.take(device.put(np.maximum(self.columns, 0)), axis=1)
            block[:, device.put(np.flatnonzero(self.columns == ABSENT))] = np.nan
        if not self.checked and device.xp.isinf(block).any():
            self._refuse_infinity(device, block, rows)
        ids = rows if self.sample_ids is None else self.sample_ids[rows]
        return transformed(device, block, self.transform, ids, totals)

    def _refuse_infinity(self, device: Device, block: Array, rows: np.ndarray) -> None:
        row, column = divmod(int(device.xp.isinf(block).argmax()), block.shape[1])
        row, column = int(rows[row]), column if self.columns is None else int(self.columns[column])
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


def _has_infinity(device: Device, matrix: Array) -> bool:
    lines = matrix.T if matrix.flags.f_contiguous else matrix
    blocks = device.blocks(len(lines), 4 * lines.shape[1])
    return any(device.map(lambda block: bool(device.xp.isinf(lines[block]).any()), blocks))


def finite_values(device: Device, values: Array) -> Array:
    return Rows(values, np.arange(len(values))).values(device)
