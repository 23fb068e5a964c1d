"""What an engine does."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from gpuxspace.choices import Linkage
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device
from gpuxspace.device.team import Array
from gpuxspace.embed.shared import EmbeddingSpace
from gpuxspace.linalg.space import Space
from gpuxspace.parallel.workers import Workers
from gpuxspace.trees.ensemble import Ensemble
from gpuxspace.trees.explanations import Explanations
from gpuxspace.trees.forest import Growth, Model

Value = TypeVar("Value")


class Computed(NamedTuple, Generic[Value]):
    """A stage's result, and how it was reached."""

    value: Value
    by: str = "gpuxspace"
    approximations: Mapping[str, str] = {}  # changes of method, by stage


class Indices(NamedTuple):
    davies_bouldin: float
    calinski_harabasz: float
    silhouette: float


class Engine(Protocol):
    device: Device

    has_own_threads: ClassVar[bool]  # If so, its fits cannot run side by side.
    shares_products: ClassVar[bool]  # Its stages reuse a space's Gram matrix and neighbours.
    training_bytes: ClassVar[int]  # for each value of the matrix

    def __init__(self, device: Device) -> None: ...

    def forest(self, rows: Rows, is_case: np.ndarray, growth: Growth, workers: Workers) -> Computed[Model]:
        """Train a random forest. An engine that can divide the trees hands the shares to `workers`."""

    def explain(self, ensemble: Ensemble, values: Array, rows: np.ndarray) -> Computed[Explanations]: ...

    def cluster(self, space: Space, ks: Sequence[int], linkage: Linkage) -> Computed[dict[int, np.ndarray]]: ...

    def pca(self, space: EmbeddingSpace) -> Computed[Array]: ...

    def isomap(self, space: EmbeddingSpace) -> Computed[Array]: ...

    def tsne(self, space: EmbeddingSpace, seed: int) -> Computed[Array]: ...

    def indices(self, space: Space, labels: np.ndarray) -> Computed[Indices]: ...
