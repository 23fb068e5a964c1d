"""Survival of the subtypes, from statsmodels. Outcomes never enter the discovery."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cohort.adjustment import as_keys
from gpuxspace.cohort.numbers import UNKNOWN_WORDS, as_numbers
from gpuxspace.describe.covariates import Covariate
from gpuxspace.describe.hazards import HazardRatios, adjusted_hazard_ratios, hazard_ratios
from gpuxspace.errors import InputError, listing

_EVENTS = {
    1.0: re.compile(r"1(:.*)?|true|yes|dead|deceased|died|event"),
    0.0: re.compile(r"0(:.*)?|false|no|alive|living|censored"),
}
_CURVE_POINTS = 1000
_RATIO = ("hazard_ratio", "low", "high", "p_value")


class Outcomes(NamedTuple):
    """A patient counts once, however many samples they gave."""

    name: str
    time: np.ndarray  # for each patient; NaN where unknown, like `event`
    event: np.ndarray
    patient_of: np.ndarray  # for each case

    @property
    def has_events(self) -> bool:
        return bool((self.event == 1).any())

    def of_cases(self, cases: np.ndarray) -> "Outcomes":
        return self.of_table(self.name, self.table()[cases])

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
    outcomes: Outcomes, labels: np.ndarray, confidence: np.ndarray | float = 1.0, covariates: Sequence[Covariate] = ()
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """The log-rank test and Cox's ratios against the largest subtype; and the tables `survival` and `hazard_ratios`."""
    labels, divided = _by_patient(outcomes.patient_of, labels, confidence)
    known = ~np.isnan(outcomes.time)
    time, event, labels = outcomes.time[known], outcomes.event[known], labels[known]
    first_cases = np.unique(outcomes.patient_of, return_index=True)[1][known]
    rows, curves = [], []
    with np.errstate(all="ignore"):  # Standard errors are undefined where a curve reaches zero.
        plain, adjusted = hazard_ratios(time, event, labels), None
        if covariates and labels.min() < labels.max():
            adjusted = adjusted_hazard_ratios(time, event, labels, [each.of_cases(first_cases) for each in covariates])
        statistic, p_value = _log_rank(time, event, labels)
        for subtype in np.unique(labels).tolist():
            own = labels == subtype
            median, curve = _kaplan_meier(time[own], event[own], time.max())
            row = {"subtype": subtype, "cases": int(own.sum()), "events": int(event[own].sum()), "median": median}
            rows.append(row | _ratio(plain, plain, subtype, "") | _ratio(adjusted, plain, subtype, "adjusted_"))
            curves.append(curve.assign(subtype=subtype)[["subtype", *curve]])
    result = {"time": outcomes.name, "without_outcome": int((~known).sum()), "reference": plain.reference}
    if len(known) < len(outcomes.patient_of):
        result |= {"patients": len(known), "in_several_subtypes": divided}
    if adjusted is not None:
        result |= {"adjusted_for": [each.name for each in covariates], "adjusted_patients": adjusted.patients}
    result |= {"log_rank": statistic, "p_value": p_value, "subtypes": rows}
    return result, {"survival": pd.concat(curves, ignore_index=True), "hazard_ratios": pd.DataFrame(rows)}


def _ratio(found: HazardRatios | None, plain: HazardRatios, subtype: int, prefix: str) -> dict[str, float]:
    """Ratios against another reference would be misread."""
    ratios = found.ratios if found is not None and found.reference == plain.reference else {}
    return {prefix + name: value for name, value in zip(_RATIO, ratios.get(subtype, [np.nan] * 4), strict=True)}


def _kaplan_meier(time: np.ndarray, event: np.ndarray, end: float) -> tuple[float, pd.DataFrame]:
    """The median; and the curve, with those at risk at each time and those censored then."""
    from statsmodels.duration.survfunc import SurvfuncRight

    fitted, times = SurvfuncRight(time, event), np.r_[0, np.unique(time)]
    steps = np.r_[1, fitted.surv_prob][np.searchsorted(fitted.surv_times, times, "right")]
    steps[0] = 1
    censored = np.bincount(np.searchsorted(times[1:], time[event == 0]) + 1, minlength=len(times))
    at_risk = len(time) - np.searchsorted(np.sort(time), times)
    curve = pd.DataFrame({"time": times, "survival": steps, "at_risk": at_risk, "censored": censored})
    if len(times) > _CURVE_POINTS:  # The first row from each round time stays, so that a risk table is exact.
        round_times = np.arange(0, time.max(), 10 ** np.floor(np.log10(end)) / 20)
        evenly = np.linspace(0, len(times) - 1, _CURVE_POINTS).round().astype(int)
        curve = curve.iloc[np.union1d(evenly, np.searchsorted(times, round_times - 1e-9 * end))]
    halved = fitted.surv_times[fitted.surv_prob <= 0.5 + 1e-9]  # statsmodels wants the curve to go below a half.
    return float(halved[0]) if len(halved) else np.nan, curve


def _log_rank(time: np.ndarray, event: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    from statsmodels.duration.survfunc import survdiff

    try:
        return survdiff(time, event, labels) if labels.min() < labels.max() else (np.nan, np.nan)
    except np.linalg.LinAlgError:  # A subtype has nobody at risk when the events happen.
        return np.nan, np.nan
