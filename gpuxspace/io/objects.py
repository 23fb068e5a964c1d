"""Python objects as Tables."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpuxspace.cohort.arrays import as_held, as_matrix, as_pandas, is_anndata
from gpuxspace.cohort.headings import is_nameless
from gpuxspace.cohort.model import Cohort, as_names, kept_apart
from gpuxspace.errors import InputError, listing
from gpuxspace.io.keys import is_candidate, may_be_ids, rises
from gpuxspace.io.table import Table, labels, no_labels

_NAMES = "(names)"  # a heading that is not taken for row numbers', and that no annotation has


def as_table(data: Any, source: str, layer: str | None, sheet_headings: Collection[str] | None) -> Table:
    """An object's rows are its samples, unless a DataFrame's names show otherwise."""
    if isinstance(data, Table):
        return data
    data = as_pandas(data)
    if is_anndata(data):
        return from_anndata(data, source, layer)
    refuse_layer(layer, source)
    if isinstance(data, Cohort):
        features = pd.DataFrame(index=pd.Index(data.feature_names, dtype=object))
        samples = data.samples.set_axis(pd.Index(data.sample_ids, dtype=object))
        return annotated_table(source, data.values, samples, features, named=data.ids_are == "names")
    if isinstance(data, pd.DataFrame):
        return _from_frame(data, source, sheet_headings)
    is_zarr = type(data).__module__.startswith("zarr")
    is_lazy = (isinstance(data, np.memmap) or is_zarr) and data.ndim == 2
    values = (_anchored(data) if is_zarr else data) if is_lazy else as_held(data)
    return Table(source, values, no_labels(values.shape[0]), no_labels(values.shape[1]), samples_in="rows")


def _anchored(array: Any) -> Any:
    """A Zarr array at its absolute path, since a worker may be in another folder."""
    import zarr

    root = getattr(array.store, "root", None)
    is_relative = isinstance(root, Path) and not root.is_absolute()
    return zarr.open_array(Path(str(root)).resolve(), path=array.path, mode="r") if is_relative else array


def from_anndata(data: Any, source: str, layer: str | None) -> Table:
    require_layer(layer, data.X is not None, [name for name in data.layers if name is not None], source)
    return annotated_table(source, as_held(data if layer is None else data.layers[layer]), data.obs, data.var)


def require_layer(layer: str | None, has_x: bool, layers: list[str], source: object) -> None:
    if not (has_x if layer is None else layer in layers):
        lacking = "no matrix X" if layer is None else f"no layer {layer!r}"
        raise InputError(
            f"{source} has {lacking}; " + (f"--layer can be {listing(layers)}" if layers else "it has no layers")
        )


def refuse_layer(layer: str | None, source: object) -> None:
    if layer is not None:
        raise InputError(f"{source} is not AnnData, so it has no layer {layer!r}")


def annotated_table(
    source: str, values: Any, samples: pd.DataFrame, features: pd.DataFrame, *, named: bool = False
) -> Table:
    """The frames' indices are the names. With `named`, they are even if they look like row numbers."""
    both = (with_index(frame.rename_axis(_NAMES) if named else frame) for frame in (samples, features))
    return Table(source, values, next(both), next(both), "rows", annotated=True)


def with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """The index as the first columns."""
    index = frame.index.to_frame(index=False, name=list(range(frame.index.nlevels)) if frame.index.nlevels > 1 else 0)
    headings = ["" if name is None or name in frame.columns else name for name in frame.index.names]
    joined = pd.concat([index.set_axis(headings, axis=1), frame.reset_index(drop=True)], axis=1)
    return joined.set_axis(kept_apart(as_names(joined.columns)), axis=1)


def _from_frame(frame: pd.DataFrame, source: str, sheet_headings: Collection[str] | None) -> Table:
    frame, headings = frame.infer_objects(), as_names(frame.columns)
    numeric = np.array([pd.api.types.is_numeric_dtype(kind) for kind in frame.dtypes], bool)
    exact = _possible_ids(frame, headings, numeric, sheet_headings)
    numeric[list(exact)] = False
    if not numeric.any():
        raise InputError(f"{source} has no column of numbers")
    beside, levels = with_index(frame.iloc[:, np.flatnonzero(~numeric)]), frame.index.nlevels
    heading_of = dict(zip(np.flatnonzero(~numeric), beside.columns[levels:], strict=True))
    undecided = {heading_of[column]: (int(numeric[:column].sum()), values) for column, values in exact.items()}
    values = as_matrix(frame if numeric.all() else frame.iloc[:, np.flatnonzero(numeric)])
    table = Table(source, values, beside, labels(headings[numeric]), leading=levels + int(numeric.argmax()))
    return replace(table, undecided=undecided)


def _possible_ids(
    frame: pd.DataFrame, headings: np.ndarray, numeric: np.ndarray, sheet_headings: Collection[str] | None
) -> dict[int, np.ndarray]:
    """The numeric columns that may be ids, with their values."""

    def values(column: int) -> np.ndarray:
        return frame.iloc[:, column].to_numpy(np.float64, na_value=np.nan)

    found: dict[int, np.ndarray] = {}
    leads = pd.api.types.is_integer_dtype(frame.index) and is_nameless(str(frame.index.name or ""))
    for column in np.flatnonzero(numeric).tolist():
        leads &= column == len(found)
        if not (leads or is_candidate(headings[column], sheet_headings)):
            continue
        counts_like_the_next = leads and column + 1 < len(numeric) and numeric[column + 1] and rises(values(column + 1))
        stands_out = leads and (is_nameless(headings[column]) or not counts_like_the_next)
        if may_be_ids(headings[column], values(column), stands_out, sheet_headings):
            found[column] = values(column)
        leads &= is_nameless(headings[column])
    return found
