"""Write a cohort: as text for `simulate`, and as a Zarr store for `convert`."""

import gzip
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute

from gpuxspace.choices import Transform
from gpuxspace.cohort.model import Cohort
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import select, slices
from gpuxspace.errors import InputError
from gpuxspace.io.paths import is_zarr
from gpuxspace.io.stores import write_store
from gpuxspace.pipeline.design import require_one_matrix
from gpuxspace.store.folders import check_folder, new_folder
from gpuxspace.store.outputs import STORE

_BLOCK_VALUES = 1 << 20


def write_text(cohort: Cohort, folder: Path) -> None:
    """A matrix for each assay, and the sheet."""
    assays = {"matrix": cohort} if cohort.assays is None else {name: cohort.assay(name) for name in cohort.assays.names}
    for name, assay in assays.items():
        _write_matrix(assay, folder / f"{name}.tsv.gz")
    cohort.samples.to_csv(folder / "samples.csv", index=False)


def _write_matrix(cohort: Cohort, path: Path) -> None:
    """A row for each sample, to three decimals. Blocks are compressed in parallel, as members of one gzip file."""

    def compressed(rows: slice) -> bytes:
        block = cohort.values[rows]
        cells = pa.array(block.round(3).ravel()).cast(pa.string())
        by_row = pa.ListArray.from_arrays(np.arange(len(block) + 1) * block.shape[1], cells)
        lines = pyarrow.compute.binary_join(by_row, "\t").to_pylist()
        text = "".join(f"{name}\t{line}\n" for name, line in zip(cohort.sample_ids[rows], lines, strict=True))
        return gzip.compress(text.encode(), 1, mtime=0)

    device, blocks = select("cpu"), slices(len(cohort.values), max(1, _BLOCK_VALUES // cohort.values.shape[1]))
    with path.open("wb") as file:
        file.write(gzip.compress("\t".join(["sample_id", *cohort.feature_names]).encode() + b"\n", mtime=0))
        for turn in slices(len(blocks), 4 * device.threads):
            file.writelines(device.map(compressed, blocks[turn]))


def check_store_target(path: Path, overwrite: bool, inputs: Iterable[object]) -> None:
    earlier = check_folder(path, overwrite, STORE, inputs)
    is_ours = is_zarr(earlier.folder) or STORE.writes[0] in earlier.listed
    if earlier.folder.exists() and any(earlier.folder.iterdir()) and not is_ours:
        raise InputError(f"{path} is a folder that is not a Zarr store; name a new one")


def write_zarr(cohort: Cohort, path: Path, overwrite: bool, transform: Transform = "auto") -> None:
    """Counts are stored as counts, so that a run on the store is the same as a run on the file."""
    require_one_matrix(cohort, "convert")
    rows, device = Rows.of(cohort).with_transform("none" if transform == "auto" else transform), select("cpu")
    with new_folder(path, overwrite, STORE, cohort.files) as fresh:
        write_store(cohort, fresh, lambda block: rows.subset(block).values(device))
