"""`discover` and `evaluate`: check the options, open a runner, and run the pipeline."""

from pathlib import Path
from typing import Any

import pandas as pd

from gpuxspace.api.keywords import takes
from gpuxspace.api.result import CaseData, Discovery
from gpuxspace.cohort.model import Cohort
from gpuxspace.engines.runner import Runner, open_runner
from gpuxspace.io.names import read_name_table, require_named, with_symbols
from gpuxspace.io.reading import read
from gpuxspace.io.sources import paths_of
from gpuxspace.options import (
    Design,
    Labels,
    Method,
    Naming,
    Placement,
    Reading,
    Settings,
    chosen,
    design_of,
    settings_of,
)
from gpuxspace.pipeline.design import label_cohort, require_one_matrix
from gpuxspace.pipeline.discovery import find_subtypes
from gpuxspace.pipeline.evaluation import Evaluation, evaluate_spaces
from gpuxspace.store.folders import check_folder, new_folder
from gpuxspace.store.outputs import EVALUATION
from gpuxspace.store.provenance import provenance
from gpuxspace.store.tables import plain, write_json, write_table


@takes(Reading, Naming, Design, Settings, Placement)
def discover(cohort: Any, is_case: Any = None, **options: Any) -> Discovery:
    """Find subtypes among the cases, and test whether they are real.

    In place of a column's name, an option can take a value for each sample.

    Args:
        cohort: A `Cohort`, or anything that `read` takes.
        is_case: A label for each sample: booleans, 0/1, −1/1, or anything with `case`. Or give a column as `label`.

    Returns:
        The subtypes, the evidence for them, and the model that calls them in new samples.

    Example:
        >>> cohort = gx.simulate(200, 300, subtypes=2)
        >>> found = gx.discover(cohort, label="status", case="case", k="2-3", null_draws=19, trees=50)
        >>> found.verdict, found.k
        ('supported', 2)
    """
    settings = settings_of(options)
    design = design_of(options, "is_case", is_case)
    with open_runner(chosen(Placement, options), settings.engine, settings.model) as runner:
        names = read_name_table(source := options.get("feature_names"))
        cohort = with_symbols(_as_cohort(runner, cohort, chosen(Reading, options), design), names, source)
        require_named(cohort, names)
        results, samples, plotted = find_subtypes(runner, label_cohort(cohort, design, settings.transform), settings)
    levels = {k: level._replace(summary=plain(level.summary)) for k, level in results.levels.items()}
    results = results._replace(summary=plain(results.summary | provenance(runner, settings)), levels=levels)
    cases = samples.rows.subset(samples.cases)
    files = cohort.files
    if design.gene_sets is not None:
        files += (Path(design.gene_sets).expanduser().absolute(),)
    sheet = cohort.samples.iloc[cases.chosen]
    return Discovery(results, CaseData(cases, plotted, sheet, files, runner.device.name, runner.device.threads))


@takes(Reading, Labels, Method, Placement)
def evaluate(
    cohort: Any, classes: Any = None, *, output: str | Path | None = None, overwrite: bool = False, **options: Any
) -> pd.DataFrame:
    """The paper's Table 1: hide the `case` classes in one diagnosis, and score how well each space brings them back.

    Args:
        cohort: A `Cohort`, or anything that `read` takes.
        classes: A class for each sample. Or give a column as `label`.
        output: A folder for the table, Figure 1 and a summary.
        overwrite: Replace an earlier output.

    Returns:
        A row of scores for each reduction of each space, with the summary in `attrs`.

    Example:
        >>> cohort = gx.simulate(100, 100, subtypes=2)
        >>> table = gx.evaluate(cohort, label="subtype", case=["subtype1", "subtype2"])
        >>> table.columns.tolist()
        ['reduction', 'space', 'davies_bouldin', 'calinski_harabasz', 'silhouette', 'ami']
    """
    settings = chosen(Settings, options | {"recipe": "paper", "null_draws": 0})
    reading = chosen(Reading, options)
    design = design_of(options, "classes", classes)
    if output is not None:
        check_folder(output, overwrite, EVALUATION, [*paths_of(cohort), reading.samples])
    with open_runner(chosen(Placement, options), settings.engine, settings.model) as runner:
        labelled = label_cohort(_as_cohort(runner, cohort, reading, design), design, settings.transform)
        require_one_matrix(labelled.samples.rows, "evaluate")
        evaluation = evaluate_spaces(runner, labelled, settings)
    summary = plain({"cohort": labelled.description, **provenance(runner, settings)})
    summary["settings"]["k"] = len(labelled.diagnosis.case_names)
    if output is not None:
        _save_evaluation(evaluation, summary, output, overwrite)
    evaluation.table.attrs.update(summary)
    return evaluation.table


def _as_cohort(runner: Runner, data: Any, reading: Reading, design: Design) -> Cohort:
    if isinstance(data, Cohort) and all(given is None for given in vars(reading).values()):
        return data
    with runner.clock.stage("read"):
        hint = design.label if isinstance(design.label, str) else None
        return read(data, **vars(reading), label=hint, threads=runner.device.threads)


def _save_evaluation(evaluation: Evaluation, summary: Any, folder: str | Path, overwrite: bool) -> None:
    from gpuxspace.report.canvas import styled
    from gpuxspace.report.scatters import REDUCTION_NAMES, spaces

    with styled():
        picture = spaces(evaluation.embeddings, len(evaluation.embeddings), "class", tuple(REDUCTION_NAMES)).picture()
    with new_folder(folder, overwrite, EVALUATION) as fresh:
        write_table(evaluation.table, fresh / "table1.tsv")
        write_table(evaluation.embeddings, fresh / "figure1.tsv")
        for kind, content in picture._asdict().items():
            (fresh / f"figure1.{kind}").write_bytes(content)
        write_json(summary, fresh / "summary.json")
