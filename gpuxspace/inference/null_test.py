"""Compare the cases' clusters with those that the recipe finds in null cohorts."""

from gpuxspace.device.devices import Device
from gpuxspace.engines.runner import Runner
from gpuxspace.inference.evidence import Evidence, is_settled, weigh
from gpuxspace.inference.null_cohorts import OnePopulation
from gpuxspace.inference.refits import NULL_STREAM, Original, Subsample, refitter, reseeded
from gpuxspace.inference.spectrum import gaussian_silhouettes
from gpuxspace.inference.tightness import Layout, Tightness
from gpuxspace.options import Settings
from gpuxspace.recipes.fitted import FittedRecipe


def against_null(
    runner: Runner, subsample: Subsample, fit: FittedRecipe, settings: Settings
) -> tuple[Evidence, Layout]:
    """The evidence, and the layout of the subsample's cases that it is about. The subsample is loaded."""
    device, samples, tuning = runner.device, subsample.samples, settings.parameters
    if not subsample.is_whole:  # A silhouette depends on the number of cases, so like is compared with like.
        fit = Original(samples, settings).refit(Runner(runner.engine, runner.model), samples, settings)
    observed = _tightness(device, fit, settings)
    layout, backgrounds = Layout.of(fit), fit.backgrounds
    del fit  # Its explanations can be large.

    population = OnePopulation.of(device, samples, tuning.null)
    draw = refitter(runner, _null_draw, Original(samples, settings, population, backgrounds))
    del population
    null: list[Tightness] = []
    for draws in (settings.null_draws,) if settings.null_draws else tuning.sequential.looks:
        null += draw(range(len(null), draws), f"null draws {len(null) + 1} to {draws}")
        evidence = weigh(settings.ks, observed, null, tuning, fit_tail=settings.null_draws is None)
        if is_settled(evidence, tuning):
            break
    return evidence, layout


def _null_draw(original: Original, runner: Runner, number: int) -> Tightness:
    device, samples = runner.device, original.on(runner.device).samples
    rng, settings = reseeded(original.settings, NULL_STREAM, number)
    values = samples.values.copy(order="C")
    assert original.population is not None
    original.population.draw(device, rng, values, settings.parameters.null)
    fit = original.refit(runner, samples.holding(values), settings)
    return _tightness(device, fit, settings)


def _tightness(device: Device, fit: FittedRecipe, settings: Settings) -> Tightness:
    labelings = [partition.labels for partition in fit.partitions.values()]
    tightness = Layout.of(fit).tightness(device.host, labelings, settings.parameters.clustering)
    if len(fit.assays) == 1 and fit.assays[0].part.samples.has_controls:
        return tightness
    # Fusion, and views that damp nothing, magnify any correlation that the copula loses.
    return tightness._replace(from_shape=gaussian_silhouettes(device.host, fit.coordinates, settings))
