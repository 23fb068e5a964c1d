"""Survival of the subtypes, from statsmodels. Outcomes never enter the discovery."""

import logging
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cohort.adjustment import as_keys
from gpuxspace.cohort.numbers import UNKNOWN_WORDS, as_numbers
from gpuxspace.errors import InputError, listing

_EVENTS = {
    1.0: re.compile(r"1(:.*)?|true|yes|dead|deceased|died|event"),
    0.0: re.compile(r"0(:.*)?|false|no|alive|living|censored"),
}
_CURVE_POINTS = 400
_Z_95 = 1.959963984540054
_SETTLED = 1e-3  # standard errors that the fit may still be from its maximum

log = logging.getLogger("gpuxspace")


class Outcomes(NamedTuple):
    """A patient counts once, however many samples they gave."""

    name: str
    time: np.ndarray  # for each patient; NaN where unknown, like `event`
    event: np.ndarray
    patient_of: np.ndarray  # for each case

    def table(self) -> pd.DataFrame:
        """A row for each case."""
        patients = self.patient_of
        return pd.DataFrame({"patient": patients, "time": self.time[patients], "event": self.event[patients]})

    @classmethod
    def of_table(cls, name: str, table: pd.DataFrame) -> "Outcomes":
        """A patient has the first outcome that is known for any of their cases."""
        patient_of = pd.factorize(table["patient"])[0]
        first = table.groupby(patient_of).first()
        return cls(name, first["time"].to_numpy(), first["event"].to_numpy(), patient_of)


def read_outcomes(
    time: pd.Series, event: pd.Series, cases: np.ndarray | slice = slice(None), patients: pd.Series | None = None
) -> Outcomes:
    """The columns are the whole cohort's. `patients` has a code for each case, and their ids as its index."""
    times = as_numbers(time.iloc[cases])
    if times is None or (times < 0).any() or np.isinf(times).any():
        raise InputError(f"the survival time, {time.name!r}, must hold numbers that are not negative")
    events = _events(event, cases)
    known = ~(np.isnan(times) | np.isnan(events))
    if not (events[known] == 1).any():
        raise InputError(f"no case has both a time in {time.name!r} and an event in {event.name!r}")
    patient_of = np.arange(len(times)) if patients is None else pd.factorize(patients)[0]
    outcomes = np.full((2, patient_of.max() + 1), np.nan)
    outcomes[:, patient_of[known]] = times[known], events[known]
    if patients is not None and (differs := known & (outcomes[:, patient_of] != (times, events)).any(axis=0)).any():
        samples = patients.index[known & (patient_of == patient_of[differs][0])]
        raise InputError(
            f"the samples {listing(samples)} are one patient's, but differ in {time.name!r} or {event.name!r}; "
            "give a patient one outcome, or leave it empty for all but one of their samples"
        )
    return Outcomes(str(time.name), outcomes[0], outcomes[1], patient_of)


def _events(column: pd.Series, cases: np.ndarray | slice) -> np.ndarray:
    keys = as_keys(column)
    used = set(keys).difference(UNKNOWN_WORDS, [""])
    meaning = {key: value for key in used for value, words in _EVENTS.items() if words.fullmatch(key)}
    if used == {"1", "2"}:  # as in R's survival package
        meaning = {"1": 0.0, "2": 1.0}
    if unknown := sorted(used.intersection(keys[cases]).difference(meaning)):
        raise InputError(
            f"the survival event, {column.name!r}, must be 1 or 0, 2 or 1, or dead or alive, not {listing(unknown)}"
        )
    return np.array([meaning.get(key, np.nan) for key in keys[cases]])


