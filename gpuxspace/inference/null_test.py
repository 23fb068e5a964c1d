"""Compare the cases' clusters with those that the recipe finds in null cohorts."""

from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device
from gpuxspace.engines.runner import Runner
from gpuxspace.inference.evidence import Evidence, is_settled, weigh
from gpuxspace.inference.null import GaussianCopula
from gpuxspace.inference.refits import NULL_STREAM, Original, Subsample, refitter, reseeded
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
    layout, background = Layout(fit.encoded.coordinates, fit.linear), fit.background
    del fit  # Its explanations can be large.

    groups = None if samples.groups is None else samples.groups[samples.cases]
    copula = GaussianCopula.of(device, samples.values[device.put(samples.cases)], groups, tuning.null)
    draw = refitter(runner, _null_draw, Original(samples, settings, copula, background))
    del copula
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
    assert original.copula is not None
    original.copula.draw(device, rng, values, samples.cases, settings.parameters.null)
    fit = original.refit(runner, samples._replace(rows=Rows.ready(values)), settings)
    return _tightness(device, fit, settings)


def _tightness(device: Device, fit: FittedRecipe, settings: Settings) -> Tightness:
    labelings = [partition.labels for partition in fit.partitions.values()]
    return Layout(fit.encoded.coordinates, fit.linear).tightness(device.host, labelings, settings.parameters.clustering)
