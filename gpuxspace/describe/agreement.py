"""How the subtypes agree with published classes."""

from typing import Any

import numpy as np
import pandas as pd

from gpuxspace.describe.covariates import Covariate


def compare_classes(
    known: Covariate, labels: np.ndarray, plain: np.ndarray | None = None
) -> tuple[dict[str, Any], pd.DataFrame]:
    """Among the cases that have a class. `plain` labels are scored beside the subtypes; -1 there is no label."""
    assert known.levels is not None
    summary: dict[str, Any] = {"name": known.name, "cases": len(known.values), "classes": len(known.levels)}
    summary |= _scores(known.values, labels[known.known])
    tables = [_pairs("subtypes", known.levels[known.values], labels[known.known])]
    if plain is not None and (has_label := plain[known.known] >= 0).any():
        summary["plain"] = _scores(known.values[has_label], plain[known.known][has_label])
        tables.append(_pairs("plain", known.levels[known.values[has_label]], plain[known.known][has_label]))
    return summary, pd.concat(tables, ignore_index=True)


def _pairs(clustering: str, classes: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
    pairs = pd.DataFrame({"clustering": clustering, "subtype": labels, "class": classes})
    return pairs.groupby(list(pairs)).size().reset_index(name="cases")


def _scores(classes: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score

    return {"ari": adjusted_rand_score(classes, labels), "ami": adjusted_mutual_info_score(classes, labels)}
