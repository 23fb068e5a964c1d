"""Cox's hazard ratios of the subtypes, from statsmodels, with and without covariates."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuxspace.describe.covariates import Covariate

_Z_95 = 1.959963984540054
_SETTLED = 1e-3  # standard errors that the fit may still be from its maximum
_ENDLESS = 50  # a standard error of a log ratio; the estimate is then on its way to infinity
_EVENTS_PER_TERM = 2

log = logging.getLogger("gpuxspace")


class HazardRatios(NamedTuple):
    reference: int
    ratios: dict[int, list[float]]  # each finite one, with its 95% interval and Wald's p-value
    patients: int


def hazard_ratios(
    time: np.ndarray, event: np.ndarray, labels: np.ndarray, covariates: np.ndarray | None = None
) -> HazardRatios:
    from scipy.special import ndtr

    reference, *others = _comparable(time, event, labels)
    used, ratios = np.isin(labels, [reference, *others]), {reference: [1.0, np.nan, np.nan, np.nan]}
    design = (labels[used, None] == others).astype(float)
    if covariates is not None:
        design, others = _beside(covariates[used], design, others)
    if others and (covariates is None or _EVENTS_PER_TERM * design.shape[1] <= event[used].sum()):
        for subtype, estimate, error in zip(others, *_cox(time[used], event[used], design), strict=False):
            if error < _ENDLESS:
                interval = np.exp(estimate + _Z_95 * error * np.array([0, -1, 1]))
                ratios[subtype] = [*interval.tolist(), float(2 * ndtr(-abs(estimate / error)))]
    return HazardRatios(reference, ratios, len(time))


def adjusted_hazard_ratios(
    time: np.ndarray, event: np.ndarray, labels: np.ndarray, covariates: Sequence[Covariate]
) -> HazardRatios | None:
    """Among the patients that have every covariate. None if they have no event."""
    used = np.logical_and.reduce([each.known for each in covariates])
    values = [each.spread_out() for each in covariates]
    for each, own in zip(covariates, values, strict=True):
        if each.levels is not None:  # A category without an event has no hazard, and so says nothing of the subtypes.
            used &= np.isin(own, own[used & (event == 1)])
    if not event[used].any():
        return None
    columns = [
        (own[used] - own[used].mean())[:, None] / (own[used].std() or 1)
        if each.levels is None
        else own[used, None] == np.unique(own[used])[1:]
        for each, own in zip(covariates, values, strict=True)
    ]
    found = hazard_ratios(time[used], event[used], labels[used], np.hstack(columns).astype(float))
    return found._replace(patients=int(np.logical_and.reduce([each.known for each in covariates]).sum()))


def _beside(covariates: np.ndarray, subtypes: np.ndarray, names: list[int]) -> tuple[np.ndarray, list[int]]:
    """The subtypes' columns and then the covariates', less those that repeat others.

    If the covariates repeat a subtype, nothing can be said of any.
    """
    kept = covariates[:, _are_new(covariates)]
    if not _are_new(np.hstack([kept, subtypes]))[kept.shape[1] :].all():
        return kept, []
    return np.hstack([subtypes, kept]), names


def _are_new(columns: np.ndarray) -> np.ndarray:
    """Whether each is more than a constant and the columns before it."""
    basis, is_new = np.ones((len(columns), 1)) / np.sqrt(len(columns)), []
    for column in columns.T:
        rest = column - basis @ (basis.T @ column)
        is_new.append(np.linalg.norm(rest) > 1e-6 * np.linalg.norm(column))
        if is_new[-1]:
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
    return np.array(is_new, bool)


def _cox(time: np.ndarray, event: np.ndarray, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log ratios and their standard errors, with Efron's ties."""
    from scipy.optimize import minimize
    from statsmodels.duration.hazard_regression import PHReg

    cox = PHReg(time, design, event, ties="efron")
    # statsmodels takes whole Newton steps, which overshoot for a small subtype with a high hazard.
    derivatives = {"jac": lambda at: -cox.score(at), "hess": lambda at: -cox.hessian(at)}
    fit = minimize(
        lambda at: -cox.loglike(at), np.zeros(design.shape[1]), method="trust-exact", tol=1e-7, **derivatives
    )
    variances, axes = np.linalg.eigh(fit.hess)
    covariance = axes / np.maximum(variances, 1e-12) @ axes.T
    if not fit.jac @ covariance @ fit.jac < _SETTLED**2:
        log.warning("The Cox model did not converge, so no hazard ratio is given")
        return fit.x, np.full(len(fit.x), np.inf)
    return fit.x, np.sqrt(covariance.diagonal())


def _comparable(time: np.ndarray, event: np.ndarray, labels: np.ndarray) -> list[int]:
    """The first subtype with an event, and those whose ratio to it is neither zero nor infinite.

    A ratio is finite if each side has an event while the other is still at risk, directly or through other subtypes.
    """
    from scipy.sparse.csgraph import connected_components

    subtypes = np.unique(labels[event == 1])
    first_event = np.array([time[(labels == subtype) & (event == 1)].min() for subtype in subtypes])
    last_at_risk = np.array([time[labels == subtype].max() for subtype in subtypes])
    part_of = connected_components(first_event[:, None] <= last_at_risk, connection="strong")[1]
    return subtypes[part_of == part_of[0]].tolist()
