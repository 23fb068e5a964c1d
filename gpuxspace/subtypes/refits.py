"""Run the whole recipe again: on null draws, for evidence, and on resamples, for stability."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuxspace.cohort.moments import class_moments
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device, to_host
from gpuxspace.engines.native import Engine, quiet_engine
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
MAX_ROWS = 2000  # Evidence and stability come from a sample of at most this many.
FOLDS, ROUNDS = 5, 4

_SMALL_BYTES = 64 << 20  # Up to this size, refits run side by side.
_NULL, _RESAMPLE = 1, 2


class Resample(NamedTuple):
    cases: np.ndarray  # positions among the sample's cases
    labels: np.ndarray
    markers: list[np.ndarray]  # for each of its clusters


def tightness(device: Device, fit: Fit, cases: np.ndarray | slice = slice(None)) -> np.ndarray:
    """The silhouette for each k, in the recipe's coordinates."""
    space = Space(device, device.put(fit.encoded.coordinates[cases]))
    labellings = (np.unique(partition.labels[cases], return_inverse=True)[1] for partition in fit.partitions.values())
    return np.array([silhouette(space, labels) if labels.any() else 0.0 for labels in labellings])


def null_tightness(engine: Engine, sample: Sample, settings: Settings) -> np.ndarray:
    """(draws, ks), for a loaded sample."""
    groups = None if sample.groups is None else sample.groups[sample.cases]
    population = Population.of(engine.device, sample.rows.source[engine.device.put(sample.cases)], groups)
    extra = population.to_host() if engine.workers.remote else population
    return np.array(_refit(engine, _null_draw, sample, settings, extra, range(settings.null_draws)))


def resamples(engine: Engine, sample: Sample, settings: Settings, k: int) -> list[Resample]:
    """Each leaves out a fifth of the cases and of the controls, in whole groups; each case is in most of them."""
    pieces = []
    for turn in range(ROUNDS):
        folds = _folds(sample, np.random.default_rng([settings.seed, _RESAMPLE, turn]))
        pieces += [(FOLDS * turn + fold, np.flatnonzero(folds != fold)) for fold in range(FOLDS)]
    viable = [piece for piece in pieces if max(k, 2) <= sample.is_case[piece[1]].sum() < len(piece[1])]
    return _refit(engine, _resample, sample, replace(settings, ks=(k,)), None, viable)


def _folds(sample: Sample, rng: np.random.Generator) -> np.ndarray:
    groups = (
        np.arange(len(sample.is_case)) if sample.groups is None else np.unique(sample.groups, return_inverse=True)[1]
    )
    share_of_cases = np.bincount(groups, sample.is_case) / np.bincount(groups)
    return (np.argsort(np.lexsort((rng.random(len(share_of_cases)), share_of_cases))) % FOLDS)[groups]


def _refit(engine: Engine, task: Any, sample: Sample, settings: Settings, extra: Any, pieces: Any) -> list[Any]:
    values = sample.rows.source
    sample = sample._replace(rows=Rows.ready(to_host(values) if engine.workers.remote else values))
    small = sample.rows.nbytes <= _SMALL_BYTES and engine.name == "native" and engine.model == "forest"
    return list(engine.workers.map(task, (engine.blueprint, sample, settings, extra), pieces, small=small))


def _seeded(settings: Settings, purpose: int, number: int) -> tuple[np.random.Generator, Settings]:
    rng = np.random.default_rng([settings.seed, purpose, number, 0])
    return rng, replace(settings, seed=int(rng.integers(2**31)))


def _null_draw(device: Device, shared: tuple[Any, Sample, Settings, Population], number: int) -> np.ndarray:
    blueprint, sample, settings, population = shared
    rng, settings = _seeded(settings, _NULL, number)
    values = device.put(sample.rows.source).copy(order="C")
    population.draw(device, rng, values, sample.cases)
    drawn = sample._replace(rows=Rows.ready(values))
    return tightness(device, RECIPES[settings.recipe](quiet_engine(device, blueprint), drawn, settings))


def _resample(device: Device, shared: tuple[Any, Sample, Settings, None], piece: tuple[int, np.ndarray]) -> Resample:
    (blueprint, sample, settings, _), (number, positions) = shared, piece
    part = sample.subset(positions)
    fit = RECIPES[settings.recipe](
        quiet_engine(device, blueprint), part, _seeded(settings, _RESAMPLE, number + ROUNDS)[1]
    )
    labels = fit.partitions[settings.ks[0]].labels
    moments = class_moments(device, fit.values, with_controls(part.is_case, labels))
    return Resample(np.searchsorted(sample.cases, positions[part.is_case]), labels, top_markers(moments))
