"""A cohort like TCGA's, of any size, with known subtypes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.choices import SIMULATED_ASSAYS
from gpuxspace.cohort.assays import Assays
from gpuxspace.cohort.model import Cohort
from gpuxspace.device.memory import require_host_memory
from gpuxspace.errors import InputError

TISSUES = 6
CASE_SHARE = 0.8

_PROGRAMMES = 10
_DETECTION_LIMIT = 0.0
_BLOCK_VALUES = 1 << 22


class Simulated(NamedTuple):
    values: np.ndarray  # (samples, features) float32, like log2 expression
    subtype: np.ndarray  # from 1; 0 for a control
    tissue: np.ndarray


def simulate(
    n_samples: int = 600,
    n_features: int = 3000,
    subtypes: int = 3,
    *,
    seed: int = 0,
    no_controls: bool = False,
    assays: int = 1,
) -> Cohort:
    """A cohort of log2 expression values.

    Args:
        n_samples: Four fifths are cases.
        n_features: Genes.
        subtypes: 1 gives cases without subtypes.
        seed: One seed gives one cohort.
        no_controls: Every sample is a case, and from one tissue, since nothing could tell a tissue from a subtype.
        assays: Up to 4. Each further one has a tenth of the features, on a scale of its own, and a fifth of the samples
            lack it.

    Returns:
        The cohort. Its sheet has `status`, the true `subtype`, `tissue`, `age` and survival.

    Example:
        >>> gx.simulate(100, 50)
        Cohort(100 samples × 50 features)
    """
    design = (1, 1.0) if no_controls else (TISSUES, CASE_SHARE)
    values, subtype, tissue = simulate_arrays(n_samples, n_features, subtypes, seed, *design)
    rng = np.random.default_rng([seed, 1])
    death, follow_up = rng.exponential(120 / 1.7 ** (subtype % 4)), rng.uniform(24, 120, n_samples)
    ids = _numbered("S", n_samples)
    sheet = {
        "sample_id": ids,
        "status": np.where(subtype > 0, "case", "control"),
        "subtype": np.array(["control", *_numbered("subtype", subtypes)])[subtype],
        "tissue": _numbered("tissue", TISSUES)[tissue],
        "age": rng.normal(60, 11, n_samples).round(),
        "months": np.minimum(death, follow_up).round(1),
        "event": (death < follow_up).astype(int),
    }
    cohort = Cohort(values, ids, _numbered("GENE", n_features), pd.DataFrame(sheet, ids), ("simulated",))
    return cohort if assays == 1 else _with_more_assays(cohort, subtype, assays, seed)


def _with_more_assays(first: Cohort, subtype: np.ndarray, count: int, seed: int) -> Cohort:
    """A further assay measures some of the first one's genes with noise, and has markers of its own."""
    if not 1 < count <= len(SIMULATED_ASSAYS):
        raise InputError(f"a simulation has from 1 to {len(SIMULATED_ASSAYS)} assays, not {count!r}")
    (n, width), subtypes = first.values.shape, subtype.max()
    narrow = max(2 * subtypes, width // 10)
    parts, names, measured = [first.values], [first.feature_names], np.ones((n, count), bool)
    for assay in range(1, count):
        rng = np.random.default_rng([seed, 2, assay])
        genes = np.sort(rng.choice(width, narrow, replace=False))
        values = 0.5 * first.values[:, genes] + rng.standard_normal((n, narrow), np.float32)
        markers = rng.choice(narrow, (subtypes, min(15, narrow // (2 * subtypes))), replace=False)
        for which, own in enumerate(markers, 1):
            values[np.ix_(subtype == which, own)] += 2 * rng.choice([-1, 1], len(own))
        measured[rng.permutation(n)[: n // 5], assay] = False
        parts.append(np.where(measured[:, [assay]], values * np.float32(10**assay), np.float32(np.nan)))
        names.append(first.feature_names[genes])
    assays = Assays(SIMULATED_ASSAYS[:count], np.repeat(np.arange(count), list(map(len, names))), measured)
    return replace(first, values=np.hstack(parts), feature_names=np.concatenate(names), assays=assays)


def _numbered(prefix: str, count: int) -> np.ndarray:
    return np.array([f"{prefix}{number:0{len(str(count))}}" for number in range(1, count + 1)], object)


def simulate_arrays(
    n_samples: int, n_features: int, subtypes: int, seed: int, tissues: int = TISSUES, case_share: float = CASE_SHARE
) -> Simulated:
    """Each subtype shifts its own markers. Tissues, which cases and controls share, shift many more genes."""
    if subtypes < 1 or n_features < 2 * subtypes or n_samples < 5 * subtypes:
        raise InputError("a simulation needs at least 1 subtype, and 5 samples and 2 features for each subtype")
    require_host_memory(4 * n_samples * n_features, f"simulating {n_samples:,} × {n_features:,} values")
    rng = np.random.default_rng(seed)
    n_cases = int(case_share * n_samples)
    subtype = rng.permutation(np.r_[1 + np.arange(n_cases) % subtypes, np.zeros(n_samples - n_cases, int)])
    tissue = rng.integers(tissues, size=n_samples)

    per_subtype = min(max(25, n_features // 200), n_features // (2 * subtypes))
    markers = rng.choice(n_features, (subtypes, per_subtype), replace=False)
    baseline = rng.normal(3, 3, n_features)
    baseline[markers] = rng.normal(7, 1, markers.shape)
    subtype_shifts = np.zeros((subtypes + 1, n_features))
    subtype_shifts[np.arange(1, subtypes + 1)[:, None], markers] = 2 * rng.choice([-1, 1], markers.shape)
    tissue_shifts = rng.normal(0, 2.5, (tissues, n_features)) * (rng.random((tissues, n_features)) < 0.3)
    tissue_shifts[:, markers] *= 0.2
    programmes = rng.normal(0, 0.15, (_PROGRAMMES, n_features))

    loadings = np.vstack([baseline + tissue_shifts, subtype_shifts, programmes]).astype(np.float32)
    activity = rng.standard_normal((n_samples, _PROGRAMMES))
    scores = np.hstack([np.eye(tissues)[tissue], np.eye(subtypes + 1)[subtype], activity]).astype(np.float32)
    values = np.empty((n_samples, n_features), np.float32)
    step = max(1, _BLOCK_VALUES // n_features)
    for start in range(0, n_samples, step):
        block = rng.standard_normal(dtype=np.float32, out=values[start : start + step])
        block += scores[start : start + step] @ loadings
        np.maximum(block, _DETECTION_LIMIT, out=block)
    return Simulated(values, subtype, tissue)
