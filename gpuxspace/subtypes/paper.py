"""The paper's recipe: fully grown trees, TreeSHAP, and agglomerative clustering of the cases' explanations."""

import logging

import numpy as np

from gpuxspace.cohort.moments import Scaler, class_moments
from gpuxspace.device.devices import Device, to_host
from gpuxspace.engines.native import Engine, View
from gpuxspace.geometry.eigen import ROUGH
from gpuxspace.geometry.hierarchy import by_size, cut
from gpuxspace.geometry.linkage import FEW_POINTS
from gpuxspace.geometry.pca import pca
from gpuxspace.geometry.prototypes import MICRO_CLUSTERS, Prototypes, micro_tree
from gpuxspace.subtypes.blend import rows_seen
from gpuxspace.subtypes.encoder import Encoded, Encoder, Fit, Partition
from gpuxspace.subtypes.sample import Sample
from gpuxspace.subtypes.settings import Settings
from gpuxspace.trees.forest import Growth
from gpuxspace.trees.treeshap import Shap

MAX_EXACT_CASES, MAX_EXACT_VALUES = 50_000, 1 << 30

_COMPONENTS, _COMPONENTS_IF_CLUSTERED = 26, 58
_NODE_ROWS_PER_SECOND = 1e9  # for one core
_LONG = 30  # seconds

log = logging.getLogger("gpuxspace")


def is_exact(shape: tuple[int, int], n_cases: int) -> bool:
    return n_cases <= MAX_EXACT_CASES and (shape[0] * shape[1] <= MAX_EXACT_VALUES or rows_seen(shape) == shape[0])


def paper(engine: Engine, sample: Sample, settings: Settings) -> Fit:
    device, everyone = engine.device, np.arange(len(sample.is_case))
    exact = is_exact(sample.rows.shape, len(sample.cases))
    seen = everyone if exact else sample.at_most(rows_seen(sample.rows.shape), settings.seed)
    with engine.clock.stage("prepare"):
        part = sample.subset(seen).loaded(device)
    values = part.rows.source
    growth = Growth(settings.trees, settings.seed, groups=sample.groups)
    model = engine.fit((part if exact else sample).rows, sample.is_case, growth)
    _announce_treeshap(engine, int(model.ensemble.starts[-1]), len(sample.cases))
    shap = engine.explain(model.ensemble, values, part.cases)
    space = explanation_space(device, shap)
    if exact and space.has_gram and space.n > FEW_POINTS and engine.name == "native":
        with engine.clock.stage("clustering"):
            _ = space.gram  # Ward needs it, and the principal components below then come almost free.

    with engine.clock.stage("views"):
        scores, axes = map(to_host, pca(space, _COMPONENTS if exact else _COMPONENTS_IF_CLUSTERED, ROUGH))
        origin = (to_host(space.mean) @ axes).astype(np.float32)
        scaler = Scaler.of(class_moments(device, values, part.is_case))
        no_features = np.zeros((values.shape[1], 0), np.float32)
        encoder = Encoder(model.ensemble, model.log_odds, scaler, axes[: len(shap.columns)], no_features, origin)
    if exact:
        points = encoder.place(encoder.project(device, shap.values, None))
        encoded, members = Encoded(points, encoder.probability(shap)), slice(None)
        labelled = engine.cluster(space, settings.ks, settings.linkage)
    else:
        encoded = encoder.encode_all(engine, sample.rows.subset(sample.cases))
        how = f"{MICRO_CLUSTERS:,} micro-clusters in {scores.shape[1]} principal components of the explanations"
        engine.clock.approximate("clustering", how)
        with engine.clock.stage("clustering"):
            points, members, tree = micro_tree(device, encoded.coordinates, settings.linkage)  # type: ignore[assignment]
            labelled = {k: cut(tree, k) for k in settings.ks}
    partitions = {k: _partition(points, labels, members, encoded.coordinates) for k, labels in labelled.items()}
    return Fit(model, everyone, seen, values, shap, encoder, encoded, partitions)


def explanation_space(device: Device, shap: Shap) -> View:
    """A model without a split explains every case by the same nothing."""
    return View(device, shap.values if len(shap.columns) else device.xp.zeros((len(shap.values), 1), np.float32))


def _partition(points: np.ndarray, labels: np.ndarray, members: np.ndarray | slice, every: np.ndarray) -> Partition:
    ordered, renamed = by_size(labels[members]), np.empty_like(labels)
    renamed[members] = ordered
    prototypes = Prototypes(points, renamed)
    return Partition(ordered, prototypes.confidence(every, ordered), prototypes)


def _announce_treeshap(engine: Engine, nodes: int, cases: int) -> None:
    seconds = nodes * cases / (_NODE_ROWS_PER_SECOND * engine.device.threads)
    if seconds > _LONG and engine.device.name == "cpu" and not engine.clock.quiet:
        size = f"{cases:,} cases through {nodes:,} nodes should take about {max(1, seconds / 60):.0f} min"
        log.warning("TreeSHAP of %s; the default recipe bounds its trees", size)
