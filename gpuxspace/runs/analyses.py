"""`discover` and `evaluate`: check the options, open an engine, and run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from gpuxspace.cohort.model import Cohort
from gpuxspace.engines.native import Engine
from gpuxspace.errors import InputError
from gpuxspace.io.reading import read
from gpuxspace.runs.clusters import Placement, open_engine
from gpuxspace.runs.folders import check_folder, new_folder
from gpuxspace.runs.outputs import EVALUATION
from gpuxspace.runs.provenance import provenance
from gpuxspace.runs.result import Discovery, Source
from gpuxspace.runs.tables import plain, write_json, write_table
from gpuxspace.subtypes.discovery import find_subtypes
from gpuxspace.subtypes.evaluation import evaluate_spaces
from gpuxspace.subtypes.gene_sets import read_gene_sets
from gpuxspace.subtypes.settings import Settings
from gpuxspace.subtypes.study import Design, plan_study


def discover(
    cohort: Any,
    is_case: Any = None,
    *,
    label: Any = None,
    case: Any = None,
    control: Any = None,
    k: int | str | Sequence[int] | None = None,
    recipe: str = "default",
    null_draws: int | None = None,
    covariate: Any = None,
    adjust: Any = None,
    group: Any = None,
    survival: Any = None,
    gene_sets: str | Path | None = None,
    samples: Any = None,
    samples_in: str | None = None,
    layer: str | None = None,
    transform: str = "auto",
    engine: str = "native",
    model: str = "forest",
    trees: int | None = None,
    linkage: str = "ward",
    seed: int = 0,
    device: str = "auto",
    threads: int | None = None,
    workers: int | None = None,
    gpus: Any = None,
    scheduler: str | None = None,
    client: Any = None,
) -> Discovery:
    """Find subtypes among the cases, and test whether they are real.

    Args:
        cohort: A `Cohort`, or anything that `read` takes, with `samples`, `samples_in` and `layer`.
        is_case: A label for each sample: booleans, 0/1, −1/1, or anything with `case`. Or give a column as `label`.
        case: The labels that mean a case. Without `control`, every other labelled sample is a control.
        k: A number of subtypes to deliver, or a range to choose from, such as "2-8", the default.
        recipe: "default", or "paper" for fully grown trees, TreeSHAP and `linkage` alone.
        null_draws: How many one-population cohorts to test against; 39 by default. 0 skips stability too.
        covariate: Columns to compare with the subtypes.
        adjust: Columns to regress out, fitted on the controls and pooled with the cases where the two agree.
        group: A column that says which samples come from one patient.
        survival: The columns "TIME,EVENT".
        gene_sets: A GMT file.

    The other keywords are the command line's options; docs/reference.md lists them.
    """
    settings = Settings.checked(
        recipe=recipe, k=k, null_draws=null_draws, trees=trees, linkage=linkage, seed=seed, engine=engine, model=model,
        transform=transform,
    )  # fmt: skip
    design = Design(_one_label("is_case", is_case, label), case, control, covariate, adjust, group, survival)
    with open_engine(Placement(device, threads, workers, gpus, scheduler, client), engine, model) as running:
        cohort = _as_cohort(running, cohort, samples, samples_in, layer, design.label)
        study = plan_study(cohort, design, transform)
        sets = None if gene_sets is None else read_gene_sets(gene_sets, study.feature_names)
        findings, sample, pictured = find_subtypes(running, study, settings, sets)
    findings = findings._replace(summary=plain(findings.summary | provenance(running, settings)))
    cases = sample.rows.subset(sample.cases)
    files = cohort.files if gene_sets is None else (*cohort.files, Path(gene_sets).expanduser().absolute())
    source = Source(
        cases, pictured, cohort.samples.iloc[cases.chosen], files, running.device.name, running.device.threads
    )
    return Discovery(findings, source)


def evaluate(
    cohort: Any,
    classes: Any = None,
    *,
    label: Any = None,
    case: Any = None,
    control: Any = None,
    output: str | Path | None = None,
    overwrite: bool = False,
    samples: Any = None,
    samples_in: str | None = None,
    layer: str | None = None,
    transform: str = "auto",
    engine: str = "native",
    model: str = "forest",
    trees: int | None = None,
    linkage: str = "ward",
    seed: int = 0,
    device: str = "auto",
    threads: int | None = None,
    workers: int | None = None,
    gpus: Any = None,
    scheduler: str | None = None,
    client: Any = None,
) -> pd.DataFrame:
    """The paper's Table 1: hide the `case` classes in one diagnosis, and score how well each space brings them back.

    With `output`, the table, Figure 1 and a summary are written to that folder. The summary is also in `table.attrs`.
    """
    settings = Settings.checked(
        recipe="paper", null_draws=0, trees=trees, linkage=linkage, seed=seed, engine=engine, model=model,
        transform=transform,
    )  # fmt: skip
    design = Design(_one_label("classes", classes, label), case, control)
    if output is not None:
        check_folder(output, overwrite, EVALUATION, [*getattr(cohort, "files", [cohort]), samples])
    with open_engine(Placement(device, threads, workers, gpus, scheduler, client), engine, model) as running:
        study = plan_study(_as_cohort(running, cohort, samples, samples_in, layer, design.label), design, transform)
        table, embeddings = evaluate_spaces(running, study, settings)
    summary = plain({"cohort": study.description, **provenance(running, settings)})
    summary["settings"]["k"] = len(study.diagnosis.case_names)
    if output is not None:
        _save_evaluation(table, embeddings, summary, output, overwrite)
    table.attrs.update(summary)
    return table


def _one_label(name: str, given: Any, label: Any) -> Any:
    if given is not None and label is not None:
        raise InputError(f"give the labels once: as {name}, or as label")
    return given if label is None else label


def _as_cohort(
    engine: Engine, data: Any, samples: Any, samples_in: str | None, layer: str | None, label: Any
) -> Cohort:
    if isinstance(data, Cohort) and samples is None and samples_in is None and layer is None:
        return data
    with engine.clock.stage("read"):
        hint = label if isinstance(label, str) else None
        return read(data, samples, samples_in=samples_in, layer=layer, label=hint, threads=engine.device.threads)


def _save_evaluation(
    table: pd.DataFrame, embeddings: pd.DataFrame, summary: Any, folder: str | Path, overwrite: bool
) -> None:
    from gpuxspace.runs import figures

    picture = figures.render(figures.spaces, embeddings, "class", tuple(figures.REDUCTION_NAMES))
    with new_folder(folder, overwrite, EVALUATION) as fresh:
        write_table(table, fresh / "table1.tsv")
        write_table(embeddings, fresh / "figure1.tsv")
        (fresh / "figure1.png").write_bytes(picture.png)
        (fresh / "figure1.svg").write_bytes(picture.svg)
        write_json(summary, fresh / "summary.json")
