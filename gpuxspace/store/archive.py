"""A run as plain arrays and JSON documents, with nothing pickled.

`model.npz` is all that `assign` needs, and holds nothing of a single patient. `cases.npz` holds the rest, which is
patient-level data. In format 1, `model.npz` held both.
"""

import hashlib
import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpuxspace.describe.features import FeatureStatistics
from gpuxspace.errors import InputError
from gpuxspace.pipeline.model import SubtypeModel
from gpuxspace.pipeline.results import Level, RunResults
from gpuxspace.pipeline.shown import MarkerValues
from gpuxspace.store.model_format import (
    fields,
    restored_model,
    restored_subtypes,
    stored,
    stored_model,
    stored_subtypes,
    under,
    with_prefix,
)

FORMAT_VERSION = 2
MODEL_NAME, CASES_NAME = "model.npz", "cases.npz"

# The rest of a summary can name samples, or describe very few.
_SHARED_SUMMARY = (
    "format_version",
    "verdict",
    "sentence",
    "k",
    "p_value",
    "sizes",
    "stable",
    "auroc",
    "settings",
    "parameters",
    "versions",
)
_MARKER_VALUES = {"shown.cases": "cases", "shown.features": "features", "shown.values": "values"}
_STATISTICS = {
    "features.counts": "counts",
    "features.offsets": "offsets",
    "features.deviations": "deviations",
    "features.explained": "explained",
    "features.mean_shap": "mean_shap",
}

Stored = tuple[dict[str, Any], dict[str, np.ndarray]]  # a file's document and arrays


def write_run(results: RunResults, folder: Path) -> None:
    document, arrays = stored_model(results.shareable_model())
    shared = {name: value for name, value in results.summary.items() if name in _SHARED_SUMMARY}
    # These sentences quote a covariate's values, which can be a patient's.
    shared["sentence"] = shared["sentence"].removesuffix(" ".join(results.summary.get("confounded", []))).rstrip()
    _write(folder / MODEL_NAME, {"summary": shared, **document}, arrays)
    _write(folder / CASES_NAME, *_stored_cases(results, _identity(arrays)))


def _stored_cases(results: RunResults, identity: str) -> Stored:
    tables, arrays = _stored_tables(results.tables)
    arrays |= {"coordinates": results.coordinates, "resampled_cases": results.resampled_cases}
    if results.marker_values is not None:
        arrays |= stored(results.marker_values, _MARKER_VALUES)
    levels = {}
    for k, level in results.levels.items():
        level_tables, level_arrays = _stored_tables(level.tables)
        subtypes, subtypes_arrays = stored_subtypes(level.subtypes)
        levels[k] = {"summary": level.summary, "tables": level_tables, **subtypes}
        level_arrays |= subtypes_arrays | {"resamples": level.resamples, "marker_features": level.marker_features}
        level_arrays |= stored(level.statistics, _STATISTICS)
        arrays |= with_prefix(f"k{k}.", level_arrays)
    return {"model": identity, "summary": results.summary, "tables": tables, "levels": levels}, arrays


def _stored_tables(tables: dict[str, pd.DataFrame]) -> Stored:
    """Numbers are arrays, and text is in the document."""
    document, arrays = dict[str, Any](), {}
    for name, table in tables.items():
        document[name] = []
        for position, (heading, column) in enumerate(table.items()):
            if numeric := pd.api.types.is_numeric_dtype(column):
                arrays[f"table.{name}.{position}"] = column.to_numpy()
            document[name].append(
                [heading, None if numeric else column.astype(object).where(column.notna(), None).tolist()]
            )
    return document, arrays


def _identity(model_arrays: Mapping[str, np.ndarray]) -> str:
    """Ties the cases to their model."""
    parts = (model_arrays[name].tobytes() for name in sorted(model_arrays) if name != "document")
    return hashlib.sha256(b"".join(parts)).hexdigest()


def _write(path: Path, document: dict[str, Any], arrays: dict[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **document})
    np.savez(path, document=np.frombuffer(text.encode(), np.uint8), **arrays)


def model_path(run: str | Path) -> Path:
    given = Path(run).expanduser()
    path = given if given.is_file() else given / MODEL_NAME
    if not path.is_file():
        fault = f" is not a run folder: it has no {MODEL_NAME}" if given.exists() else ": no such file or folder"
        raise InputError(f"{run}{fault}")
    return path


def read_run(run: str | Path, *, cases: bool = True) -> RunResults:
    """A model that has no cases beside it has no tables. Beside another run's cases, a folder is refused."""
    path = model_path(run)
    with _opened(path) as (document, arrays):
        model = restored_model(document, arrays)
        if document["format_version"] == 1:
            return _with_cases(model, document, arrays)
        alone = RunResults(document["summary"], {}, np.empty((0, 0), np.float32), model)
        identity = _identity(arrays)
    if not (cases and path.with_name(CASES_NAME).is_file()):
        return alone
    with _opened(path.with_name(CASES_NAME)) as (document, arrays):
        if document["model"] == identity:
            return _with_cases(model, document, arrays)
    if Path(run).expanduser().is_dir():
        raise InputError(f"{run}: its {MODEL_NAME} and {CASES_NAME} are from different runs")
    return alone


@contextmanager
def _opened(path: Path) -> Iterator[Stored]:
    """What is wrong with the contents counts as damage too."""
    try:
        with np.lib.npyio.NpzFile(path.open("rb"), own_fid=True, allow_pickle=False) as arrays:
            document = json.loads(arrays["document"].tobytes())
            if document["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {document['format_version']}, but this release reads up to "
                    f"{FORMAT_VERSION}; upgrade gpuxspace"
                )
            yield document, dict(arrays)
    except InputError:
        raise
    except (OSError, EOFError, ValueError, LookupError, TypeError, NotImplementedError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged: {type(error).__name__}: {error}") from error


def _with_cases(model: SubtypeModel, document: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> RunResults:
    results = RunResults(document["summary"], _tables(document, arrays), arrays["coordinates"], model)
    if document["format_version"] == 1:
        return results._replace(model_holds_cases=True)
    levels = {int(k): _level(f"k{k}.", level, arrays) for k, level in document["levels"].items()}
    shown = MarkerValues(**fields(arrays, _MARKER_VALUES)) if "shown.cases" in arrays else None
    return results._replace(levels=levels, resampled_cases=arrays["resampled_cases"], marker_values=shown)


def _level(prefix: str, document: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Level:
    own = under(prefix, arrays)
    return Level(
        document["summary"],
        _tables(document, own),
        restored_subtypes(document, own),
        own["resamples"],
        own["marker_features"],
        FeatureStatistics(**fields(own, _STATISTICS)),
    )


def _tables(document: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> dict[str, pd.DataFrame]:
    return {name: _table(name, columns, arrays) for name, columns in document["tables"].items()}


def _table(name: str, columns: list[Any], arrays: Mapping[str, np.ndarray]) -> pd.DataFrame:
    cells = (arrays[f"table.{name}.{at}"] if text is None else text for at, (_, text) in enumerate(columns))
    return pd.DataFrame(dict(zip((heading for heading, _ in columns), cells, strict=True)))