def _by_patient(patient_of: np.ndarray, labels: np.ndarray, confidence: np.ndarray | float) -> tuple[np.ndarray, int]:
    """The subtype of most of each patient's samples, or in a tie of the surer; and how many are in several."""
    calls = pd.DataFrame({"patient": patient_of, "subtype": labels, "confidence": confidence})
    votes = calls.groupby(["patient", "subtype"])["confidence"].agg(["size", "sum"]).reset_index()
    votes = votes.sort_values(["patient", "size", "sum"], ascending=[True, False, False], kind="stable")
    others = votes["patient"].duplicated()
    return votes["subtype"][~others].to_numpy(), votes["patient"][others].nunique()


def compare_survival(
    outcomes: Outcomes, labels: np.ndarray, confidence: np.ndarray | float = 1.0
) -> tuple[dict[str, Any], pd.DataFrame]:
    """The log-rank test and Cox hazard ratios against the largest subtype; and Kaplan-Meier curves."""
    labels, divided = _by_patient(outcomes.patient_of, labels, confidence)
    known = ~np.isnan(outcomes.time)
    time, event, labels = outcomes.time[known], outcomes.event[known], labels[known]
    rows, curves = [], []
    with np.errstate(all="ignore"):  # Standard errors are undefined where a curve reaches zero.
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
    if len(known) < len(outcomes.patient_of):
        result |= {"patients": len(known), "in_several_subtypes": divided}
    result |= {"log_rank": statistic, "p_value": p_value, "subtypes": rows}
    return result, pd.concat(curves, ignore_index=True)


def _kaplan_meier(time: np.ndarray, event: np.ndarray) -> tuple[float, dict[str, np.ndarray]]:
    """The median, and the curve up to the last follow-up."""
    from statsmodels.duration.survfunc import SurvfuncRight

    fitted = SurvfuncRight(time, event)
    count = len(fitted.surv_times)
    shown = np.linspace(0, count - 1, min(_CURVE_POINTS, count)).round().astype(int)
    steps, times = np.r_[1, fitted.surv_prob[shown]], np.r_[0, fitted.surv_times[shown], time.max()]
    halved = fitted.surv_times[fitted.surv_prob <= 0.5 + 1e-9]  # statsmodels wants the curve to go below a half.
    return float(halved[0]) if len(halved) else np.nan, {"time": times, "survival": np.r_[steps, steps[-1]]}


def _log_rank(time: np.ndarray, event: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    from statsmodels.duration.survfunc import survdiff

    try:
        return survdiff(time, event, labels) if labels.min() < labels.max() else (np.nan, np.nan)
    except np.linalg.LinAlgError:  # A subtype has nobody at risk when the events happen.
        return np.nan, np.nan


def _hazard_ratios(time: np.ndarray, event: np.ndarray, labels: np.ndarray) -> tuple[int, dict[int, list[float]]]:
    """The reference, and each finite ratio with its 95% interval."""
    from scipy.optimize import minimize
    from statsmodels.duration.hazard_regression import PHReg

    reference, *others = _comparable(time, event, labels)
    ratios = {reference: [1.0, np.nan, np.nan]}
    if others:
        used = np.isin(labels, [reference, *others])
        cox = PHReg(time[used], (labels[used, None] == others).astype(float), event[used], ties="efron")
        # statsmodels takes whole Newton steps, which overshoot for a small subtype with a high hazard.
        derivatives = {"jac": lambda at: -cox.score(at), "hess": lambda at: -cox.hessian(at)}
        fit = minimize(
            lambda at: -cox.loglike(at), np.zeros(len(others)), method="trust-exact", tol=1e-7, **derivatives
        )
        covariance = np.linalg.inv(fit.hess)
        if not fit.jac @ covariance @ fit.jac < _SETTLED**2:
            log.warning("The Cox model did not converge, so no hazard ratio is given")
            return reference, ratios
        margins = _Z_95 * np.sqrt(covariance.diagonal())
        intervals = np.exp(np.column_stack([fit.x, fit.x - margins, fit.x + margins]))
        ratios |= dict(zip(others, intervals.tolist(), strict=True))
    return reference, ratios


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
