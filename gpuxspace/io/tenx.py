"""Cell Ranger's count matrices: an HDF5 file, or a folder with a Matrix Market file."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpuxspace.cohort.arrays import as_held
from gpuxspace.errors import InputError, listing
from gpuxspace.io.opening import open_text
from gpuxspace.io.table import Table, labels

_GENES = "Gene Expression"


def market_file(path: Path) -> Path | None:
    """The Matrix Market file that a path is, or that a folder holds."""
    found = [
        each for each in (sorted(path.iterdir()) if path.is_dir() else [path]) if re.search(r"\.mtx(\.gz)?$", each.name)
    ]
    if len(found) > 1:
        raise InputError(f"{path} holds several matrices: {listing(each.name for each in found)}; name one")
    return found[0] if found else None


def read_market(path: Path) -> Table:
    from scipy.io import mmread

    prefix = re.sub(r"(matrix)?\.mtx(\.gz)?$", "", path.name)  # GEO puts a sample's name before each file's.

    def beside(*stems: str) -> pd.DataFrame:
        names = (f"{start}{stem}.tsv{end}" for start in (prefix, "") for stem in stems for end in (".gz", ""))
        if not (found := next(filter(Path.is_file, map(path.with_name, names)), None)):
            raise InputError(
                f"{path} is a Matrix Market file, which has no names; it needs 10x's {stems[0]}.tsv beside it"
            )
        with open_text(found) as stream:
            return pd.DataFrame([line.rstrip("\n").split("\t") for line in stream if line.strip()])

    features, barcodes = beside("features", "genes"), beside("barcodes")
    try:
        counts = mmread(path, spmatrix=False)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} cannot be read as Matrix Market: {error}") from error
    return _as_table(path, counts, features.iloc[:, :3], barcodes.iloc[:, :1].to_numpy().ravel())


def read_hdf5(path: Path) -> Table:
    import h5py
    from scipy.sparse import csc_array

    try:
        with h5py.File(path, "r") as file:
            groups = [group for group in file.values() if isinstance(group, h5py.Group) and "barcodes" in group]
            if len(groups) != 1:
                raise InputError(
                    f"{path} is an HDF5 file, but neither AnnData nor one 10x matrix; it holds {listing(file)}"
                )
            (group,) = groups
            counts = csc_array((group["data"][:], group["indices"][:], group["indptr"][:]), tuple(group["shape"][:]))
            counts.check_format()
            old = ("genes", "gene_names")  # before Cell Ranger 3
            parts = old if old[0] in group else ("features/id", "features/name", "features/feature_type")
            features = pd.DataFrame({at: group[part].asstr()[:] for at, part in enumerate(parts) if part in group})
            return _as_table(path, counts, features, group["barcodes"].asstr()[:])
    except InputError:
        raise
    except (OSError, LookupError, ValueError, TypeError) as error:
        raise InputError(f"{path} cannot be read as a 10x HDF5 file: {error}") from error


def _as_table(path: Path, counts: Any, features: pd.DataFrame, barcodes: np.ndarray) -> Table:
    """`features` has ids, and perhaps symbols and kinds. Antibodies and guides are no part of a cell's library."""
    if counts.shape != (len(features), len(barcodes)):
        named = f"{len(features):,} features and {len(barcodes):,} barcodes"
        raise InputError(f"{path} is {counts.shape[0]:,} × {counts.shape[1]:,}, but comes with {named}")
    features, notes = features.set_axis(["gene_id", "gene_name", "kind"][: features.shape[1]], axis=1), []
    if "kind" in features and 0 < (genes := (features["kind"] == _GENES).to_numpy()).sum() < len(genes):
        notes.append(f"only {_GENES} is read, not {listing(features['kind'][~genes].unique())}")
        counts, features = counts.tocsr()[genes], features[genes].reset_index(drop=True)
    names = features[[heading for heading in ("gene_name", "gene_id") if heading in features]]
    return Table(str(path), as_held(counts.T), labels(barcodes, "barcode"), names, "rows", annotated=True, notes=notes)
