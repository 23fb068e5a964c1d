"""Clinical features by subtype, with tests: a paper's Table 1."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpuxspace.cohort.adjustment import contingency
from gpuxspace.describe.covariates import Covariate

_LEVELS_SHOWN = 20
_LEAST_EXPECTED, _TABLES_DRAWN = 5, 9999


def clinical_table(covariates: Sequence[Covariate], labels: np.ndarray, k: int) -> pd.DataFrame:
    """A row for each measurement and each category. A column for each subtype gives its entry as a paper would."""
    rows = []
    for covariate in covariates:
        own = labels[covariate.known]
        describe = _of_measurement if covariate.levels is None else _of_categories
        entries, test, p_value = describe(covariate, own, k) if len(own) else ([], "", np.nan)
        if not covariate.known.all():
            entries.append(["no value", *map(str, np.bincount(labels[~covariate.known], minlength=k))])
        rows += [[covariate.name, *entry, test, p_value] for entry in entries]
    return pd.DataFrame(
        rows, columns=["covariate", "level", *(f"subtype_{each}" for each in range(k)), "test", "p_value"]
    )


def _of_measurement(covariate: Covariate, labels: np.ndarray, k: int) -> tuple[list[list[str]], str, float]:
    from scipy.stats import kruskal

    groups = [covariate.values[labels == subtype] for subtype in range(k)]
    digits = _decimals(covariate.values)

    def entry(values: np.ndarray) -> str:
        low, median, high = (f"{each:,.{digits}f}".replace("-", "−") for each in np.quantile(values, [0.25, 0.5, 0.75]))
        return f"{median} ({low} to {high})"

    filled = [group for group in groups if len(group)]
    p_value = kruskal(*filled).pvalue if len(filled) > 1 and np.ptp(covariate.values) else np.nan
    return (
        [["median (quartiles)", *(entry(group) if len(group) else "–" for group in groups)]],
        "Kruskal-Wallis",
        p_value,
    )


def _decimals(values: np.ndarray) -> int:
    """Enough for two digits of the spread."""
    spread = np.subtract(*np.quantile(values, [0.75, 0.25])) or np.ptp(values) or 1
    return int(np.clip(1 - np.floor(np.log10(spread)), 0, 12))


def _of_categories(covariate: Covariate, labels: np.ndarray, k: int) -> tuple[list[list[str]], str, float]:
    assert covariate.levels is not None
    counts = contingency(covariate.values, labels)
    counts = np.pad(counts, [(0, 0), (0, k - counts.shape[1])])
    shown = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:_LEVELS_SHOWN])
    lines = list(zip(covariate.levels[shown], counts[shown], strict=True))
    if rest := len(counts) - len(shown):
        lines.append((f"{rest:,} others", counts.sum(axis=0) - counts[shown].sum(axis=0)))
    totals = np.maximum(counts.sum(axis=0), 1)
    entries = [
        [name, *(f"{n:,} ({n / total:.0%})" for n, total in zip(own, totals, strict=True))] for name, own in lines
    ]
    return entries, *_independence(counts[counts.any(axis=1)][:, counts.any(axis=0)])


def _independence(counts: np.ndarray) -> tuple[str, float]:
    """Pearson's test. Where cells are small, its p-value is from random tables with the same margins."""
    from scipy.stats import chi2_contingency, random_table

    if min(counts.shape) < 2:
        return "", np.nan
    statistic, p_value, _, expected = chi2_contingency(counts, correction=False)
    if expected.min() >= _LEAST_EXPECTED:
        return "chi-squared", p_value
    draws = int(np.clip(10**7 // counts.size, 99, _TABLES_DRAWN))
    tables = random_table(counts.sum(axis=1), counts.sum(axis=0), seed=np.random.default_rng(0)).rvs(draws)
    as_uneven = (((tables - expected) ** 2 / expected).sum(axis=(1, 2)) >= statistic * (1 - 1e-9)).sum()
    return "chi-squared, simulated", (1 + as_uneven) / (1 + draws)
