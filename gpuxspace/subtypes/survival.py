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
    from statsmodels.duration.hazard_regression import PHReg
    from statsmodels.duration.survfunc import SurvfuncRight, survdiff

    known = ~(np.isnan(outcomes.time) | np.isnan(outcomes.event))
    time, event, labels = outcomes.time[known], outcomes.event[known], labels[known]
    rows, curves = {}, []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Standard errors are undefined where a curve reaches zero.
        for subtype in np.unique(labels).tolist():
            own = labels == subtype
            fitted = SurvfuncRight(time[own], event[own])
            rows[subtype] = {"subtype": subtype, "cases": int(own.sum()), "events": int(event[own].sum())}
            rows[subtype] |= {"median": fitted.quantile(0.5), "hazard_ratio": np.nan, "low": np.nan, "high": np.nan}
            shown = np.unique(
                np.linspace(0, len(fitted.surv_times) - 1, min(_CURVE_POINTS, len(fitted.surv_times))).astype(int)
            )
            steps = np.r_[1, fitted.surv_prob[shown]]
            times = np.r_[0, fitted.surv_times[shown], time[own].max()]
            curves.append(pd.DataFrame({"subtype": subtype, "time": times, "survival": np.r_[steps, steps[-1]]}))
        try:
            statistic, p_value = survdiff(time, event, labels) if len(rows) > 1 else (np.nan, np.nan)
        except np.linalg.LinAlgError:  # A subtype has nobody at risk when the events happen.
            statistic = p_value = np.nan
        # Without an event, a subtype's hazard ratio is not finite.
        reference, *others = [subtype for subtype, row in rows.items() if row["events"]]
        rows[reference]["hazard_ratio"] = 1.0
        if others:
            used = np.isin(labels, [reference, *others])
            cox = PHReg(time[used], (labels[used, None] == others).astype(float), event[used], ties="efron").fit()
            for subtype, ratio, (low, high) in zip(others, np.exp(cox.params), np.exp(cox.conf_int()), strict=True):
                rows[subtype] |= {"hazard_ratio": ratio, "low": low, "high": high}
    result = {"time": outcomes.name, "without_outcome": int((~known).sum()), "reference": reference}
    return result | {"log_rank": statistic, "p_value": p_value, "subtypes": list(rows.values())}, pd.concat(
        curves, ignore_index=True
    )
