"""Which samples are cases, which are controls, and which are left out."""

import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cohort.model import MISSING_WORDS, fold
from gpuxspace.cohort.numbers import UNKNOWN_WORDS
from gpuxspace.device.devices import to_host
from gpuxspace.errors import InputError, listing

NO_CONTROLS = "to find subtypes among the cases alone, give --no-controls"

_NO_LABEL = frozenset(map(fold, MISSING_WORDS))
_YES_NO = ({"1", "0"}, {"1", "-1"}, {"true", "false"})


class Diagnosis(NamedTuple):
    rows: np.ndarray  # the cases and controls, in the cohort's order
    is_case: np.ndarray  # for each of `rows`
    classes: np.ndarray  # for each case, its value's position in `case`
    case_names: list[str]
    control_names: list[str]
    left_out: dict[str, int]  # how many, for each reason


def all_cases(n_samples: int) -> Diagnosis:
    return Diagnosis(np.arange(n_samples), np.ones(n_samples, bool), np.zeros(n_samples, int), [], [], {})


def diagnose(
    labels: Any,
    n_samples: int,
    case: Any = None,
    control: Any = None,
    *,
    no_controls: bool = False,
    needs_controls: bool = True,
) -> Diagnosis:
    """Compare labels without regard to case or spaces, and numbers by value. A missing label is never a control."""
    raw = np.asarray(to_host(labels), object)
    if raw.ndim == 2 and raw.shape[1] == 1:
        raw = raw[:, 0]
    if raw.shape != (n_samples,):
        raise InputError(f"there are {n_samples:,} samples, but the labels have shape {raw.shape}")
    codes, distinct = pd.factorize(raw)
    keys = np.array([*map(key_of, distinct), ""], object)[codes]
    spelled = {key: str(value).strip() for value in distinct[::-1] if (key := key_of(value))}
    known = listing(sorted(spelled.values()), 30)
    if not spelled:
        raise InputError("no sample has a label")

    unknown = _unknown(set(spelled))
    if case is None:
        if not any(set(spelled) - unknown <= pair for pair in _YES_NO):
            raise InputError(f"say which labels are the cases, with --case; the labels are {known}")
        cases = sorted({"1", "true"}.intersection(spelled))
    else:
        cases = _known_keys("case", case, spelled, known)
    named_controls = None if control is None else _known_keys("control", control, spelled, known)
    controls = named_controls or sorted(set(spelled).difference(cases, unknown, _pools(set(spelled), cases)))
    if both := set(cases).intersection(controls):
        raise InputError(f"{listing(spelled[key] for key in both)} cannot be both case and control")
    if not cases:
        raise InputError(f"there is one class only: no sample is a case (labels: {known})")
    if no_controls:
        controls = []
    elif needs_controls and not controls:
        raise InputError(f"there is one class only: no sample is a control (labels: {known}); {NO_CONTROLS}")

    position = pd.Index([*cases, *controls]).get_indexer(keys)
    rows = np.flatnonzero(position >= 0)
    is_case = position[rows] < len(cases)
    unlabelled = int((np.isin(keys, ["", *unknown]) & (position < 0)).sum())
    neither = "not a case" if no_controls else "neither case nor control"
    left_out = {"no label": unlabelled, neither: n_samples - len(rows) - unlabelled}
    names = ([spelled[key] for key in cases], [spelled[key] for key in controls])
    return Diagnosis(rows, is_case, position[rows][is_case], *names, {why: n for why, n in left_out.items() if n})


def _unknown(keys: set[str]) -> set[str]:
    """Labels that say that nothing is known. They count only if asked for. Beside a plus, a dash is a minus."""
    return keys.intersection(UNKNOWN_WORDS) - ({"-"} if "+" in keys else set())


def _pools(keys: set[str], cases: list[str]) -> set[str]:
    """The labels of pooled samples that are partly cases."""
    parts = {key: set(key.split(", ")) for key in keys}
    return {key for key in keys if parts[key] <= keys and not parts[key].isdisjoint(cases)}


def key_of(label: object) -> str:
    """An empty key means missing."""
    text = fold(unicodedata.normalize("NFKC", str(label))).replace("−", "-")
    if len(parts := set(text.split(", "))) == 1:  # GDC repeats a label for each part of a pooled sample.
        text = parts.pop()
    if text in _NO_LABEL:
        return ""
    try:
        number = float(text)
    except ValueError:
        return text.rstrip(".")
    return str(int(number)) if number.is_integer() else text


def _known_keys(option: str, values: Any, spelled: dict[str, str], known: str) -> list[str]:
    wanted = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    keys = [key_of(value) for value in wanted]
    synonyms = {"1": "true", "true": "1", "0": "false", "false": "0"}
    keys = [key if key in spelled else synonyms.get(key, key) for key in keys]
    if unknown := [value for value, key in zip(wanted, keys, strict=True) if key not in spelled]:
        raise InputError(f"no sample has the {option} label {listing(unknown)}; the labels are {known}")
    return list(dict.fromkeys(keys))
