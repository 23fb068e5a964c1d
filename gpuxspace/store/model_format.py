"""The keys of `model.npz`. Each is written out here, so that renaming a class or a field cannot change the format."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuxspace.cluster.mixture import Mixture
from gpuxspace.cluster.prototypes import Prototypes
from gpuxspace.cohort.adjustment import Term
from gpuxspace.cohort.moments import Scaler
from gpuxspace.linalg.factors import Factors
from gpuxspace.pipeline.model import AssayModel, SubtypeModel, Subtypes, TrainingRange
from gpuxspace.pipeline.profile import Profile
from gpuxspace.recipes.encoder import Encoder
from gpuxspace.recipes.fusion import Blend
from gpuxspace.recipes.views import View
from gpuxspace.trees.ensemble import LEAF, NODE_TYPES, Ensemble, Nodes

Document = dict[str, Any]
Arrays = Mapping[str, np.ndarray]
Keys = dict[str, str]  # from the stored key to the field

_NODES: Keys = {
    "nodes.left": "left",
    "nodes.feature": "feature",
    "nodes.threshold": "threshold",
    "nodes.missing_left": "missing_left",
    "nodes.cover": "cover",
    "nodes.value": "value",
}
_SCALER: Keys = {"scaler.mean": "mean", "scaler.deviation": "deviation"}
_BLEND: Keys = {"blend.centre": "centre", "blend.matrix": "matrix"}
_PROFILE: Keys = {"profile.features": "features", "profile.means": "means", "profile.variances": "variances"}
_FACTORS: Keys = {"profile.loadings": "loadings", "profile.noise": "noise"}
_TERM: Keys = {"name": "name", "levels": "levels", "centre": "centre"}
_VIEW: Keys = {
    "name": "name",
    "reads": "reads",
    "components": "components",
    "unit_length": "unit_length",
    "weight": "weight",
}
_TRAINING_RANGE: Keys = {
    "spread_low": "spread_low",
    "spread_high": "spread_high",
    "weighted_high": "weighted_high",
    "present_low": "present_low",
    "p_case_low": "p_case_low",
}
_CLASSIFIERS: dict[str, tuple[Any, Keys]] = {
    "mixture": (
        Mixture,
        {"classifier.means": "means", "classifier.whitening": "whitening", "classifier.log_weights": "log_weights"},
    ),
    "prototypes": (Prototypes, {"classifier.points": "points", "classifier.labels": "labels"}),
}
# The views of one input lie side by side.
_AXES = {"explanations": "shap_axes", "features": "feature_axes", "bounded features": "bounded_axes"}


def stored(record: object, keys: Keys) -> dict[str, Any]:
    return {key: getattr(record, field) for key, field in keys.items()}


def fields(entries: Mapping[str, Any], keys: Keys) -> dict[str, Any]:
    return {field: entries[key] for key, field in keys.items()}


def stored_subtypes(subtypes: Subtypes) -> tuple[Document, dict[str, np.ndarray]]:
    name = next(name for name, (kind, _) in _CLASSIFIERS.items() if isinstance(subtypes.classifier, kind))
    arrays = stored(subtypes.classifier, _CLASSIFIERS[name][1]) | {"sizes": subtypes.sizes}
    arrays |= {f"centroids.{at}": own for at, own in enumerate(subtypes.centroids)}
    return {"classifier": name, "sharpness": subtypes.sharpness}, arrays


def restored_subtypes(document: Document, arrays: Arrays) -> Subtypes:
    """Format 1 has only the classifier."""
    kind, keys = _CLASSIFIERS[document["classifier"]]
    centroids = [arrays[f"centroids.{at}"] for at in range(len(under("centroids.", arrays)))]
    sizes = arrays.get("sizes", np.zeros(0, np.int64))
    return Subtypes(kind(**fields(arrays, keys)), document.get("sharpness", 1.0), sizes, centroids)


def with_prefix(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    return {prefix + key: array for key, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}


def stored_model(model: SubtypeModel) -> tuple[Document, dict[str, np.ndarray]]:
    document, arrays = stored_subtypes(model.subtypes)
    document |= {"terms": [stored(term, _TERM) for term in model.terms], "assays": []}
    for at, (entry, own) in enumerate(map(_stored_assay, model.assays)):
        document["assays"].append(entry)
        arrays |= with_prefix(f"assay{at}.", own)
    return document, arrays


def _stored_assay(model: AssayModel) -> tuple[Document, dict[str, np.ndarray]]:
    encoder, views = model.encoder, model.encoder.views
    unread = np.zeros((len(model.feature_names), 0), np.float32)
    axes = {key: [view.axes for view in views if view.reads == reads] for reads, key in _AXES.items()}
    optional = {"effects": model.effects, "abundance": model.abundance}
    arrays = {
        **stored(encoder.ensemble.nodes, _NODES),
        **stored(encoder.scaler, _SCALER),
        **({} if encoder.blend is None else stored(encoder.blend, _BLEND)),
        "tree_starts": encoder.ensemble.starts,
        **{key: np.hstack(parts or [unread]) for key, parts in axes.items()},
        "origin": np.concatenate([view.origin for view in views]),
        "importance": model.importance,
        **{key: array for key, array in optional.items() if array is not None},
    }
    if (profile := model.profile) is not None:
        arrays |= stored(profile, _PROFILE) | stored(profile.factors, _FACTORS)
        arrays["profile.strangeness"] = np.array([profile.usual_strangeness, profile.most_strangeness])
    document = {
        "name": model.name,
        "symbols": None if model.symbols is None else model.symbols.tolist(),
        "feature_names": model.feature_names.tolist(),
        "transform": model.transform,
        "had_controls": model.had_controls,
        "intercept": float(encoder.ensemble.intercept),
        "log_odds": encoder.log_odds,
        "max_score": encoder.max_score,
        "views": [stored(view, _VIEW) for view in views],
        "envelope": stored(model.training_range, _TRAINING_RANGE),
    }
    return document, arrays


def restored_model(document: Document, arrays: Arrays) -> SubtypeModel:
    if document["format_version"] == 1:
        assays = [_restored_assay(document | _implied_by_format_1(document, arrays), arrays)]
    else:
        assays = [_restored_assay(entry, under(f"assay{at}.", arrays)) for at, entry in enumerate(document["assays"])]
    terms = [Term(**fields(term, _TERM)) for term in document["terms"]]
    return SubtypeModel(assays, terms, restored_subtypes(document, arrays))


def _restored_assay(document: Document, arrays: Arrays) -> AssayModel:
    names = np.array(document["feature_names"], object)
    encoder = Encoder(
        ensemble=Ensemble(Nodes(**fields(arrays, _NODES)), arrays["tree_starts"], document["intercept"], len(names)),
        log_odds=document["log_odds"],
        scaler=Scaler(**fields(arrays, _SCALER)),
        max_score=document["max_score"],
        views=_restored_views(document["views"], arrays),
        blend=Blend(**fields(arrays, _BLEND)) if "blend.matrix" in arrays else None,
    )
    model = AssayModel(
        name=document["name"],
        feature_names=names,
        transform=document["transform"],
        effects=arrays.get("effects"),
        encoder=encoder,
        importance=arrays["importance"],
        training_range=TrainingRange(**fields(document["envelope"], _TRAINING_RANGE)),
        abundance=arrays.get("abundance"),
        had_controls=document["had_controls"],
        symbols=None if document["symbols"] is None else np.array(document["symbols"], object),
        profile=_restored_profile(arrays) if "profile.features" in arrays else None,
    )
    _require_consistent(model)
    return model


def _restored_profile(arrays: Arrays) -> Profile:
    usual, most = arrays["profile.strangeness"].tolist()
    factors = Factors(**fields(arrays, _FACTORS))
    return Profile(**fields(arrays, _PROFILE), factors=factors, usual_strangeness=usual, most_strangeness=most)


def _implied_by_format_1(document: Document, arrays: Arrays) -> Document:
    """It had one matrix, and listed no views: each recipe had its own, all with as many components."""
    is_default = document["summary"]["settings"]["recipe"] == "default"
    inputs = {"explanations": "explanations"}
    if is_default:
        inputs |= {"damped features": "features", "weighted features": "features"}
    common = {"components": arrays["shap_axes"].shape[1], "unit_length": is_default, "weight": 1.0}
    views = [{"name": name, "reads": reads, **common} for name, reads in inputs.items()]
    return {"name": "", "symbols": None, "max_score": 5.0, "had_controls": True, "views": views}


def _restored_views(entries: list[Document], arrays: Arrays) -> list[View]:
    views: list[View] = []
    for entry in entries:
        reads, count = entry["reads"], entry["components"]
        first_axis = sum(view.components for view in views if view.reads == reads)
        first_coordinate = sum(view.components for view in views)
        axes = arrays[_AXES[reads]].take(range(first_axis, first_axis + count), axis=1)
        origin = arrays["origin"].take(range(first_coordinate, first_coordinate + count))
        views.append(View(entry["name"], reads, axes, origin, entry["unit_length"], entry["weight"]))
    return views


def _require_consistent(model: AssayModel) -> None:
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
    sound &= model.profile is None or np.isin(model.profile.features, np.arange(n_features)).all()
    widths = {"explanations": len(ensemble.used_features()), "features": n_features, "bounded features": n_features}
    if not (sound and all(len(view.axes) == widths[view.reads] for view in model.encoder.views)):
        raise ValueError("its trees or arrays do not fit together")
