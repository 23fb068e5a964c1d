"""`model.npz`: everything a run found, as plain arrays and one JSON document. Nothing in it is pickled."""

import json
import zipfile
from collections.abc import Mapping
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

FORMAT_VERSION = 1
FILE_NAME = "model.npz"

_CLASSIFIERS: dict[str, Any] = {"mixture": Mixture, "prototypes": Prototypes}


def write_archive(findings: Findings, path: Path) -> None:
    model, encoder = findings.model, findings.model.encoder
    arrays: dict[str, Any] = {
        **_prefixed("nodes", encoder.ensemble.nodes),
        **_prefixed("scaler", encoder.scaler),
        **_prefixed("classifier", model.classifier),
        "tree_starts": encoder.ensemble.starts,
        "shap_axes": encoder.shap_axes,
        "feature_axes": encoder.feature_axes,
        "origin": encoder.origin,
        "importance": model.importance,
        "coordinates": findings.coordinates,
        **({} if model.effects is None else {"effects": model.effects}),
    }
    tables: dict[str, list[Any]] = {}
    for name, table in findings.tables.items():
        tables[name] = []
        for position, (heading, column) in enumerate(table.items()):
            if numeric := pd.api.types.is_numeric_dtype(column):
                arrays[f"table.{name}.{position}"] = column.to_numpy()
            tables[name].append([heading, None if numeric else column.tolist()])
    document = {
        "format_version": FORMAT_VERSION,
        "summary": findings.summary,
        "tables": tables,
        "feature_names": model.feature_names.tolist(),
        "transform": model.transform,
        "terms": [plain(term._asdict()) for term in model.terms],
        "intercept": float(encoder.ensemble.intercept),
        "log_odds": encoder.log_odds,
        "envelope": model.envelope._asdict(),
        "classifier": type(model.classifier).__name__.lower(),
    }
    np.savez(path, document=np.frombuffer(json.dumps(document).encode(), np.uint8), **arrays)


def read_archive(run: str | Path) -> Findings:
    given = Path(run).expanduser()
    path = given if given.is_file() else given / FILE_NAME
    if not path.is_file():
        fault = f" is not a run folder: it has no {FILE_NAME}" if given.exists() else ": no such folder"
        raise InputError(f"{run}{fault}")
    try:
        with np.lib.npyio.NpzFile(path.open("rb"), own_fid=True, allow_pickle=False) as arrays:
            document = json.loads(arrays["document"].tobytes())
            if document["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {document['format_version']}, but this release reads up to "
                    f"{FORMAT_VERSION}; upgrade gpuxspace"
                )
            return _findings(document, dict(arrays))
    except InputError:
        raise
    except (OSError, EOFError, ValueError, LookupError, TypeError, NotImplementedError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged: {type(error).__name__}: {error}") from error


def _prefixed(prefix: str, fields: Any) -> dict[str, np.ndarray]:
    return {f"{prefix}.{name}": array for name, array in fields._asdict().items()}


def _gathered(prefix: str, kind: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    return kind(*(arrays[f"{prefix}.{name}"] for name in kind._fields))


def _findings(document: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Findings:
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
    )
    _require_consistent(model)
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
