"""Binary matrices: h5ad files, and AnnData Zarr stores and NumPy files, which open lazily."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpuxspace.cohort.arrays import as_held
from gpuxspace.cohort.model import Cohort
from gpuxspace.device.devices import slices
from gpuxspace.device.memory import require_host_memory
from gpuxspace.errors import InputError
from gpuxspace.io.objects import annotated_table, from_anndata, require_layer
from gpuxspace.io.table import Table

STORE_VERSION = 1

_CHUNK_BYTES = 16 << 20


def memory_map(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} cannot be read as a NumPy array: {error}") from error


def is_anndata_file(path: Path) -> bool:
    import h5py

    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path, "r") as file:
        return "obs" in file and "var" in file


def read_store(path: Path, layer: str | None) -> Table:
    import anndata
    import h5py
    import zarr

    try:
        if path.is_dir():  # A worker may be in another folder.
            return _as_table(zarr.open_group(path.resolve(), mode="r"), path, layer)
        with h5py.File(path, "r") as file:
            if "encoding-type" in file["obs"].attrs:
                return _as_table(file, path, layer)
        with warnings.catch_warnings(action="ignore"):  # The layout before anndata 0.7, which it warns of at length.
            return from_anndata(anndata.read_h5ad(path), str(path), layer)
    except InputError:
        raise
    except Exception as error:  # A damaged store fails in h5py, zarr, a codec or anndata.
        raise InputError(f"{path} cannot be read as AnnData: {type(error).__name__}: {error}") from error


def read_mudata(path: Path, layer: str | None) -> tuple[dict[str, Table], pd.DataFrame]:
    """Each modality of an .h5mu, and the samples' common annotations. One that lacks the layer gives its X."""
    import h5py
    from anndata.io import read_elem

    try:
        with h5py.File(path, "r") as file:
            groups = {name: file["mod"][name] for name in file["mod"].attrs.get("mod-order", file["mod"])}
            having = [name for name, group in groups.items() if layer and layer in group.get("layers", ())]
            layers = {name: layer if name in having or not having else None for name in groups}
            return {name: _as_table(groups[name], path, layers[name]) for name in groups}, read_elem(file["obs"])
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} cannot be read as MuData: {type(error).__name__}: {error}") from error


def _as_table(group: Any, path: Path, layer: str | None) -> Table:
    from anndata.io import read_elem

    require_layer(layer, "X" in group, list(group["layers"]) if "layers" in group else [], path)
    version = int(read_elem(group["uns/gpuxspace_store"])) if "uns/gpuxspace_store" in group else None
    if version is not None and version > STORE_VERSION:
        raise InputError(f"{path} has format version {version}, and this release reads up to {STORE_VERSION}; upgrade")
    samples, features = read_elem(group["obs"]), read_elem(group["var"])
    stored = group["X"] if layer is None else group["layers"][layer]
    if path.is_dir() and hasattr(stored, "shape"):
        # Zarr reads a lost chunk as zeros. Our own stores write every chunk, so a loss can be seen.
        if version is not None and layer is None and stored.nchunks_initialized != stored.nchunks:
            raise InputError(f"{path} is damaged: it has {stored.nchunks_initialized} of {stored.nchunks} chunks")
        values = stored
    else:
        size = 4 * len(samples) * len(features) if hasattr(stored, "shape") else 12 * stored["data"].shape[0]
        require_host_memory(size, f"reading {path}")
        values = as_held(read_elem(stored))
    return annotated_table(str(path), values, samples, features, named=version is not None)


def write_store(cohort: Cohort, path: Path, values_of: Callable[[slice], np.ndarray]) -> None:
    """An AnnData Zarr store whose chunks are blocks of whole rows."""
    import anndata
    import zarr

    n_samples, n_features = cohort.values.shape
    rows = max(1, min(n_samples, _CHUNK_BYTES // (4 * n_features)))
    with warnings.catch_warnings(), anndata.settings.override(allow_write_nullable_strings=True):
        warnings.simplefilter("ignore")  # About format defaults, which are no concern of our user's.
        shell = anndata.AnnData(obs=storable(cohort.samples), var=pd.DataFrame(index=cohort.feature_names))
        shell.uns["gpuxspace_store"] = STORE_VERSION
        shell.write_zarr(path)
        group = zarr.open_group(path, mode="r+", use_consolidated=False)
        matrix = group.create_array(
            "X",
            shape=(n_samples, n_features),
            chunks=(rows, n_features),
            dtype=np.float32,
            attributes={"encoding-type": "array", "encoding-version": "0.2.0"},
            config={"write_empty_chunks": True},
            overwrite=True,
        )
        for block in slices(n_samples, 4 * rows):
            matrix[block] = values_of(block)
        zarr.consolidate_metadata(group.store)


def storable(samples: pd.DataFrame) -> pd.DataFrame:
    """AnnData stores text with gaps only as categories, and takes a slash in a name for a path."""
    columns = {
        str(name).replace("/", "_") or "unnamed": column
        if pd.api.types.is_numeric_dtype(column) or isinstance(column.dtype, pd.CategoricalDtype)
        else _as_categories(column)
        for name, column in samples.items()
    }
    return pd.DataFrame(columns, index=samples.index).set_axis(pd.Index(samples.index.to_numpy(), dtype=object))


def _as_categories(column: pd.Series) -> pd.Categorical:
    codes, distinct = pd.factorize(column, sort=True)
    return pd.Categorical.from_codes(codes, pd.Index(list(map(str, distinct)), dtype=object))
