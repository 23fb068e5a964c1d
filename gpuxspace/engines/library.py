"""The library engine: cuML on a GPU and scikit-learn on the CPU, through the same calls, and xgboost's TreeSHAP."""

import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device, to_host
from gpuxspace.device.memory import require_host_memory
from gpuxspace.device.team import Array
from gpuxspace.device.workers import Workers
from gpuxspace.engines.native import Engine, View
from gpuxspace.errors import InputError
from gpuxspace.geometry import isomap, tsne
from gpuxspace.geometry.hierarchy import cut
from gpuxspace.geometry.space import Space
from gpuxspace.trees.contribs import library_shap, require_xgboost
from gpuxspace.trees.forest import Growth, Model
from gpuxspace.trees.importing import to_ensemble

_CUML_BINS = 128


class LibraryEngine(Engine):
    name = "library"
    explainer = "xgboost"
    shap_on = staticmethod(library_shap)

    def __init__(self, device: Device, model: str = "forest", workers: Workers | None = None) -> None:
        super().__init__(device, model, workers)
        self.rapids = device.name == "cuda"
        self.package, self.library = ("cuml", "cuML") if self.rapids else ("sklearn", "scikit-learn")
        try:
            import_module(self.package)
        except ImportError as error:
            raise InputError(
                f'the library engine needs cuML on a GPU; in the gpuxspace folder, run pip install ".[rapids]"'
                f" ({error})"
            ) from error
        device.keep_pool()
        require_xgboost(device)

    def _call(self, path: str, *arguments: Any, gpu: dict[str, Any], cpu: dict[str, Any], **common: Any) -> Any:
        module, name = path.rsplit(".", 1)
        function = getattr(import_module(f"{self.package}.{module}"), name)
        self.device.make_room()
        return function(*arguments, **common, **(gpu if self.rapids else cpu))

    def forest(self, rows: Rows, is_case: np.ndarray, growth: Growth) -> Model:
        with self.clock.stage("forest", self.library), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Some inputs do not have OOB")
            values = rows.values(self.device)
            if self.rapids and self.device.xp.isnan(values).any():
                raise InputError("cuML's forest cannot take missing values; use --engine native or --model xgboost")
            forest = self._call(
                "ensemble.RandomForestClassifier",
                n_estimators=growth.trees,
                min_samples_leaf=growth.min_leaf,
                class_weight="balanced",
                random_state=growth.seed,
                # More than one stream makes cuML's forest vary from run to run.
                gpu={"max_depth": None, "n_bins": min(_CUML_BINS, len(values)), "n_streams": 1},
                cpu={"n_jobs": self.device.teams(growth.trees)},
            )
            return Model(to_ensemble(forest.fit(values, self.device.put(is_case, np.int32))), None)

    def cluster(self, space: Space, ks: Sequence[int], method: str) -> dict[int, np.ndarray]:
        if self.rapids and method != "single":  # cuML accepts other linkages, and refuses them when it fits.
            return super().cluster(space, ks, method)
        if not self.rapids and method != "single":
            require_host_memory(8 * space.n**2, f"scikit-learn's {method} linkage of {space.n:,} cases")
        with self.clock.stage("clustering", self.library):
            clusterer = self._call(
                "cluster.AgglomerativeClustering",
                n_clusters=1,
                linkage=method,
                gpu={"connectivity": "pairwise"},  # Its default, a neighbour graph, is approximate.
                cpu={"compute_full_tree": True},
            )
            children = to_host(clusterer.fit(space.points).children_)
            return {k: cut(children, k) for k in ks}

    def pca(self, view: View) -> Array:
        with self.clock.stage("pca", self.library):
            reducer = self._call("decomposition.PCA", n_components=2, gpu={}, cpu={"random_state": 0})
            return reducer.fit_transform(self._points(view))

    def isomap(self, view: View) -> Array:
        if self.rapids:
            return super().isomap(view)
        with self.clock.stage("isomap", self.library), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It bridges a disconnected graph, as we do, and says so at length.
            keywords = {"n_neighbors": min(isomap.NEIGHBOURS, view.n - 1), "n_jobs": self.device.threads}
            return self._call("manifold.Isomap", gpu={}, cpu=keywords).fit_transform(view.points)

    def tsne(self, view: View, seed: int) -> Array:
        perplexity = tsne.fitting_perplexity(tsne.PERPLEXITY, view.n)
        with self.clock.stage("tsne", self.library):
            embedder = self._call(
                "manifold.TSNE",
                perplexity=perplexity,
                init="pca",
                random_state=seed,
                # cuML's adaptive mode would override the number of neighbours that the perplexity needs.
                gpu={
                    "learning_rate_method": "none",
                    "learning_rate": max(view.n / 12, 200.0),
                    "n_neighbors": min(tsne.neighbours_needed(perplexity) + 1, view.n),
                },
                cpu={"n_jobs": self.device.threads},
            )
            return embedder.fit_transform(self._points(view))

    def indices(self, space: Space, labels: np.ndarray) -> tuple[float, float, float]:
        with self.clock.stage("indices", "gpuxspace + cuML" if self.rapids else self.library):
            if self.rapids:
                return super().indices(space, labels)
            from sklearn.metrics import calinski_harabasz_score, davies_bouldin_score

            scores = (float(score(space.points, labels)) for score in (davies_bouldin_score, calinski_harabasz_score))
            return next(scores), next(scores), self.silhouette(space, labels)

    def silhouette(self, space: Space, labels: np.ndarray) -> float:
        classes = self.device.put(labels, np.int32)
        return float(self._call("metrics.cluster.silhouette_score", space.points, classes, gpu={}, cpu={}))

    def _points(self, view: View) -> Array:
        """Both libraries need two columns. cuML's PCA builds p × p matrices, so wide data go in as n coordinates."""
        xp = self.device.xp
        if self.rapids and view.has_gram and view.dimensions > view.n:
            values, vectors = xp.linalg.eigh(view.gram)
            return vectors * (xp.sqrt(xp.maximum(values, 0)) / np.float32(view.scale))
        return view.points if view.dimensions > 1 else xp.pad(view.points, ((0, 0), (0, 1)))


ENGINES = {"native": Engine, "library": LibraryEngine}
