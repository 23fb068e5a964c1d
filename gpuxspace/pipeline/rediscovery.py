"""A quick discovery in a second cohort, which knows nothing of the first."""

from dataclasses import replace

import numpy as np

from gpuxspace.cohort.case_control import MIN_CONTROLS
from gpuxspace.engines.runner import Runner
from gpuxspace.inference.grouping import groupings_of
from gpuxspace.inference.resampling import recluster_resamples
from gpuxspace.options import FOIL_TREES, Settings
from gpuxspace.pipeline.design import LabelledCohort, with_adjustment
from gpuxspace.pipeline.discovery import with_feasible_k
from gpuxspace.pipeline.memory import require_room
from gpuxspace.recipes.default import fit_default
from gpuxspace.recipes.preparation import Prepared


def fresh_labelings(runner: Runner, cohort: LabelledCohort, settings: Settings) -> np.ndarray:
    """(ks, cases): the default recipe's subtypes in all of the cohort's own features, untested."""
    device, samples = runner.device, cohort.samples
    if len(samples.controls) < MIN_CONTROLS:
        samples, settings = samples.subset(samples.cases), replace(settings, trees=FOIL_TREES)
    settings = with_feasible_k(settings, len(samples.cases))
    require_room(device, samples, settings)
    with runner.clock.stage("fresh discovery"):
        prepared = Prepared.of(device, with_adjustment(device, samples), settings)
        fit = fit_default(runner, prepared, settings)
        groupings = groupings_of(device.host, fit, recluster_resamples(device.host, prepared, fit, settings), settings)
    return np.stack([each.partition.labels for each in groupings])
