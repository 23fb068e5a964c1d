"""What a recipe yields."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from gpuxspace.cluster.mixture import Mixture
from gpuxspace.cluster.prototypes import Prototypes
from gpuxspace.cohort.case_control import AssaySamples
from gpuxspace.engines.runner import Runner
from gpuxspace.options import Settings
from gpuxspace.recipes.background import Background
from gpuxspace.recipes.encoder import Encoder
from gpuxspace.recipes.preparation import Prepared
from gpuxspace.recipes.views import spans
from gpuxspace.trees.explanations import Explanations
from gpuxspace.trees.forest import Model

Classifier = Mixture | Prototypes


class Partition(NamedTuple):
    labels: np.ndarray  # for each case
    confidence: np.ndarray
    classifier: Classifier
    not_converged: tuple[str, ...] = ()  # the fits that stopped at their limit of steps


class FittedAssay(NamedTuple):
    part: AssaySamples  # of the prepared samples
    encoder: Encoder
    model: Model
    trained_on: np.ndarray  # the samples that the model saw
    explanations: Explanations  # of the part's cases
    p_case: np.ndarray  # of every case; NaN where it lacks the assay
    screened: np.ndarray | None = None  # the features that it saw, if not all
    background: Background | None = None  # of those features
    min_leaf: int = 1


class FittedRecipe(NamedTuple):
    """An encoder for each assay, and a partition of the cases for each k."""

    assays: list[FittedAssay]
    partitions: dict[int, Partition]
    measured: np.ndarray  # every case's coordinates; NaN for an assay that it lacks
    coordinates: np.ndarray  # the same, without gaps
    linear: np.ndarray | None = None  # the prepared cases in views of the features, where a gap is no artefact of trees

    @property
    def blocks(self) -> dict[str, slice]:
        """Each assay's coordinates."""
        return blocks_of(self.assays)

    @property
    def lacks_an_assay(self) -> np.ndarray:
        return np.isnan(self.measured).any(axis=1)

    @property
    def screened(self) -> np.ndarray | None:
        """The features that it saw, if not all."""
        if all(assay.screened is None for assay in self.assays):
            return None
        columns = [(np.arange(each.part.span.start, each.part.span.stop), each.screened) for each in self.assays]
        return np.concatenate([every if seen is None else every[seen] for every, seen in columns])

    @property
    def backgrounds(self) -> dict[str, Background]:
        return {each.part.name: each.background for each in self.assays if each.background is not None}


def blocks_of(assays: Sequence[FittedAssay]) -> dict[str, slice]:
    own = spans([assay.encoder.width for assay in assays])
    return {assay.part.name: span for assay, span in zip(assays, own, strict=True) if assay.encoder.width}


class Recipe(Protocol):
    def __call__(
        self, runner: Runner, prepared: Prepared, settings: Settings, backgrounds: Mapping[str, Background] = {}
    ) -> FittedRecipe:
        """The `backgrounds` are from an earlier fit on the same controls and the same values of each feature."""
