"""Some rows of a stored matrix, prepared as they are read, so that it never has to be held whole."""

from dataclasses import dataclass, replace

import numpy as np

from gpuxspace.choices import Transform
from gpuxspace.cohort.adjustment import Adjustment
from gpuxspace.cohort.memo import Memo
from gpuxspace.cohort.model import Cohort
from gpuxspace.cohort.stored import StoredMatrix
from gpuxspace.cohort.transforms import Transformation, look_like_counts
from gpuxspace.device.devices import Device, on_gpu, slices, to_host
from gpuxspace.device.team import Array
from gpuxspace.errors import require_choice

_LEAST_WIDTH = 2048  # The work on a narrower row needs as much room.


@dataclass(frozen=True)
class Rows:
    stored: StoredMatrix
    chosen: np.ndarray  # ascending
    transformation: Transformation = Transformation()
    adjustment: Adjustment = Adjustment()

    @classmethod
    def of(cls, cohort: Cohort) -> "Rows":
        stored = StoredMatrix(cohort.values, cohort.sample_ids, cohort.feature_names, memo=Memo(cohort.memo))
        return cls(stored, np.arange(len(cohort.sample_ids)))

    @classmethod
    def of_array(cls, values: Array) -> "Rows":
        return cls(StoredMatrix(values), np.arange(values.shape[0]))

    @classmethod
    def ready(cls, values: Array, memo: Memo = Memo()) -> "Rows":
        """Of values that have been checked and prepared."""
        return cls(StoredMatrix(values, is_finite=True, memo=memo), np.arange(len(values)))

    @property
    def shape(self) -> tuple[int, int]:
        columns = self.transformation.columns
        return len(self.chosen), self.stored.values.shape[1] if columns is None else len(columns)

    @property
    def nbytes(self) -> int:
        return 4 * self.shape[0] * self.shape[1]

    @property
    def memo(self) -> Memo:
        return self.stored.memo.after(
            self.chosen, self.transformation.columns, self.transformation.name, *self.adjustment
        )

    @property
    def are_as_stored(self) -> bool:
        """Whether the values are the stored matrix itself, already in memory as float32."""
        values = self.stored.values
        untouched = self.transformation.changes_nothing and self.adjustment.effects is None
        return self.stored.in_memory and untouched and values.dtype == np.float32 and len(self.chosen) == len(values)

    def is_in_place(self, device: Device) -> bool:
        """Whether `values` will cost neither time nor memory."""
        is_there = on_gpu(self.stored.values) == (device.name == "cuda")
        return self.are_as_stored and self.adjustment.design is None and is_there

    def subset(self, positions: np.ndarray | slice) -> "Rows":
        return Rows(self.stored, self.chosen[positions], self.transformation, self.adjustment.subset(positions))

    def blocks(self, values: int = Device.values_streamed) -> list[slice]:
        """Positions of as many rows as are held at a time, with about so many values."""
        width = max(self.shape[1], self.stored.values.shape[1], _LEAST_WIDTH)
        return slices(len(self.chosen), max(64, values // width))

    def loaded(self, device: Device, depths: np.ndarray | None = None) -> "Rows":
        return Rows.ready(self.values(device, depths), self.memo)

    def with_transform(self, transform: Transform, columns: np.ndarray | None = None) -> "Rows":
        """Keep only these columns, and transform them. `auto` reads a few rows, to see whether they are counts."""
        require_choice("transform", transform, Transform)
        raw = replace(self, transformation=Transformation("none", columns))
        if transform == "auto":
            are_counts = raw.memo.remembered("counts", lambda: look_like_counts(raw.shape, raw._as_stored))
            transform = "log-cpm" if are_counts else "none"
        return replace(self, transformation=Transformation(transform, columns))

    def values(self, device: Device, depths: np.ndarray | None = None) -> Array:
        """As a float32 matrix on the device. The caller must not write to it. Log-CPM fills in the `depths`."""
        if self.are_as_stored:
            whole = device.put(self.stored.values)
            if not self.stored.is_finite and _has_infinity(device, whole):
                self._refuse_infinity(device, whole, self.chosen)
            return whole
        # The cores that read a block also transform it: a GPU's logarithm rounds otherwise, and would move the bins.
        preparer = device if on_gpu(self.stored.values) else device.host
        adjustment = self.adjustment.on(preparer)
        out = device.xp.empty(self.shape, np.float32)
        write = device.writer()

        def fill(block: slice) -> None:
            transformed, totals = self._transformed(preparer, self.chosen[block])
            if depths is not None and totals is not None:
                depths[block] = to_host(totals)
            write(out[block], adjustment.subset(block).applied_to(transformed))

        preparer.map(fill, self.stored.reads(preparer, self.chosen))
        return out

    def _as_stored(self, positions: np.ndarray) -> np.ndarray:
        host, rows = Device(1), self.chosen[positions]
        parts = [to_host(self.stored.read(rows[block])) for block in self.stored.reads(host, rows)]
        return self.transformation.kept_columns(host, np.concatenate(parts).astype(np.float32, copy=False))

    def _transformed(self, device: Device, rows: np.ndarray) -> tuple[Array, Array | None]:
        with np.errstate(over="ignore"):
            whole = device.put(self.stored.read(rows), np.float32)
        block = self.transformation.kept_columns(device, whole)
        if not self.stored.is_finite and device.xp.isinf(block).any():
            self._refuse_infinity(device, block, rows)
        ids = rows if self.stored.sample_ids is None else self.stored.sample_ids[rows]
        return self.transformation.rescaled(device, block, whole, ids)

    def _refuse_infinity(self, device: Device, block: Array, rows: np.ndarray) -> None:
        row, column = divmod(int(device.xp.isinf(block).argmax()), block.shape[1])
        columns = self.transformation.columns
        self.stored.refuse_infinity(int(rows[row]), column if columns is None else int(columns[column]))


def _has_infinity(device: Device, matrix: Array) -> bool:
    lines = matrix.T if matrix.flags.f_contiguous else matrix
    blocks = device.blocks(len(lines), 4 * lines.shape[1])
    return any(device.map(lambda block: bool(device.xp.isinf(lines[block]).any()), blocks))


def finite_values(device: Device, values: Array) -> Array:
    return Rows.of_array(values).values(device)
