"""Compare the cases' clusters with those that the recipe finds in null cohorts."""

from typing import NamedTuple

import numpy as np

from gpuxspace.cluster.indices import silhouette
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device
from gpuxspace.engines.runner import Runner
from gpuxspace.inference.clusters import ClusterProfiles
from gpuxspace.inference.confounding import controls_split_alike
from gpuxspace.inference.evidence import Evidence, weigh
from gpuxspace.inference.gradient import Gradient, find_gradient
from gpuxspace.inference.null import GaussianCopula
from gpuxspace.inference.refits import NULL_STREAM, Original, Subsample, refit_each, reseeded
from gpuxspace.linalg.space import Space
from gpuxspace.options import Settings
from gpuxspace.recipes.fitted import FittedRecipe
from gpuxspace.recipes.registry import RECIPES


class NullTest(NamedTuple):
    """The evidence, and two ways in which clusters can be real and still not be subtypes."""

    evidence: Evidence
    gradient: Gradient = Gradient(varies_in_severity=False, gives_the_clusters=False)
    shared_with_controls: bool = False


def without_null(device: Device, subsample: Subsample, fit: FittedRecipe, settings: Settings) -> NullTest:
    """Only choose k, by the silhouette."""
    observed = np.array([np.nan]) if settings.k.is_fixed else _silhouettes(device, fit, subsample.cases)
    return NullTest(weigh(settings.ks, observed, np.empty((0, 1)), settings.parameters.verdict))


def against_null(runner: Runner, subsample: Subsample, fit: FittedRecipe, settings: Settings) -> NullTest:
    """The subsample is loaded."""
    device, samples, tuning = runner.device, subsample.samples, settings.parameters
    if not subsample.is_whole:  # A silhouette depends on the number of cases, so like is compared with like.
        fit = RECIPES[settings.recipe](Runner(runner.engine, runner.model), samples, settings)
    observed = _silhouettes(device, fit)
    partitions, background = fit.partitions, fit.background
    del fit  # Its explanations can be large.

    groups = None if samples.groups is None else samples.groups[samples.cases]
    copula = GaussianCopula.of(device, samples.values[device.put(samples.cases)], groups, tuning.null)
    null = refit_each(runner, _null_draw, Original(samples, settings, copula, background), range(settings.null_draws))
    del copula
    evidence = weigh(settings.ks, observed, np.array(null), tuning.verdict)

    profiles = ClusterProfiles.of(device, samples, partitions[evidence.k].labels, tuning)
    gradient = find_gradient(profiles, tuning.gradient)
    return NullTest(evidence, gradient, controls_split_alike(profiles, tuning.shared_groups))


def _null_draw(original: Original, runner: Runner, number: int) -> np.ndarray:
    device, samples = runner.device, original.samples
    rng, settings = reseeded(original.settings, NULL_STREAM, number)
    values = device.put(samples.values).copy(order="C")
    assert original.copula is not None
    original.copula.draw(device, rng, values, samples.cases, settings.parameters.null)
    drawn = samples._replace(rows=Rows.ready(values))
    return _silhouettes(device, RECIPES[settings.recipe](runner, drawn, settings, original.background))


def _silhouettes(device: Device, fit: FittedRecipe, cases: np.ndarray | slice = slice(None)) -> np.ndarray:
    """For each k, in the recipe's coordinates."""
    space = Space(device, device.put(fit.encoded.coordinates[cases]))
    scores = []
    for partition in fit.partitions.values():
        _, labels = np.unique(partition.labels[cases], return_inverse=True)
        scores.append(silhouette(space, labels) if labels.any() else 0.0)
    return np.array(scores)
