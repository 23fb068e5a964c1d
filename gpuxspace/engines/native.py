"""The native engine, which also defines what an engine does."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device, slices, to_host
from gpuxspace.device.team import Array
from gpuxspace.device.workers import Workers
from gpuxspace.engines.clock import Clock
from gpuxspace.geometry import indices, isomap, repulsion, tsne
from gpuxspace.geometry.hierarchy import cut
from gpuxspace.geometry.linkage import linkage
from gpuxspace.geometry.neighbours import Neighbours, nearest_neighbours
from gpuxspace.geometry.pca import pca
from gpuxspace.geometry.space import Space
from gpuxspace.trees.binning import Bins, bin_features, bin_in_blocks
from gpuxspace.trees.boosting import boost
from gpuxspace.trees.contribs import require_xgboost
from gpuxspace.trees.ensemble import Ensemble
from gpuxspace.trees.forest import Grove, Growth, Model, grow_trees, joined
from gpuxspace.trees.treeshap import Shap, tree_shap

MODELS = ("forest", "xgboost")

Result = TypeVar("Result")
Task = Callable[[Any, "Engine", Any], Result]

_PIECE_VALUES = 1 << 24


class View(Space):
    """A space whose embeddings share one neighbour search and one PCA."""

    @cached_property
    def neighbours(self) -> Neighbours:
        return nearest_neighbours(self, tsne.neighbours_needed())

    @cached_property
    def plane(self) -> Array:
        return pca(self).scores


class Engine:
    name = "native"
    explainer = "gpuxspace"
    shap_on = staticmethod(tree_shap)

    def __init__(self, device: Device, model: str = "forest", workers: Workers | None = None) -> None:
        self.device, self.model = device, model
        self.workers = workers or Workers(device)
        self.clock = Clock(device)
        if model == "xgboost":
            require_xgboost(device)

    @classmethod
    def quiet(cls, device: Device, model: str = "forest") -> Self:
        """An engine for one piece of a larger stage, which neither times nor announces it."""
        engine = cls(device, model)
        engine.clock.quiet = True
        return engine

    def map(self, task: Task[Result], shared: Any, pieces: Iterable[Any], *, small: bool = False) -> Iterator[Result]:
        """Call `task(shared, engine, piece)` among the workers, each with a quiet engine like this one."""
        return self.workers.map(_with_engine, (type(self), self.model, task, shared), pieces, small=small)

    def map_rows(self, task: Task[Result], shared: Any, rows: Rows) -> list[Result]:
        """The same, for each block of rows as a matrix on the device."""
        blocks = map(rows.subset, rows.blocks(self.device.values_streamed))
        return list(
            self.map(_with_values, (task, shared), map(Rows.portable, blocks) if self.workers.remote else blocks)
        )

    def fit(self, rows: Rows, is_case: np.ndarray, growth: Growth) -> Model:
        if self.model == "xgboost":
            with self.clock.stage("boosting", "xgboost"):
                return boost(self.device, rows.values(self.device), is_case, growth)
        return self.forest(rows, is_case, growth)

    def forest(self, rows: Rows, is_case: np.ndarray, growth: Growth) -> Model:
        device, workers = self.device, self.workers

        def binned() -> Bins:
            if rows.is_whole_source:
                return bin_features(device, rows.values(device))
            return bin_in_blocks(device, rows.shape, lambda positions: rows.subset(positions).values(device))

        with self.clock.stage("forest"):
            bins = rows.remembered(f"bins on {device.ordinal}", binned)
            shared = Bins(*map(to_host, bins)) if workers.remote else bins, is_case, growth
            shares = slices(growth.trees, math.ceil(growth.trees / workers.count))
            return joined(list(workers.map(_grow_share, shared, shares)), rows.shape[1])

    def explain(self, ensemble: Ensemble, values: Array, rows: np.ndarray) -> Shap:
        """TreeSHAP of some rows, as a timed stage that the workers share."""
        with self.clock.stage("treeshap", self.explainer) as stage:
            if self.workers.remote:
                shap = self._explain_on_workers(ensemble, values, rows)
            else:
                shap = self.shap_on(self.device, ensemble, values, rows)
            if shap.instead:
                stage.by = self.explainer = Engine.explainer
                self.clock.approximate("treeshap", f"exact, but by gpuxspace's kernel: {shap.instead}")
        return shap

    def _explain_on_workers(self, ensemble: Ensemble, values: Array, rows: np.ndarray) -> Shap:
        columns = ensemble.used_features()
        given = columns if len(columns) else np.array([0])
        size = max(32, min(math.ceil(len(rows) / self.workers.count), _PIECE_VALUES // len(given)))
        blocks, on_device = slices(len(rows), size), self.device.put(given)
        pieces = (to_host(values[self.device.put(rows[block])[:, None], on_device]) for block in blocks)
        out = self.device.xp.empty((len(rows), len(columns)), np.float32)
        for block, part in zip(blocks, self.map(_explain_piece, ensemble.restricted_to(given), pieces), strict=True):
            out[block] = self.device.put(part.values)
        return part._replace(values=out, columns=columns)

    def shap(self, ensemble: Ensemble, values: Array) -> Shap:
        """TreeSHAP of every row, here."""
        return self.shap_on(self.device, ensemble, values, np.arange(len(values)))

    def cluster(self, space: Space, ks: Sequence[int], method: str) -> dict[int, np.ndarray]:
        with self.clock.stage("clustering"):
            tree = linkage(self.device, space, method)
            return {k: cut(tree, k) for k in ks}

    def pca(self, view: View) -> Array:
        with self.clock.stage("pca"):
            return view.plane

    def isomap(self, view: View) -> Array:
        if view.n > isomap.MAX_EXACT:
            self.clock.approximate("isomap", f"landmarks, above {isomap.MAX_EXACT:,} cases")
        with self.clock.stage("isomap"):
            return isomap.isomap(view, view.neighbours)

    def tsne(self, view: View, seed: int) -> Array:
        if view.n > (limit := repulsion.MAX_EXACT[self.device.name]):
            self.clock.approximate("tsne", f"repulsion interpolated on a grid, above {limit:,} cases")
        with self.clock.stage("tsne"):
            return tsne.tsne(view, view.neighbours, view.plane, seed)

    def indices(self, space: Space, labels: np.ndarray) -> tuple[float, float, float]:
        """Davies-Bouldin, Calinski-Harabasz and the silhouette."""
        with self.clock.stage("indices"):
            return (*indices.centroid_indices(space, labels), self.silhouette(space, labels))

    def silhouette(self, space: Space, labels: np.ndarray) -> float:
        if space.n > indices.MAX_EXACT_SILHOUETTE:
            self.clock.approximate("silhouette", f"a sample, above {indices.MAX_EXACT_SILHOUETTE:,} cases")
        return indices.silhouette(space, labels)


def _with_engine(device: Device, order: tuple[type[Engine], str, Task[Result], Any], piece: Any) -> Result:
    kind, model, task, shared = order
    return task(shared, kind.quiet(device, model), piece)


def _with_values(order: tuple[Task[Result], Any], engine: Engine, rows: Rows) -> Result:
    task, shared = order
    return task(shared, engine, rows.values(engine.device))


def _grow_share(device: Device, shared: tuple[Bins, np.ndarray, Growth], which: slice) -> Grove:
    bins, is_case, growth = shared
    return grow_trees(device, Bins(*map(device.put, bins)), is_case, growth, which)


def _explain_piece(ensemble: Ensemble, engine: Engine, values: np.ndarray) -> Shap:
    explained = engine.shap(ensemble, engine.device.put(values))
    return explained._replace(values=to_host(explained.values))
