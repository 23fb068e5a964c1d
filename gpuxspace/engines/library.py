"""The library engine: cuML on a GPU and scikit-learn on the CPU, through the same calls, and xgboost's TreeSHAP."""

import math
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

from gpuxspace.choices import Linkage
from gpuxspace.cluster.hierarchy import cut
from gpuxspace.cluster.indices import centroid_indices
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device, slices, to_host
from gpuxspace.device.memory import require_host_memory
from gpuxspace.device.team import Array
from gpuxspace.embed import isomap, tsne
from gpuxspace.embed.shared import EmbeddingSpace
from gpuxspace.engines.native import NativeEngine
from gpuxspace.engines.protocol import Computed, Indices
from gpuxspace.errors import InputError
from gpuxspace.linalg.space import Space
from gpuxspace.parallel.workers import Workers
from gpuxspace.trees.contribs import library_shap, require_xgboost
from gpuxspace.trees.ensemble import Ensemble, Nodes
from gpuxspace.trees.explanations import Explanations
from gpuxspace.trees.forest import Growth, Model, in_bag
from gpuxspace.trees.growing import BOOTSTRAP_SHARE
from gpuxspace.trees.importing import to_ensemble

_CUML_BINS = 128
_GROUP_DRAWS = 20  # Each is a fit of its own.


class LibraryEngine:
    has_own_threads: ClassVar[bool] = True
    shares_products: ClassVar[bool] = False
    training_bytes: ClassVar[int] = 2

    def __init__(self, device: Device) -> None:
        self.device = device
        self.native = NativeEngine(device)  # for what cuML lacks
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

    def forest(self, rows: Rows, is_case: np.ndarray, growth: Growth, workers: Workers) -> Computed[Model]:
        values = rows.values(self.device)
        if self.rapids and self.device.xp.isnan(values).any():
            raise InputError("cuML's forest cannot take missing values; use --engine native or --model xgboost")
        if growth.groups is None:
            return Computed(Model(self._forest(values, is_case, growth), None), self.library)
        # Both libraries draw by row, so each share of the trees is given only some of the groups.
        rng, trees = np.random.default_rng(growth.seed), list[Nodes]()
        for share in slices(growth.trees, math.ceil(growth.trees / _GROUP_DRAWS)):
            drawn = np.flatnonzero(in_bag(growth.groups, is_case, BOOTSTRAP_SHARE, rng))
            own = Growth(share.stop - share.start, int(rng.integers(2**31)), growth.min_leaf)
            part = self._forest(values[self.device.put(drawn)], is_case[drawn], own)
            part.nodes.value[:] *= own.trees / growth.trees
            trees += map(part.tree, range(own.trees))
        return Computed(Model(Ensemble.of(trees, rows.shape[1]), None), self.library)

    def _forest(self, values: Array, is_case: np.ndarray, growth: Growth) -> Ensemble:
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
        return to_ensemble(forest.fit(values, self.device.put(is_case, np.int32)))

    def explain(self, ensemble: Ensemble, values: Array, rows: np.ndarray) -> Computed[Explanations]:
        explanations, fault = library_shap(self.device, ensemble, values, rows)
        if fault:
            return Computed(explanations, approximations={"treeshap": f"exact, but by gpuxspace's kernel: {fault}"})
        return Computed(explanations, "xgboost")

    def cluster(self, space: Space, ks: Sequence[int], linkage: Linkage) -> Computed[dict[int, np.ndarray]]:
        if self.rapids and linkage != "single":  # cuML accepts other linkages, and refuses them when it fits.
            return self.native.cluster(space, ks, linkage)
        if linkage != "single":
            require_host_memory(8 * space.n**2, f"scikit-learn's {linkage} linkage of {space.n:,} cases")
        clusterer = self._call(
            "cluster.AgglomerativeClustering",
            n_clusters=1,
            linkage=linkage,
            gpu={"connectivity": "pairwise"},  # Its default, a neighbour graph, is approximate.
            cpu={"compute_full_tree": True},
        )
        children = to_host(clusterer.fit(space.points).children_)
        return Computed({k: cut(children, k) for k in ks}, self.library)

    def pca(self, space: EmbeddingSpace) -> Computed[Array]:
        reducer = self._call("decomposition.PCA", n_components=2, gpu={}, cpu={"random_state": 0})
        return Computed(reducer.fit_transform(self._points(space)), self.library)

    def isomap(self, space: EmbeddingSpace) -> Computed[Array]:
        if self.rapids:
            return self.native.isomap(space)
        keywords = {"n_neighbors": min(isomap.NEIGHBOURS, space.n - 1), "n_jobs": self.device.threads}
        embedder = self._call("manifold.Isomap", gpu={}, cpu=keywords)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It bridges a disconnected graph, as we do, and says so at length.
            return Computed(embedder.fit_transform(space.points), self.library)

    def tsne(self, space: EmbeddingSpace, seed: int) -> Computed[Array]:
        perplexity = tsne.fitting_perplexity(tsne.PERPLEXITY, space.n)
        embedder = self._call(
            "manifold.TSNE",
            perplexity=perplexity,
            init="pca",
            random_state=seed,
            # cuML's adaptive mode would override the number of neighbours that the perplexity needs.
            gpu={
                "learning_rate_method": "none",
                "learning_rate": max(space.n / 12, 200.0),
                "n_neighbors": min(tsne.neighbours_needed(perplexity) + 1, space.n),
            },
            cpu={"n_jobs": self.device.threads},
        )
        return Computed(embedder.fit_transform(self._points(space)), self.library)

    def indices(self, space: Space, labels: np.ndarray) -> Computed[Indices]:
        classes = self.device.put(labels, np.int32)
        silhouette = float(self._call("metrics.cluster.silhouette_score", space.points, classes, gpu={}, cpu={}))
        if self.rapids:
            return Computed(Indices(*centroid_indices(space, labels), silhouette), "gpuxspace + cuML")
        from sklearn.metrics import calinski_harabasz_score, davies_bouldin_score

        davies_bouldin = float(davies_bouldin_score(space.points, labels))
        calinski_harabasz = float(calinski_harabasz_score(space.points, labels))
        return Computed(Indices(davies_bouldin, calinski_harabasz, silhouette), self.library)

    def _points(self, space: Space) -> Array:
        """Both libraries need two columns. cuML's PCA builds p × p matrices, so wide data go in as n coordinates."""
        xp = self.device.xp
        if self.rapids and space.has_gram and space.dimensions > space.n:
            values, vectors = xp.linalg.eigh(space.gram)
            return vectors * (xp.sqrt(xp.maximum(values, 0)) / np.float32(space.scale))
        return space.points if space.dimensions > 1 else xp.pad(space.points, ((0, 0), (0, 1)))
