"""Some rows of a stored matrix, prepared as they are read, so that it never has to be held whole."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpuxspace.choices import Transform, Transforms
from gpuxspace.cohort.adjustment import Adjustment
from gpuxspace.cohort.assays import UNNAMED, Assays
from gpuxspace.cohort.features import ABSENT
from gpuxspace.cohort.memo import Memo
from gpuxspace.cohort.model import Cohort
from gpuxspace.cohort.moments import Moments, class_moments, sparse_moments
from gpuxspace.cohort.sparse import with_rows_mapped
from gpuxspace.cohort.stored import StoredMatrix
from gpuxspace.cohort.transforms import Transformation, transform_for
from gpuxspace.device.devices import Device, on_gpu, slices, to_host
from gpuxspace.device.team import Array
from gpuxspace.options import transform_of_each

_LEAST_WIDTH = 2048  # The work on a narrower row needs as much room.


@dataclass(frozen=True)
class Rows:
    stored: StoredMatrix
    chosen: np.ndarray  # ascending
    transformation: Transformation = Transformation()
    adjustment: Adjustment = Adjustment()
    picked: np.ndarray | None = None  # the features that are wanted once all have been prepared; None for all

    @classmethod
    def of(cls, cohort: Cohort) -> "Rows":
        names = cohort.sample_ids, cohort.feature_names
        stored = StoredMatrix(cohort.values, *names, memo=Memo(cohort.memo), assays=cohort.assays)
        return cls(stored, np.arange(len(cohort.sample_ids)))

    @classmethod
    def of_array(cls, values: Array) -> "Rows":
        return cls(StoredMatrix(values), np.arange(values.shape[0]))

    @classmethod
    def ready(cls, values: Array, memo: Memo = Memo(), assays: Assays | None = None) -> "Rows":
        """Of values that have been checked and prepared."""
        return cls(StoredMatrix(values, is_finite=True, memo=memo, assays=assays), np.arange(len(values)))

    @property
    def assays(self) -> Assays | None:
        if self.stored.assays is None:
            return None
        return (
            self.stored.assays.of_samples(self.chosen).of_features(self.transformation.columns).of_features(self.picked)
        )

    def by_assay(self) -> dict[str, tuple[np.ndarray, slice]]:
        """The rows that have each assay, and its columns."""
        if (assays := self.assays) is None:
            return {UNNAMED: (np.arange(len(self.chosen)), slice(0, self.shape[1]))}
        rows = map(np.flatnonzero, assays.measured.T)
        return dict(zip(assays.names, zip(rows, assays.spans.values(), strict=True), strict=True))

    def within(self, span: slice) -> "Rows":
        """Only these features."""
        return self if span == slice(0, self.shape[1]) else self.features(np.arange(span.start, span.stop))

    @property
    def shape(self) -> tuple[int, int]:
        columns = self.transformation.columns if self.picked is None else self.picked
        return len(self.chosen), self.stored.values.shape[1] if columns is None else len(columns)

    @property
    def nbytes(self) -> int:
        return 4 * self.shape[0] * self.shape[1]

    @property
    def memo(self) -> Memo:
        transformation = self.transformation.columns, *self.transformation.names
        return self.stored.memo.after(self.chosen, *transformation, *self.adjustment, self.picked)

    @property
    def are_as_stored(self) -> bool:
        """Whether the values are the stored matrix itself, already in memory as float32."""
        return self._needs_no_preparing and self.picked is None and len(self.chosen) == len(self.stored.values)

    @property
    def _needs_no_preparing(self) -> bool:
        untouched = self.transformation.changes_nothing and self.adjustment.effects is None
        return self.stored.in_memory and untouched and self.stored.values.dtype == np.float32

    @property
    def stay_sparse(self) -> bool:
        """Whether a stored zero is still zero once it is prepared."""
        columns, library = self.transformation.columns, self.transformation.library
        are_all_there = library is None and (columns is None or ABSENT not in columns)
        return self.stored.is_sparse and self.adjustment.effects is None and are_all_there

    def is_in_place(self, device: Device) -> bool:
        """Whether `values` will cost neither time nor memory."""
        is_there = on_gpu(self.stored.values) == (device.name == "cuda")
        return self.are_as_stored and self.adjustment.design is None and is_there

    def subset(self, positions: np.ndarray | slice) -> "Rows":
        return replace(self, chosen=self.chosen[positions], adjustment=self.adjustment.subset(positions))

    def features(self, columns: np.ndarray | None) -> "Rows":
        """Only these. Counts per million are still of them all."""
        return (
            self if columns is None else replace(self, picked=columns if self.picked is None else self.picked[columns])
        )

    def as_one_matrix(self) -> "Rows":
        return replace(self, stored=replace(self.stored, assays=None))

    def without_memo(self) -> "Rows":
        return replace(self, stored=replace(self.stored, memo=Memo()))

    def blocks(self, values: int = Device.values_streamed) -> list[slice]:
        """Positions of as many rows as are held at a time, with about so many values."""
        width = max(self.shape[1], self.stored.values.shape[1], _LEAST_WIDTH)
        return slices(len(self.chosen), max(64, values // width))

    def loaded(self, device: Device, depths: np.ndarray | None = None) -> "Rows":
        return Rows.ready(self.values(device, depths), self.memo, self.assays)

    def with_transform(self, transform: Transforms, columns: np.ndarray | None = None) -> "Rows":
        """Keep only these columns, and transform them. `auto` reads a few rows, to see whether they are counts."""
        raw = replace(self, transformation=Transformation("none", columns))
        parts = raw.by_assay()
        scales: list[tuple[slice, Transform]] = []
        for (assay, (rows, span)), name in zip(parts.items(), transform_of_each(transform, list(parts)), strict=True):
            scales.append((span, raw.subset(rows)._judged(assay, span) if name == "auto" else name))
        if self.stored.assays is None:
            return replace(self, transformation=Transformation(scales[0][1], columns))
        return replace(self, transformation=Transformation(columns=columns, by_assay=tuple(scales)))

    def _judged(self, assay: str, span: slice) -> Transform:
        judge = partial(self.judged_transform, span, logs_abundances=assay != UNNAMED)
        return self.memo.remembered(f"transform {assay}", judge)

    def judged_transform(self, span: slice = slice(None), *, logs_abundances: bool) -> Transform:
        shape = len(self.chosen), len(range(self.shape[1])[span])
        return transform_for(shape, lambda rows: self._as_stored(rows)[:, span], logs_abundances=logs_abundances)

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
        picked = None if self.picked is None else preparer.put(self.picked)
        out = device.xp.empty(self.shape, np.float32)
        write, stay_sparse = device.writer(), self.stay_sparse

        def prepared(block: slice) -> Array:
            rows, own_depths = self.chosen[block], None if depths is None else depths[block]
            if stay_sparse:
                return self._sparse(rows, own_depths).toarray()
            if picked is not None and self._needs_no_preparing and self.stored.is_finite:
                return self.stored.values[preparer.put(rows)[:, None], picked]
            values = adjustment.subset(block).applied_to(self._transformed(preparer, rows, own_depths))
            return values if picked is None else values.take(picked, axis=1)

        preparer.map(lambda block: write(out[block], prepared(block)), self.stored.reads(preparer, self.chosen))
        return out

    def moments(
        self, device: Device, classes: np.ndarray, n_classes: int | None = None, depths: np.ndarray | None = None
    ) -> Moments:
        if not self.stay_sparse:
            return class_moments(device, self.values(device, depths), classes, n_classes)

        def entries(block: slice) -> Any:
            return self._sparse(self.chosen[block], None if depths is None else depths[block])

        return sparse_moments(device.host, entries, self.blocks(), classes, n_classes)

    def _sparse(self, rows: np.ndarray, depths: np.ndarray | None) -> Any:
        """These rows, prepared, as SciPy's `csr_array`."""
        host, block = Device(1), self.stored.values.tocsr()[rows]
        if self.transformation.columns is not None:
            block = block[:, self.transformation.columns]
        if np.isinf(block.data).any():
            self._refuse_infinity(host, block.toarray(), rows)
        if self.transformation.name != "none":
            block = with_rows_mapped(block, lambda packed: self._rescaled(host, packed, packed, rows, depths))
        return block if self.picked is None else block[:, self.picked]

    def _as_stored(self, positions: np.ndarray) -> np.ndarray:
        host, rows = Device(1), self.chosen[positions]
        parts = [to_host(self.stored.read(rows[block])) for block in self.stored.reads(host, rows)]
        return self.transformation.kept_columns(host, np.concatenate(parts).astype(np.float32, copy=False))

    def _transformed(self, device: Device, rows: np.ndarray, depths: np.ndarray | None) -> Array:
        with np.errstate(over="ignore"):
            whole = device.put(self.stored.read(rows), np.float32)
        block = self.transformation.kept_columns(device, whole)
        if not self.stored.is_finite and device.xp.isinf(block).any():
            self._refuse_infinity(device, block, rows)
        return self._rescaled(device, block, whole, rows, depths)

    def _rescaled(
        self, device: Device, kept: Array, whole: Array, rows: np.ndarray, depths: np.ndarray | None
    ) -> Array:
        ids = rows if self.stored.sample_ids is None else self.stored.sample_ids[rows]
        rescaled, totals = self.transformation.rescaled(device, kept, whole, ids)
        if depths is not None and totals is not None:
            depths[:] = to_host(totals)
        return rescaled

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
