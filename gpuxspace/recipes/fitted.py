"""What a recipe yields."""

from typing import NamedTuple, Protocol

import numpy as np

from gpuxspace.cluster.mixture import Mixture
from gpuxspace.cluster.prototypes import Prototypes
from gpuxspace.engines.runner import Runner
from gpuxspace.options import Settings
from gpuxspace.recipes.background import Background
from gpuxspace.recipes.encoder import Encoded, Encoder
from gpuxspace.recipes.preparation import Prepared
from gpuxspace.trees.explanations import Explanations
from gpuxspace.trees.forest import Model

Classifier = Mixture | Prototypes


class Partition(NamedTuple):
    labels: np.ndarray  # for each case
    confidence: np.ndarray
    classifier: Classifier
    not_converged: tuple[str, ...] = ()  # the fits that stopped at their limit of steps


class FittedRecipe(NamedTuple):
    """The encoder's named views, and a partition of the cases for each k."""

    encoder: Encoder
    partitions: dict[int, Partition]
    encoded: Encoded  # of every case
    model: Model
    trained_on: np.ndarray  # the samples that the model saw
    explanations: Explanations  # of the prepared cases
    linear: np.ndarray | None = None  # those cases in views of the features alone, where a gap is no artefact of trees
    screened: np.ndarray | None = None  # the features that it saw, if not all
    background: Background | None = None  # of those features


class Recipe(Protocol):
    def __call__(
        self, runner: Runner, prepared: Prepared, settings: Settings, background: Background | None = None
    ) -> FittedRecipe:
        """`background` is from an earlier fit on the same controls and the same values of each feature."""
