"""Run the whole recipe again and again: on null draws, for evidence, and on resamples, for stability."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import to_host
from gpuxspace.engines.runner import Result, Runner, Task
from gpuxspace.inference.null import GaussianCopula
from gpuxspace.options import Settings
from gpuxspace.parameters import SizeParameters
from gpuxspace.recipes.background import Background
from gpuxspace.recipes.fitted import FittedRecipe
from gpuxspace.recipes.preparation import Prepared
from gpuxspace.recipes.registry import RECIPES

NULL_STREAM, RESAMPLE_STREAM = 1, 2  # of random numbers

SMALL_BYTES = 64 << 20  # Up to this size, refits run side by side.


class Subsample(NamedTuple):
    """The samples on which the recipe is refitted: all of them, unless they are many."""

    samples: CaseControl  # with the features that the recipe saw
    positions: np.ndarray  # among the prepared samples
    cases: np.ndarray  # positions among all the cases
    is_whole: bool

    @classmethod
    def of(cls, prepared: Prepared, fit: FittedRecipe, settings: Settings) -> "Subsample":
        limits, part = settings.parameters.size, prepared.part
        part = part._replace(rows=part.rows.with_transform("none", fit.screened))
        enough = limits.refitted_samples_per_subtype * settings.ks[-1]
        positions = part.subsample(max(samples_refitted(part.rows.shape, limits), enough), settings.seed)
        cases = prepared.cases[np.isin(part.cases, positions)]
        return cls(part.subset(positions), positions, cases, len(positions) == prepared.everyone.size)


class Original(NamedTuple):
    """What every refit starts from."""

    samples: CaseControl  # loaded
    settings: Settings
    copula: GaussianCopula | None = None
    background: Background | None = None


def samples_refitted(shape: tuple[int, int], limits: SizeParameters) -> int:
    n_samples, n_features = shape
    affordable = max(limits.min_refitted_samples, limits.max_refitted_values // n_features)
    return min(n_samples, limits.max_refitted_samples, affordable)


def refit(
    runner: Runner, samples: CaseControl, settings: Settings, background: Background | None = None
) -> FittedRecipe:
    return RECIPES[settings.recipe](runner, Prepared.of(runner.device, samples, settings), settings, background)


def refit_each(runner: Runner, task: Task[Result], original: Original, pieces: Iterable[Any]) -> list[Result]:
    values, copula = original.samples.values, original.copula
    if runner.workers.remote:
        values = to_host(values)
        copula = copula and copula.to_host()
    samples = original.samples._replace(rows=Rows.ready(values))
    small = samples.rows.nbytes <= SMALL_BYTES and runner.fits_side_by_side
    return list(runner.map(task, original._replace(samples=samples, copula=copula), pieces, small=small))


def reseeded(settings: Settings, stream: int, number: int) -> tuple[np.random.Generator, Settings]:
    """Random numbers for one refit, and the settings with a seed of its own."""
    rng = np.random.default_rng([settings.seed, stream, number, 0])
    return rng, replace(settings, seed=int(rng.integers(2**31)))
