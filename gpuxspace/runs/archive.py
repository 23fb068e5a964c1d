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

from gpuxspace.cohort.adjustment import Term
from gpuxspace.cohort.moments import Scaler
from gpuxspace.errors import InputError
from gpuxspace.geometry.mixture import Mixture
from gpuxspace.geometry.prototypes import Prototypes
from gpuxspace.runs.tables import plain
from gpuxspace.subtypes.assignment import Envelope, SubtypeModel
from gpuxspace.subtypes.discovery import Findings
from gpuxspace.subtypes.encoder import Encoder
from gpuxspace.trees.ensemble import LEAF, NODE_TYPES, Ensemble, Nodes

FORMAT_VERSION = 2
MODEL_NAME, CASES_NAME = "model.npz", "cases.npz"

_CLASSIFIERS: dict[str, Any] = {"mixture": Mixture, "prototypes": Prototypes}
# The rest of a summary can name samples, or describe very few.
_SHARED_SUMMARY = ("format_version", "verdict", "sentence", "k", "p_value", "sizes", "auroc", "settings", "versions")

Stored = tuple[dict[str, Any], dict[str, np.ndarray]]  # a file's document and arrays


def write_run(findings: Findings, folder: Path) -> None:
    document, arrays = _stored_model(findings.shareable_model(), findings.summary)
    _write(folder / MODEL_NAME, document, arrays)
    _write(folder / CASES_NAME, *_stored_cases(findings, _identity(arrays)))


def _stored_model(model: SubtypeModel, summary: dict[str, Any]) -> Stored:
    encoder = model.encoder
    arrays = {
        **_prefixed("nodes", encoder.ensemble.nodes),
        **_prefixed("scaler", encoder.scaler),
        **_prefixed("classifier", model.classifier),
        "tree_starts": encoder.ensemble.starts,
        "shap_axes": encoder.shap_axes,
        "feature_axes": encoder.feature_axes,
        "origin": encoder.origin,
        "importance": model.importance,
        **({} if model.effects is None else {"effects": model.effects}),
        **({} if model.abundance is None else {"abundance": model.abundance}),
    }
    document = {
        "summary": {name: summary[name] for name in _SHARED_SUMMARY},
        "feature_names": model.feature_names.tolist(),
        "transform": model.transform,
        "terms": [plain(term._asdict()) for term in model.terms],
        "intercept": float(encoder.ensemble.intercept),
        "log_odds": encoder.log_odds,
        "envelope": model.envelope._asdict(),
        "classifier": type(model.classifier).__name__.lower(),
    }
    return document, arrays


def _stored_cases(findings: Findings, identity: str) -> Stored:
    arrays, tables = {"coordinates": findings.coordinates}, dict[str, list[Any]]()
    for name, table in findings.tables.items():
        tables[name] = []
        for position, (heading, column) in enumerate(table.items()):
            if numeric := pd.api.types.is_numeric_dtype(column):
                arrays[f"table.{name}.{position}"] = column.to_numpy()
            tables[name].append([heading, None if numeric else column.tolist()])
    return {"model": identity, "summary": findings.summary, "tables": tables}, arrays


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


def read_run(run: str | Path, *, cases: bool = True) -> Findings:
    """A model that has no cases beside it has no tables. Beside another run's cases, a folder is refused."""
    path = model_path(run)
    with _opened(path) as (document, arrays):
        model = _model(document, arrays)
        if document["format_version"] == 1:
            return _with_cases(model, document, arrays)._replace(model_holds_cases=True)
        alone, identity = Findings(document["summary"], {}, np.empty((0, 0), np.float32), model), _identity(arrays)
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


def _prefixed(prefix: str, fields: Any) -> dict[str, np.ndarray]:
    return {f"{prefix}.{name}": array for name, array in fields._asdict().items()}


def _gathered(prefix: str, kind: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    return kind(*(arrays[f"{prefix}.{name}"] for name in kind._fields))


def _model(document: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> SubtypeModel:
    names = np.array(document["feature_names"], object)
    ensemble = Ensemble(_gathered("nodes", Nodes, arrays), arrays["tree_starts"], document["intercept"], len(names))
    views = (arrays[name] for name in ("shap_axes", "feature_axes", "origin"))
    encoder = Encoder(ensemble, document["log_odds"], _gathered("scaler", Scaler, arrays), *views)
    model = SubtypeModel(
        names,
        document["transform"],
        [Term(**term) for term in document["terms"]],
        arrays.get("effects"),
        encoder,
        arrays["importance"],
        Envelope(**document["envelope"]),
        _gathered("classifier", _CLASSIFIERS[document["classifier"]], arrays),
        arrays.get("abundance"),
    )
    _require_consistent(model)
    return model


def _with_cases(model: SubtypeModel, document: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Findings:
    tables = {name: _table(name, columns, arrays) for name, columns in document["tables"].items()}
    return Findings(document["summary"], tables, arrays["coordinates"], model)


def _table(name: str, columns: list[Any], arrays: Mapping[str, np.ndarray]) -> pd.DataFrame:
    cells = (arrays[f"table.{name}.{at}"] if text is None else text for at, (_, text) in enumerate(columns))
    return pd.DataFrame(dict(zip((heading for heading, _ in columns), cells, strict=True)))


def _require_consistent(model: SubtypeModel) -> None:
    """Kernels do not check their indices, so a model from a file is checked here."""
    ensemble, n_features = model.encoder.ensemble, len(model.feature_names)
    nodes, starts = ensemble.nodes, ensemble.starts
    sound = starts[0] == 0 and len(starts) > 1 and starts.dtype == np.int64
    sound &= all(
        part.shape == (starts[-1],) and part.dtype == kind for part, kind in zip(nodes, NODE_TYPES, strict=True)
    )
    sound &= nodes.feature.min() >= 0 and nodes.feature.max() < n_features
    sound &= all(part.shape == (n_features,) for part in (*model.encoder.scaler, model.importance))
    for tree in map(ensemble.tree, range(ensemble.n_trees)):
        splits = np.flatnonzero(tree.left != LEAF)
        sound &= np.array_equal(np.sort(tree.left[splits]), np.arange(1, len(tree.left), 2))
        sound &= len(tree.left) % 2 == 1 and bool((tree.left[splits] > splits).all())
    if not (sound and len(model.encoder.shap_axes) == len(ensemble.used_features())):
        raise ValueError("its trees or arrays do not fit together")
