"""Survival of the subtypes, from statsmodels. Outcomes never enter the discovery."""

import re
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cohort.adjustment import as_keys, as_numbers
from gpuxspace.errors import InputError, listing

_EVENTS = {
    1.0: re.compile(r"1(:.*)?|true|yes|dead|deceased|died|event"),
    0.0: re.compile(r"0(:.*)?|false|no|alive|living|censored"),
}
_CURVE_POINTS = 400


class Outcomes(NamedTuple):
    name: str
    time: np.ndarray  # NaN where unknown, like `event`
    event: np.ndarray


def read_outcomes(time: pd.Series, event: pd.Series) -> Outcomes:
    times, keys = as_numbers(time), as_keys(event)
    if times is None or (times < 0).any() or np.isinf(times).any():
        raise InputError(f"the survival time, {time.name!r}, must hold numbers that are not negative")
    meaning = {key: value for key in set(keys) for value, words in _EVENTS.items() if words.fullmatch(key)}
    if unknown := sorted(set(keys).difference(meaning, [""])):
        raise InputError(
            f"the survival event, {event.name!r}, must be 1 or 0, or dead or alive, not {listing(unknown)}"
        )
    events = np.array([meaning.get(key, np.nan) for key in keys])
    if not (events[~np.isnan(times)] == 1).any():
        raise InputError(f"no case has both a time in {time.name!r} and an event in {event.name!r}")
    return Outcomes(str(time.name), times, events)


def compare_survival(outcomes: Outcomes, labels: np.ndarray) -> tuple[dict[str, Any], pd.DataFrame]:
    """The log-rank test and Cox hazard ratios against the largest subtype; and Kaplan-Meier curves."""
    known = ~(np.isnan(outcomes.time) | np.isnan(outcomes.event))
    time, event, labels = outcomes.time[known], outcomes.event[known], labels[known]
    rows, curves = [], []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Standard errors are undefined where a curve reaches zero.
        reference, ratios = _hazard_ratios(time, event, labels)
        statistic, p_value = _log_rank(time, event, labels)
        for subtype in np.unique(labels).tolist():
            own = labels == subtype
            median, curve = _kaplan_meier(time[own], event[own])
            row = {"subtype": subtype, "cases": int(own.sum()), "events": int(event[own].sum()), "median": median}
            rows.append(
                row | dict(zip(("hazard_ratio", "low", "high"), ratios.get(subtype, [np.nan] * 3), strict=True))
            )
            curves.append(pd.DataFrame({"subtype": subtype, **curve}))
    result = {"time": outcomes.name, "without_outcome": int((~known).sum()), "reference": reference}
    result |= {"log_rank": statistic, "p_value": p_value, "subtypes": rows}
    return result, pd.concat(curves, ignore_index=True)


def _kaplan_meier(time: np.ndarray, event: np.ndarray) -> tuple[float, dict[str, np.ndarray]]:
    """The median, and the curve up to the last follow-up."""
    from statsmodels.duration.survfunc import SurvfuncRight

    fitted = SurvfuncRight(time, event)
    count = len(fitted.surv_times)
    shown = np.linspace(0, count - 1, min(_CURVE_POINTS, count)).round().astype(int)
    steps, times = np.r_[1, fitted.surv_prob[shown]], np.r_[0, fitted.surv_times[shown], time.max()]
    return fitted.quantile(0.5), {"time": times, "survival": np.r_[steps, steps[-1]]}


def _log_rank(time: np.ndarray, event: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    from statsmodels.duration.survfunc import survdiff

    try:
        return survdiff(time, event, labels) if labels.min() < labels.max() else (np.nan, np.nan)
    except np.linalg.LinAlgError:  # A subtype has nobody at risk when the events happen.
        return np.nan, np.nan


def _hazard_ratios(time: np.ndarray, event: np.ndarray, labels: np.ndarray) -> tuple[int, dict[int, list[float]]]:
    """The reference, and each ratio with its 95% interval. A subtype without an event has no finite one."""
    from statsmodels.duration.hazard_regression import PHReg

    reference, *others = np.unique(labels[event == 1]).tolist()
    ratios = {reference: [1.0, np.nan, np.nan]}
    if others:
        used = np.isin(labels, [reference, *others])
        cox = PHReg(time[used], (labels[used, None] == others).astype(float), event[used], ties="efron").fit()
        ratios |= dict(zip(others, np.exp(np.column_stack([cox.params, cox.conf_int()])).tolist(), strict=True))
    return reference, ratios
