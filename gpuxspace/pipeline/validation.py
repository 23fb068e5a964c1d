"""Validation, step by step: align a second cohort, call its cases, and ask of each subtype whether it replicates."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cohort.case_control import MIN_CASES, MIN_CONTROLS
from gpuxspace.describe.agreement import compare_classes
from gpuxspace.describe.clinical import clinical_table
from gpuxspace.describe.covariates import Covariate, compare_covariate
from gpuxspace.describe.survival import compare_survival
from gpuxspace.engines.runner import Runner
from gpuxspace.errors import InputError, listing
from gpuxspace.inference.replication import best_overlaps, in_group_proportions
from gpuxspace.options import Settings
from gpuxspace.parameters import ReplicationParameters
from gpuxspace.pipeline.assignment import UNASSIGNED, AssayOfSamples, NewSamples, assign
from gpuxspace.pipeline.design import LabelledCohort
from gpuxspace.pipeline.model import SubtypeModel
from gpuxspace.pipeline.rediscovery import fresh_labelings
from gpuxspace.pipeline.shared_markers import SharedMarkers, heatmap_table, marker_effects, shared_markers

REPLICATED, PARTLY, NOT_REPLICATED = "replicated", "partly replicated", "not replicated"


class Validated(NamedTuple):
    summary: dict[str, Any]
    tables: dict[str, pd.DataFrame]


def validate(
    runner: Runner, model: SubtypeModel, new: NewSamples, cohort: LabelledCohort, settings: Settings
) -> Validated:
    """`cohort` is the part of the new samples that are cases or controls."""
    k, tuning, samples = len(model.subtypes.sizes), settings.parameters.replication, cohort.samples
    if len(samples.cases) < MIN_CASES:
        raise InputError(f"validating needs at least {MIN_CASES} cases, but the cohort has {len(samples.cases):,}")
    calls, assays = assign(runner, model, new)
    if not assays:
        raise InputError("the cohort has none of the assays that tell the subtypes apart")
    cases = cohort.diagnosis.rows[samples.cases]
    labels = pd.to_numeric(calls["subtype"].iloc[cases], errors="coerce").fillna(-1).to_numpy(np.int64)
    is_called, on_controls = labels >= 0, all(own.aligned and own.aligned.on_controls for own in assays)
    markers = shared_markers(assays, len(calls), tuning.markers)

    subtypes = pd.DataFrame({"subtype": range(k), "training_cases": model.subtypes.sizes})
    subtypes["training_share"] = subtypes["training_cases"] / max(model.subtypes.sizes.sum(), 1)
    subtypes["cases"] = np.bincount(labels[is_called], minlength=k)
    subtypes["share"] = subtypes["cases"] / max(is_called.sum(), 1)
    with runner.clock.stage("replication"):
        values, patients = markers.values[cases[is_called]], samples.patients[samples.cases][is_called]
        subtypes = subtypes.join(_in_groups(runner, markers, values, labels[is_called], patients, settings))
        is_alone = is_called.sum() - subtypes["cases"] < tuning.least_cases
        is_alone |= on_controls & (subtypes["share"] >= tuning.alone)
        # Where one subtype has nearly all the cases, the controls' alignment lets the training cohort's others serve.
        others = dict.fromkeys(np.flatnonzero(is_alone).tolist(), model.subtypes.sizes * on_controls)
        subtypes = subtypes.join(marker_effects(markers, values, labels[is_called], others))
    fresh = fresh_labelings(runner, cohort, replace(settings, k=range(2, k + 2), null_draws=0))
    subtypes["fresh_jaccard"] = best_overlaps(labels[is_called], fresh[:, is_called], k) if is_called.any() else np.nan
    # Without controls, a fresh discovery may find only the tissues that the first one had taken out.
    is_like_for_like = len(samples.controls) >= MIN_CONTROLS or not any(own.model.had_controls for own in assays)
    subtypes["reason"] = [_objections(row, is_alone[at], is_like_for_like, tuning) for at, row in subtypes.iterrows()]
    subtypes.insert(1, "replicates", subtypes["reason"] == "")

    tables = {"calls": calls, "subtypes": subtypes, "marker_heatmap": heatmap_table(markers, calls, new, cases, labels)}
    tables["proportions"] = subtypes[["subtype", "training_cases", "training_share", "cases", "share"]]
    summary = {
        **_verdict(subtypes, is_called),
        "k": k,
        "called": int(is_called.sum()),
        "subtypes": subtypes.to_dict("records"),
        "fresh_discovery_counts": is_like_for_like,
        "cohort": cohort.description,
        "unassigned": calls["note"].iloc[cases[~is_called]].value_counts().to_dict(),
        "controls_called": int((calls["subtype"].iloc[cohort.diagnosis.rows[samples.controls]] != UNASSIGNED).sum()),
        "alignment": [_about_alignment(own) for own in assays],
    }
    described, described_tables = _described(cohort, labels, calls["confidence"].to_numpy()[cases], k, settings)
    return Validated(summary | described, tables | described_tables)


def _in_groups(
    runner: Runner,
    markers: SharedMarkers,
    values: np.ndarray,
    labels: np.ndarray,
    patients: np.ndarray,
    settings: Settings,
) -> pd.DataFrame:
    table = pd.DataFrame(np.nan, range(len(markers.centroids)), ["in_group_proportion", "null_proportion", "p_value"])
    some = np.sort(
        np.random.default_rng(settings.seed).permutation(len(labels))[: settings.parameters.replication.most_cases]
    )
    values, labels, patients = values[some], labels[some], patients[some]
    if len(np.unique(patients)) > 2:
        arguments = np.nan_to_num(values), labels, markers.centroids, patients, settings.seed
        found = runner.device.serially(in_group_proportions, runner.device, *arguments, settings.parameters.replication)
        table[:] = found
    return table


def _objections(row: pd.Series, is_alone: bool, is_like_for_like: bool, tuning: ReplicationParameters) -> str:
    """Why a subtype has not replicated; empty if it has."""
    if row["cases"] < tuning.least_cases:
        return f"it has {row['cases']:.0f} of the {tuning.least_cases} cases that a test needs"
    if is_alone and np.isnan(row["marker_agreement"]):
        return "there are no other cases or controls to compare it with"
    least_size = tuning.marker_size_alone if is_alone else tuning.marker_size
    objections = {
        "its cases lie no closer together than a random group's": not is_alone and not row["p_value"] <= tuning.level,
        "its markers do not agree": not row["marker_agreement"] >= tuning.marker_agreement,
        "its markers are much weaker": row["marker_size"] < least_size,
        "a fresh discovery does not find it": not is_alone
        and is_like_for_like
        and row["fresh_jaccard"] < tuning.jaccard,
    }
    return "; ".join(words for words, applies in objections.items() if applies)


def _verdict(subtypes: pd.DataFrame, is_called: np.ndarray) -> dict[str, str]:
    k, failed = len(subtypes), subtypes["subtype"][~subtypes["replicates"]].tolist()
    where = f"in a second cohort of {len(is_called):,} cases"
    unassigned = f" Of its cases, {(~is_called).sum():,} could not be called." * (not is_called.all())
    if not failed:
        return {
            "verdict": REPLICATED,
            "sentence": f"{'Both' if k == 2 else f'All {k}'} subtypes replicate {where}.{unassigned}",
        }
    if len(failed) == k:
        return {"verdict": NOT_REPLICATED, "sentence": f"None of the {k} subtypes replicates {where}.{unassigned}"}
    names = listing(failed).replace("'", "")
    which = f"subtype {names} does not" if len(failed) == 1 else f"subtypes {names} do not"
    replicate = "replicates" if k - len(failed) == 1 else "replicate"
    return {
        "verdict": PARTLY,
        "sentence": f"{k - len(failed)} of {k} subtypes {replicate} {where}; {which}.{unassigned}",
    }


def _about_alignment(assay: AssayOfSamples) -> dict[str, Any]:
    assert assay.aligned is not None
    return {
        "assay": assay.model.name,
        "on": "controls" if assay.aligned.on_controls else "cases",
        "transform": assay.aligned.transform,
        "shared_features": len(assay.aligned.shared),
        "model_features": assay.aligned.target.centroids.shape[1],
    }


def _described(
    cohort: LabelledCohort, labels: np.ndarray, confidence: np.ndarray, k: int, settings: Settings
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """Survival, covariates and published classes, among the cases that were called."""
    summary: dict[str, Any] = {"survival": None, "covariates": [], "compare": None}
    tables, is_called = dict[str, pd.DataFrame](), labels >= 0
    if not is_called.any():
        return summary, tables
    called, labels = cohort.samples.cases[is_called], labels[is_called]
    covariates = [Covariate.of(column.iloc[called]) for column in cohort.covariates]
    summary["covariates"] = [compare_covariate(each, labels, settings.parameters.confounding) for each in covariates]
    if covariates:
        tables["clinical"] = clinical_table(covariates, labels, k)
    if cohort.outcomes is not None and (outcomes := cohort.outcomes.of_cases(is_called)).has_events:
        summary["survival"], survival_tables = compare_survival(outcomes, labels, confidence[is_called], covariates)
        tables |= survival_tables
    if cohort.classes is not None and Covariate.of_categories(cohort.classes.iloc[called]).known.any():
        summary["compare"], tables["agreement"] = compare_classes(
            Covariate.of_categories(cohort.classes.iloc[called]), labels
        )
    return summary, tables
