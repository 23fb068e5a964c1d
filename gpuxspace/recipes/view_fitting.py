"""The default recipe's views. It always has the first, and the others as far as the controls allow.

- Explanations: TreeSHAP values, with strong features toned down.
- Damped: the features, with the directions in which the controls vary most damped. Those are not the disease.
- Weighted: the same in standard deviations, keeping the features that differ from the controls. The weight saturates,
  so a signal that all cases share cannot hide the subtypes, as it does from a forest.
- Bounded: the features with their tails drawn in, relative to how the controls vary.
- Variable, plain and bounded: where controls are few or none, the features that vary most count most.
"""

import numpy as np

from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.cohort.moments import Scaler, class_moments
from gpuxspace.device.devices import Device, all_to_host
from gpuxspace.device.team import Array
from gpuxspace.linalg.products import product
from gpuxspace.linalg.space import squared_norms
from gpuxspace.linalg.weighted import Axes, WeightedRows, Weighting, principal_axes
from gpuxspace.options import Settings
from gpuxspace.parameters import Parameters, ViewParameters
from gpuxspace.recipes.background import Background, distinct_factors
from gpuxspace.recipes.bounded import both_classes, whitened_axes
from gpuxspace.recipes.views import Input, Inputs, View, view_scores

_AGAINST_CONTROLS: dict[str, Input] = {
    "damped features": "features",
    "weighted features": "features",
    "bounded features": "bounded features",
}
_OF_CASES_ALONE: dict[str, Input] = {"variable features": "features", "bounded variable features": "bounded features"}
_READS: dict[str, Input] = {"explanations": "explanations", **_AGAINST_CONTROLS, **_OF_CASES_ALONE}


def components(settings: Settings) -> int:
    """In each view."""
    tuning = settings.parameters.views
    return max(tuning.components, max(settings.ks) + tuning.spare_components)


def view_weights(n_controls: int, tuning: ViewParameters) -> dict[str, float]:
    """The views that a cohort gets."""
    if n_controls == 0:
        return {"explanations": tuning.foil_weight, **dict.fromkeys(_OF_CASES_ALONE, 1.0)}
    weights = {"explanations": tuning.explanation_weight, **dict.fromkeys(_AGAINST_CONTROLS, 1.0)}
    weights["weighted features"] = tuning.disease_weight
    if n_controls < tuning.enough_controls:
        weights |= dict.fromkeys(_OF_CASES_ALONE, tuning.variable_weight * (1 - n_controls / tuning.enough_controls))
    return weights


def fit_views(
    device: Device, part: CaseControl, background: Background, explanations: Array, settings: Settings
) -> tuple[list[View], dict[str, np.ndarray]]:
    """The views, and the cases' scores in each."""
    tuning, count = settings.parameters, components(settings)
    weights = view_weights(len(part.controls), tuning.views)
    cases = background.scaler.apply(device, part.values, part.cases, tuning.views.max_score)
    inputs: Inputs = {"explanations": explanations, "features": cases, "bounded features": device.xp.tanh(cases)}

    weightings = {"explanations": Weighting.of(device, _toned_down(device, explanations))}
    if weights.keys() >= _OF_CASES_ALONE.keys():
        weightings |= dict.fromkeys(_OF_CASES_ALONE, Weighting.of(device, background.units.astype(np.float64) ** 2))
    both = None
    if part.has_controls:
        controls = background.scaler.apply(device, part.values, part.controls, tuning.views.max_score)
        weightings["damped features"] = background.damping(device, cases, controls, tuning.background)
        weightings["weighted features"] = background.disease_weighting(device, cases, controls, tuning.background)
        both = both_classes(device, inputs["bounded features"], controls, _joint_count(background, count, tuning))
    matrices = {name: WeightedRows(device, inputs[_READS[name]], own, count) for name, own in weightings.items()}
    matrices |= {name: _drawn_in(matrices[name]) for name in _OF_CASES_ALONE if name in matrices}
    axes = _axes(matrices, both)

    origin = np.zeros(count, np.float32)
    views = [View(name, _READS[name], axes[name], origin, True, weight) for name, weight in weights.items()]
    scores = view_scores(device, views, inputs)
    return [view._replace(origin=scores[view.name].mean(axis=0)) for view in views], scores


def _drawn_in(matrix: WeightedRows) -> WeightedRows:
    """No row is longer than the median one, or each wild sample would take an axis for itself."""
    xp = matrix.device.xp
    lengths = xp.sqrt(product(matrix.device, matrix.rows**2, matrix.weighting.before**2)) + 1e-30
    return matrix._replace(rows=matrix.rows * xp.minimum(1, xp.median(lengths) / lengths))


def _joint_count(background: Background, count: int, tuning: Parameters) -> int:
    """Tissues or sites must leave room among the joint components for the subtypes."""
    factors = distinct_factors(background.standardised.squares, tuning.background)
    return max(tuning.views.joint_components, factors + count)


def _axes(matrices: dict[str, WeightedRows], both: WeightedRows | None) -> dict[str, np.ndarray]:
    """On the host, with two waits for a GPU in all. `both` classes give the bounded view's."""
    found = principal_axes(*matrices.values(), *([] if both is None else [both]))
    wanted = [matrix.weighting.times(own.directions) for matrix, own in zip(matrices.values(), found, strict=False)]
    if both is not None:
        wanted += [found[-1].directions, both.scores(found[-1].directions), squared_norms(both.rows)]
    on_host = all_to_host(*wanted)

    axes = {
        name: own * _evening(principal) if name in _OF_CASES_ALONE else own
        for name, own, principal in zip(matrices, on_host, found, strict=False)
    }
    if both is not None:
        joint, scores, squares = on_host[len(matrices) :]
        explained = matrices["explanations"]
        axes["bounded features"] = whitened_axes(joint, scores, squares, len(explained.rows), explained.wanted)
    return axes


def _evening(axes: Axes) -> np.ndarray:
    """Halfway to equal variances. With nothing damped, one strong factor would drown the other axes."""
    shares = axes.squares / (axes.squares[0] or 1)
    return (np.where(shares > 0, shares, 1) ** -0.25).astype(np.float32)


def _toned_down(device: Device, explanations: Array) -> np.ndarray:
    """Halfway to standardised: the strongest features no longer drown the rest, and noise stays small."""
    if explanations.shape[1] == 0:
        return np.zeros(0)
    moments = class_moments(device, explanations, np.zeros(len(explanations), int))
    deviation = Scaler.of(moments).deviation
    varies = deviation > 1e-6 * deviation.max()
    return 1 / np.sqrt(np.where(varies, deviation, np.inf))
