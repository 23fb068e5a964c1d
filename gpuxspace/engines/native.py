"""The native engine: this package's own kernels."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from gpuxspace.choices import Linkage
from gpuxspace.cluster import indices
from gpuxspace.cluster.hierarchy import cut
from gpuxspace.cluster.linkage import linkage as link
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device, slices, to_host
from gpuxspace.device.team import Array
from gpuxspace.embed import isomap, repulsion, tsne
from gpuxspace.embed.shared import EmbeddingSpace
from gpuxspace.engines.protocol import Computed, Indices
from gpuxspace.linalg.space import Space
from gpuxspace.parallel.workers import Shared, Workers
from gpuxspace.trees.binning import Bins, bin_features, bin_in_blocks
from gpuxspace.trees.ensemble import Ensemble
from gpuxspace.trees.explanations import Explanations
from gpuxspace.trees.forest import Grove, Growth, Model, grow_trees, joined
from gpuxspace.trees.treeshap import tree_shap


class NativeEngine:
    has_own_threads: ClassVar[bool] = False
    shares_products: ClassVar[bool] = True
    training_bytes: ClassVar[int] = 1

    def __init__(self, device: Device) -> None:
        self.device = device

    def forest(self, rows: Rows, is_case: np.ndarray, growth: Growth, workers: Workers) -> Computed[Model]:
        name = f"bins of {rows.shape[1]} features on {self.device.ordinal}"  # A run bins the screened ones, and all.
        bins = rows.memo.remembered(name, lambda: self._binned(rows, growth.edges))
        if workers.remote:
            bins = Bins(*map(to_host, bins))
        shares = slices(growth.trees, math.ceil(growth.trees / workers.count))
        groves = workers.map(_grow_share, Shared((bins, is_case, growth)), shares)
        return Computed(joined(list(groves), rows.shape[1]))

    def _binned(self, rows: Rows, edges: Array | None) -> Bins:
        if rows.are_as_stored:
            return bin_features(self.device, rows.values(self.device), edges)
        return bin_in_blocks(self.device, rows.shape, lambda positions: rows.subset(positions).values(self.device))

    def explain(self, ensemble: Ensemble, values: Array, rows: np.ndarray) -> Computed[Explanations]:
        return Computed(tree_shap(self.device, ensemble, values, rows))

    def cluster(self, space: Space, ks: Sequence[int], linkage: Linkage) -> Computed[dict[int, np.ndarray]]:
        tree = link(self.device, space, linkage)
        return Computed({k: cut(tree, k) for k in ks})

    def pca(self, space: EmbeddingSpace) -> Computed[Array]:
        return Computed(space.plane)

    def isomap(self, space: EmbeddingSpace) -> Computed[Array]:
        changes = _above(space, isomap.MAX_EXACT, "isomap", "landmarks")
        return Computed(isomap.isomap(space, space.neighbours), approximations=changes)

    def tsne(self, space: EmbeddingSpace, seed: int) -> Computed[Array]:
        changes = _above(space, repulsion.MAX_EXACT[self.device.name], "tsne", "repulsion interpolated on a grid")
        return Computed(tsne.tsne(space, space.neighbours, space.plane, seed), approximations=changes)

    def indices(self, space: Space, labels: np.ndarray) -> Computed[Indices]:
        changes = _above(space, indices.MAX_EXACT_SILHOUETTE, "silhouette", "a subsample")
        scores = Indices(*indices.centroid_indices(space, labels), indices.silhouette(space, labels))
        return Computed(scores, approximations=changes)


def _above(space: Space, limit: int, stage: str, method: str) -> dict[str, str]:
    return {stage: f"{method}, above {limit:,} cases"} if space.n > limit else {}


def _grow_share(device: Device, shared: tuple[Bins, np.ndarray, Growth], which: slice) -> Grove:
    bins, is_case, growth = shared
    return grow_trees(device, Bins(*map(device.put, bins)), is_case, growth, which)
