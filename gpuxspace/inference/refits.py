"""Run the whole recipe again and again: on null draws, for evidence, and on resamples, for stability."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.device.devices import Device, on_gpu, to_host
from gpuxspace.device.progress import tracked
from gpuxspace.device.team import Array
from gpuxspace.engines.runner import Result, Runner, Task
from gpuxspace.inference.null_cohorts import OnePopulation
from gpuxspace.options import Settings
from gpuxspace.parameters import SizeParameters
from gpuxspace.recipes.background import Background
from gpuxspace.recipes.fitted import FittedRecipe
from gpuxspace.recipes.preparation import Prepared
from gpuxspace.recipes.registry import RECIPES
from gpuxspace.trees.binning import bin_edges

NULL_STREAM, RESAMPLE_STREAM = 1, 2  # of random numbers

SMALL_BYTES = 64 << 20  # Up to this size, refits run side by side.

_moving = threading.Lock()


class Subsample(NamedTuple):
    """The samples on which the recipe is refitted: all of them, unless they are many."""

    samples: CaseControl  # with the features that the recipe saw
    positions: np.ndarray  # among the prepared samples
    cases: np.ndarray  # positions among all the cases
    is_whole: bool

    @classmethod
    def of(cls, prepared: Prepared, fit: FittedRecipe, settings: Settings) -> "Subsample":
        limits, part = settings.parameters.size, prepared.part
        # Without the batch's memo, so that these bins do not displace those which the next job can use.
        part = part._replace(rows=part.rows.without_memo().features(fit.screened))
        enough = limits.refitted_samples_per_subtype * settings.ks[-1]
        positions = part.subsample(max(samples_refitted(part.rows.shape, limits), enough), settings.seed)
        cases = prepared.cases[np.isin(part.cases, positions)]
        return cls(part.subset(positions), positions, cases, len(positions) == prepared.everyone.size)


@dataclass
class Original:
    """What every refit starts from. A worker gets it from the host, and moves it to its own device once."""

    samples: CaseControl  # loaded
    settings: Settings
    population: OnePopulation | None = None
    backgrounds: dict[str, Background] = field(default_factory=dict)
    edges: Array | None = None  # of the forest's bins; a null cohort has the same values, and a resample most of them

    def portable(self, runner: Runner) -> "Original":
        return self._moved(to_host) if runner.workers.remote else self

    def on(self, device: Device) -> "Original":
        with _moving:
            if self.edges is None or on_gpu(self.edges) != (device.name == "cuda"):
                moved = self._moved(device.put)
                vars(self).update(vars(moved), edges=bin_edges(device, moved.samples.values))
                device.wait()  # Refits on other streams will read it.
        return self

    def _moved(self, move: Callable[[Array], Array]) -> "Original":
        samples, population = self.samples.holding(move(self.samples.values)), self.population
        return replace(self, samples=samples, population=population and population.moved(move), edges=None)

    def refit(self, runner: Runner, samples: CaseControl, settings: Settings) -> FittedRecipe:
        prepared = replace(Prepared.of(runner.device, samples, settings), edges=self.edges)
        return RECIPES[settings.recipe](runner, prepared, settings, self.backgrounds)


def samples_refitted(shape: tuple[int, int], limits: SizeParameters) -> int:
    n_samples, n_features = shape
    affordable = max(limits.min_refitted_samples, limits.max_refitted_values // n_features)
    return min(n_samples, limits.max_refitted_samples, affordable)


def refitter(runner: Runner, task: Task[Result], original: Original) -> Callable[[Sequence[Any], str], list[Result]]:
    """A function of some pieces, and of what its progress calls them."""
    small = original.samples.rows.nbytes <= SMALL_BYTES and runner.fits_side_by_side
    refit = runner.mapper(task, original.portable(runner), small=small)
    return lambda pieces, what: list(tracked(refit(pieces), what, len(pieces), are_results=True))


def reseeded(settings: Settings, stream: int, number: int) -> tuple[np.random.Generator, Settings]:
    """Random numbers for one refit, and the settings with a seed of its own."""
    rng = np.random.default_rng([settings.seed, stream, number, 0])
    return rng, replace(settings, seed=int(rng.integers(2**31)))
