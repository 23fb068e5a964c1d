"""Run the whole recipe again: on null draws, for evidence, and on resamples, for stability."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuxspace.cohort.moments import class_moments
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device, to_host
from gpuxspace.engines.native import Engine, Result, Task
from gpuxspace.geometry.indices import silhouette
from gpuxspace.geometry.space import Space
from gpuxspace.subtypes.blend import blend
from gpuxspace.subtypes.encoder import Fit
from gpuxspace.subtypes.markers import top_markers, with_controls
from gpuxspace.subtypes.null import Population
from gpuxspace.subtypes.paper import paper
from gpuxspace.subtypes.sample import Sample
from gpuxspace.subtypes.settings import Settings

RECIPES = {"default": blend, "paper": paper}
MAX_ROWS, MAX_VALUES = 2000, 10**8  # Evidence and stability come from a sample of at most this size.
FOLDS, ROUNDS = 5, 4

_MIN_ROWS = 1000
_SMALL_BYTES = 64 << 20  # Up to this size, refits run side by side.
_NULL, _RESAMPLE = 1, 2


class Resample(NamedTuple):
    cases: np.ndarray  # positions among the sample's cases
    labels: np.ndarray
    markers: list[np.ndarray]  # for each of its clusters


class _Original(NamedTuple):
    """What every refit starts from."""

    sample: Sample
    settings: Settings
    population: Population | None = None


def rows_refitted(shape: tuple[int, int]) -> int:
    return min(shape[0], MAX_ROWS, max(_MIN_ROWS, MAX_VALUES // shape[1]))


def tightness(device: Device, fit: Fit, cases: np.ndarray | slice = slice(None)) -> np.ndarray:
    """The silhouette for each k, in the recipe's coordinates."""
    space = Space(device, device.put(fit.encoded.coordinates[cases]))
    labellings = (np.unique(partition.labels[cases], return_inverse=True)[1] for partition in fit.partitions.values())
    return np.array([silhouette(space, labels) if labels.any() else 0.0 for labels in labellings])


def null_tightness(engine: Engine, sample: Sample, settings: Settings) -> np.ndarray:
    """(draws, ks), for a loaded sample."""
    groups = None if sample.groups is None else sample.groups[sample.cases]
    population = Population.of(engine.device, sample.rows.source[engine.device.put(sample.cases)], groups)
    return np.array(_refit(engine, _null_draw, _Original(sample, settings, population), range(settings.null_draws)))


def resamples(engine: Engine, sample: Sample, settings: Settings, k: int) -> list[Resample]:
    """Each leaves out a fifth of the cases and of the controls, in whole groups; each case is in most of them."""
    pieces = []
    for turn in range(ROUNDS):
        folds = _folds(sample, np.random.default_rng([settings.seed, _RESAMPLE, turn]))
        pieces += [(FOLDS * turn + fold, np.flatnonzero(folds != fold)) for fold in range(FOLDS)]
    viable = [piece for piece in pieces if max(k, 2) <= sample.is_case[piece[1]].sum() < len(piece[1])]
    return _refit(engine, _resample, _Original(sample, replace(settings, ks=(k,))), viable)


def _folds(sample: Sample, rng: np.random.Generator) -> np.ndarray:
    groups = np.unique(sample.patients, return_inverse=True)[1]
    share_of_cases = np.bincount(groups, sample.is_case) / np.bincount(groups)
    return (np.argsort(np.lexsort((rng.random(len(share_of_cases)), share_of_cases))) % FOLDS)[groups]


def _refit(engine: Engine, task: Task[Result], original: _Original, pieces: Iterable[Any]) -> list[Result]:
    rows = original.sample.rows
    if engine.workers.remote:
        original = original._replace(population=original.population and original.population.to_host())
    rows = Rows.ready(to_host(rows.source) if engine.workers.remote else rows.source)
    # The libraries bring their own threads.
    small = rows.nbytes <= _SMALL_BYTES and engine.name == "native" and engine.model == "forest"
    return list(engine.map(task, original._replace(sample=original.sample._replace(rows=rows)), pieces, small=small))


def _seeded(settings: Settings, purpose: int, number: int) -> tuple[np.random.Generator, Settings]:
    rng = np.random.default_rng([settings.seed, purpose, number, 0])
    return rng, replace(settings, seed=int(rng.integers(2**31)))


def _null_draw(original: _Original, engine: Engine, number: int) -> np.ndarray:
    device, (sample, settings, population) = engine.device, original
    rng, settings = _seeded(settings, _NULL, number)
    values = device.put(sample.rows.source).copy(order="C")
    assert population is not None
    population.draw(device, rng, values, sample.cases)
    return tightness(device, RECIPES[settings.recipe](engine, sample._replace(rows=Rows.ready(values)), settings))


def _resample(original: _Original, engine: Engine, piece: tuple[int, np.ndarray]) -> Resample:
    (sample, settings, _), (number, positions) = original, piece
    part = sample.subset(positions)
    fit = RECIPES[settings.recipe](engine, part, _seeded(settings, _RESAMPLE, number + ROUNDS)[1])
    labels = fit.partitions[settings.ks[0]].labels
    moments = class_moments(engine.device, fit.values, with_controls(part.is_case, labels))
    return Resample(np.searchsorted(sample.cases, positions[part.is_case]), labels, top_markers(moments))
