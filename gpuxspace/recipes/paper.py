"""The paper's recipe: fully grown trees, TreeSHAP, and agglomerative clustering of the cases' explanations."""

import logging
from collections.abc import Mapping

import numpy as np

from gpuxspace.cluster.hierarchy import by_size, cut
from gpuxspace.cluster.linkage import FEW_POINTS
from gpuxspace.cluster.prototypes import Prototypes, micro_tree
from gpuxspace.cohort.moments import Scaler
from gpuxspace.device.devices import Device, to_host
from gpuxspace.embed.shared import EmbeddingSpace
from gpuxspace.engines.runner import Runner
from gpuxspace.linalg.eigen import ROUGH
from gpuxspace.linalg.pca import pca
from gpuxspace.linalg.space import Space
from gpuxspace.options import Settings
from gpuxspace.recipes.background import Background
from gpuxspace.recipes.encoder import Encoded, Encoder
from gpuxspace.recipes.fitted import FittedAssay, FittedRecipe, Partition
from gpuxspace.recipes.foil import with_foil
from gpuxspace.recipes.preparation import Prepared, is_exact
from gpuxspace.recipes.views import View, transform_views
from gpuxspace.trees.explanations import Explanations
from gpuxspace.trees.forest import Growth

_NODE_ROWS_PER_SECOND = 1e9  # for one core
_LONG = 30  # seconds

log = logging.getLogger("gpuxspace")


def fit_paper(
    runner: Runner, prepared: Prepared, settings: Settings, backgrounds: Mapping[str, Background] = {}
) -> FittedRecipe:
    """The controls only train the model, so there is no use for a background."""
    device, clock, tuning = runner.device, runner.clock, settings.parameters
    samples, part = prepared.everyone, prepared.part
    exact = is_exact(samples, tuning.size)

    learnt = with_foil(device, part, settings.seed) if exact or not samples.has_controls else samples
    growth = Growth(settings.n_trees, settings.seed, groups=learnt.groups, edges=prepared.edges)
    model = runner.train(learnt.rows, learnt.is_case, growth, tuning.boosting)
    del learnt
    _announce_treeshap(runner, int(model.ensemble.starts[-1]), len(samples.cases))
    explanations = runner.explain(model.ensemble, part.values, part.cases)
    space = explanation_space(device, explanations)
    if exact and space.has_gram and space.n > FEW_POINTS and runner.engine.shares_products:
        with clock.stage("clustering"):
            _ = space.gram  # Ward needs it, and the principal components below then come almost free.

    with clock.stage("views"):
        count = tuning.views.paper_components if exact else tuning.views.micro_cluster_components
        views = [_principal_view(space, len(explanations.columns), count)]
        scaler = Scaler.of(prepared.moments)
        encoder = Encoder(model.ensemble, model.log_odds, scaler, tuning.views.max_score, views)

    if exact:
        coordinates = transform_views(device, views, {"explanations": explanations.values})
        encoded = Encoded(coordinates, encoder.probability(explanations))
        clusters = runner.run("clustering", runner.engine.cluster, space, settings.ks, settings.linkage)
        partitions = {k: _partition(coordinates, clusters[k], slice(None), coordinates) for k in settings.ks}
    else:
        encoded = encoder.encode_all(runner, samples.rows.subset(samples.cases))
        partitions = _by_micro_clusters(runner, encoded.coordinates, settings)
    assay = FittedAssay(prepared.assays[0], encoder, model, np.arange(samples.size), explanations, encoded.p_case)
    return FittedRecipe([assay], partitions, encoded.coordinates, encoded.coordinates)


def explanation_space(device: Device, explanations: Explanations) -> EmbeddingSpace:
    """A model without a split explains every case by the same nothing."""
    if len(explanations.columns):
        return EmbeddingSpace(device, explanations.values)
    return EmbeddingSpace(device, device.xp.zeros((len(explanations.values), 1), np.float32))


def _principal_view(space: Space, n_used_features: int, count: int) -> View:
    axes = to_host(pca(space, count, ROUGH).axes)
    origin = (to_host(space.mean) @ axes).astype(np.float32)
    return View("explanations", "explanations", axes[:n_used_features], origin, unit_length=False)


def _by_micro_clusters(runner: Runner, coordinates: np.ndarray, settings: Settings) -> dict[int, Partition]:
    count = settings.parameters.size.micro_clusters
    how = f"{count:,} micro-clusters in {coordinates.shape[1]} principal components of the explanations"
    runner.clock.approximate("clustering", how)
    with runner.clock.stage("clustering"):
        tree = micro_tree(runner.device, coordinates, settings.linkage, count)
        return {k: _partition(tree.seeds, cut(tree.linkage, k), tree.members, coordinates) for k in settings.ks}


def _partition(
    points: np.ndarray, clusters: np.ndarray, point_of_case: np.ndarray | slice, coordinates: np.ndarray
) -> Partition:
    """From the clusters of some points, each of which stands for one case or several."""
    labels = by_size(clusters[point_of_case])
    renumbered = np.empty_like(clusters)
    renumbered[point_of_case] = labels
    prototypes = Prototypes(points, renumbered)
    return Partition(labels, prototypes.confidence(coordinates, labels), prototypes)


def _announce_treeshap(runner: Runner, nodes: int, cases: int) -> None:
    seconds = nodes * cases / (_NODE_ROWS_PER_SECOND * runner.device.threads)
    if seconds > _LONG and runner.device.name == "cpu" and not runner.clock.quiet:
        size = f"{cases:,} cases through {nodes:,} nodes should take about {max(1, seconds / 60):.0f} min"
        log.warning("TreeSHAP of %s; the default recipe bounds its trees", size)
