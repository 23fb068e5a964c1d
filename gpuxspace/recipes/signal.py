"""Whether an assay holds anything but noise."""

import math

import numpy as np

from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.cohort.moments import Moments, Scaler
from gpuxspace.device.devices import Device
from gpuxspace.linalg.weighted import WeightedRows, Weighting, principal_axes
from gpuxspace.parameters import Parameters
from gpuxspace.recipes.background import disease_effect
from gpuxspace.recipes.foil import shuffle_apart


def assay_signal(device: Device, samples: CaseControl, moments: Moments, parameters: Parameters) -> float:
    """1 if the disease moves a feature, or if features vary together as shuffled ones do not (Horn's analysis)."""
    scaler, tuning = Scaler.of(moments), parameters.fusion
    shift, _ = disease_effect(moments, scaler, parameters.background)
    t_squared = shift**2 / (1 / np.maximum(moments.count, 1)).sum(axis=0)
    if t_squared.max() > 2 * math.log(len(shift) / tuning.disease_level):
        return 1.0
    cases = device.xp.tanh(scaler.apply(device, samples.values, samples.cases, parameters.views.max_score))
    shuffled = device.xp.empty_like(cases)
    shuffle_apart(device, cases, shuffled, 0)
    equal = Weighting.of(device, np.ones(cases.shape[1]))
    real, by_chance = principal_axes(*(WeightedRows(device, rows, equal, 1) for rows in (cases, shuffled)))
    lead = real.squares[0] / max(by_chance.squares[0], 1e-30)
    return float(np.interp(lead, [tuning.noise_lead, tuning.full_lead], [0, 1]))
