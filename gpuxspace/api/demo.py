"""A whole study on a simulated cohort: discovery, report, and calls for patients who were held out."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuxspace.api.analyses import discover
from gpuxspace.api.result import Discovery
from gpuxspace.cohort.model import Cohort
from gpuxspace.cohort.simulation import simulate
from gpuxspace.store.exports import write_text
from gpuxspace.store.folders import new_folder
from gpuxspace.store.outputs import DEMO
from gpuxspace.store.tables import write_table

_SAMPLES, _HELD_OUT, _FEATURES, _SET_SIZE = 500, 100, 1500, 30


def run_demo(folder: Path, overwrite: bool, *, seed: int, **hardware: Any) -> tuple[Discovery, list[str]]:
    """The folder is a run folder, with the inputs in data/ and the new patients' calls in calls.tsv."""
    everyone = simulate(_SAMPLES, _FEATURES, seed=seed)
    cohort, new = _part(everyone, slice(_HELD_OUT, None)), _part(everyone, slice(_HELD_OUT))
    with new_folder(folder, overwrite, DEMO) as fresh:
        (data := fresh / "data").mkdir()
        write_text(cohort, data)
        sets = np.split(cohort.feature_names, _FEATURES // _SET_SIZE)
        lines = ("\t".join([f"{genes[0]}-{genes[-1]}", "simulated", *genes]) + "\n" for genes in sets)
        (data / "sets.gmt").write_text("".join(lines), "utf-8")
        columns = {"covariate": ["tissue", "age"], "survival": "months,event", "gene_sets": data / "sets.gmt"}
        found = discover(cohort, label="status", case="case", seed=seed, **columns, **hardware)
        found.save(fresh, overwrite=True)
        calls = found.assign(new, **hardware)
        write_table(calls, fresh / "calls.tsv")

    truth = cohort.samples["subtype"][cohort.samples["status"] == "case"]
    meaning = truth.groupby(found.labels).agg(lambda members: members.mode()[0]).to_dict() | {"unassigned": "control"}
    right = calls["subtype"].map(meaning).to_numpy() == new.samples["subtype"].to_numpy()
    is_case = (new.samples["status"] == "case").to_numpy()
    recovered = np.mean(truth.to_numpy() == [meaning[label] for label in found.labels])
    return found, [
        f"cases with their planted subtype: {recovered:.0%}",
        f"new patients called right: {right[is_case].sum()} of {is_case.sum()}, in {folder / 'calls.tsv'}",
    ]


def _part(cohort: Cohort, rows: slice) -> Cohort:
    return replace(
        cohort, values=cohort.values[rows], sample_ids=cohort.sample_ids[rows], samples=cohort.samples.iloc[rows]
    )
