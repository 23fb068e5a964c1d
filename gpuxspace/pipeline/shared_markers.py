"""The subtypes' markers among the features that two cohorts share, and their values in the second."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.describe.tables import wide_table
from gpuxspace.inference.replication import effect_agreement
from gpuxspace.pipeline.assignment import AssayOfSamples, NewSamples

_HEATMAP_CASES, _HEATMAP_FEATURES = 1000, 40


class SharedMarkers(NamedTuple):
    """Every subtype's leading features among the shared ones, in standard deviations from the training cases' mean."""

    names: np.ndarray
    values: np.ndarray  # (new samples, markers)
    centroids: np.ndarray  # (subtypes, markers)
    controls: np.ndarray  # (markers,) the training controls' mean; NaN without any
    leading: np.ndarray  # (subtypes, some markers): positions, best first


def shared_markers(assays: list[AssayOfSamples], n_samples: int, count: int) -> SharedMarkers:
    names, values, centroids, strengths, controls = [], [], [], [], []
    for model, has, _, aligned in assays:
        assert aligned is not None
        assert model.profile is not None
        target = aligned.target.of_features(aligned.shared)
        chosen, centre = np.unique(target.markers(count)), target.mix @ target.centroids
        own = np.full((n_samples, len(chosen)), np.nan, np.float32)
        own[has] = (
            np.clip(aligned.values[:, chosen], -model.encoder.max_score, model.encoder.max_score) - centre[chosen]
        )
        values.append(own)
        names.append(model.shown_names[model.profile.features[aligned.shared[chosen]]])
        centroids.append((target.centroids - centre)[:, chosen])
        strengths.append(np.abs(target.t_statistics()[:, chosen]))
        controls.append((target.controls[0] - centre)[chosen] * (1 if model.had_controls else np.nan))
    leading = np.argsort(-np.hstack(strengths), axis=1, kind="stable")[:, :count]
    used, positions = np.unique(leading, return_inverse=True)
    kept = [np.hstack(each)[..., used] for each in (names, values, centroids, controls)]
    return SharedMarkers._make([*kept, positions.reshape(leading.shape)])


def marker_effects(
    markers: SharedMarkers, values: np.ndarray, labels: np.ndarray, in_training: dict[int, np.ndarray]
) -> pd.DataFrame:
    """Against the other cases, in this cohort's mix; or, for some subtypes, against a mix of the training centroids."""
    rows, k = [], len(markers.centroids)
    for subtype, own in enumerate(markers.leading):
        inside, has_others = labels == subtype, subtype not in in_training
        mix = (np.arange(k) != subtype) * in_training.get(subtype, np.bincount(labels, minlength=k))
        if not (inside.any() and mix.any()):
            rows.append((np.nan, np.nan))
            continue
        others = np.average(markers.centroids[:, own], axis=0, weights=mix)
        means = pd.DataFrame(values[:, own]).groupby(inside).mean()
        found = means.loc[True] - (means.loc[False] if has_others else others)
        rows.append(effect_agreement(found.to_numpy(np.float64), markers.centroids[subtype, own] - others))
    return pd.DataFrame(rows, columns=["marker_agreement", "marker_size"])


def heatmap_table(
    markers: SharedMarkers, calls: pd.DataFrame, new: NewSamples, cases: np.ndarray, labels: np.ndarray
) -> pd.DataFrame:
    """A row for each training subtype's mean, since the model holds no patient, and then for each new sample."""
    k = len(markers.centroids)
    columns = pd.unique(markers.leading[:, : max(1, min(_HEATMAP_FEATURES // k, 12))].ravel())[:_HEATMAP_FEATURES]
    assert new.roles is not None
    order = np.argsort(labels, kind="stable")[(labels < 0).sum() :]
    order, controls = order[:: 1 + len(order) // _HEATMAP_CASES], np.flatnonzero(new.roles.is_control)
    controls = controls[:: 1 + 4 * len(controls) // _HEATMAP_CASES]
    has_controls = not np.isnan(markers.controls).all()
    training = np.vstack([*[markers.controls] * has_controls, markers.centroids])
    rows = np.r_[controls, cases[order]]
    about = {
        "cohort": ["training"] * len(training) + ["second"] * len(rows),
        "sample_id": ["mean"] * len(training) + calls["sample_id"].iloc[rows].tolist(),
        "subtype": [
            *["control"] * has_controls,
            *map(str, range(k)),
            *["control"] * len(controls),
            *map(str, labels[order]),
        ],
    }
    return wide_table(about, np.vstack([training, markers.values[rows]])[:, columns], markers.names[columns])
