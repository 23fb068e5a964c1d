"""What every recipe is given, and what it yields."""

from typing import NamedTuple, Protocol

import numpy as np

from gpuxspace.cluster.mixture import Mixture
from gpuxspace.cluster.prototypes import Prototypes
from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.device.team import Array
from gpuxspace.engines.runner import Runner
from gpuxspace.options import Settings
from gpuxspace.parameters import SizeParameters
from gpuxspace.recipes.background import Background
from gpuxspace.recipes.encoder import Encoded, Encoder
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
    fitted_on: np.ndarray  # the samples that the views saw: all of them, unless they are very many
    values: Array  # of `fitted_on`, on the device
    explanations: Explanations  # of the cases among `fitted_on`
    background: Background | None = None


class Recipe(Protocol):
    def __call__(
        self, runner: Runner, samples: CaseControl, settings: Settings, background: Background | None = None
    ) -> FittedRecipe:
        """`background` is from an earlier fit on the same controls and the same values of each feature."""


def samples_fitted(shape: tuple[int, int], limits: SizeParameters) -> int:
    n_samples, n_features = shape
    affordable = max(limits.min_fitted_samples, limits.max_fitted_values // n_features)
    return min(n_samples, limits.max_fitted_samples, affordable)
