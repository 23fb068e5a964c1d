"""Options that several commands share. Their values are checked where Python's keywords are."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _option(panel: str, metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel)


Matrix = Annotated[
    Path, typer.Argument(metavar="MATRIX", help="The matrix: a table, workbook, GCT, GEO, RDS, h5ad, Zarr, 10x or GDC.")
]
Folder = Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The folder to write.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier output.")]

Samples = Annotated[Path | None, _option("Cohort", "SHEET", "The sample sheet, joined to the matrix by id.")]
Label = Annotated[str, _option("Cohort", "COLUMN", "The column that holds the diagnosis.")]
MaybeLabel = Annotated[str | None, _option("Cohort", "COLUMN", "The column that holds the diagnosis.")]
Case = Annotated[list[str] | None, _option("Cohort", "VALUE", "A label that means a case. Repeat it for each.")]
Control = Annotated[
    list[str] | None, _option("Cohort", "VALUE", "A label that means a control; by default, any other.")
]
SamplesIn = Annotated[str | None, _option("Cohort", "rows|columns", "Where the samples are, if the ids do not tell.")]
Layer = Annotated[str | None, _option("Cohort", "NAME", "The AnnData layer to read in place of X.")]
Transform = Annotated[str, _option("Cohort", "auto|none|log2|log-cpm", "auto turns raw counts into log-CPM.")]

K = Annotated[str | None, _option("Subtypes", "3|2-8", "A number of subtypes, or a range to test (2-8).", "-k", "--k")]
Recipe = Annotated[str, _option("Subtypes", "default|paper", "paper clusters the explanations alone.")]
NullDraws = Annotated[int | None, _option("Subtypes", "N", "Null cohorts to test against (39); 0 skips stability too.")]
Covariate = Annotated[list[str] | None, _option("Subtypes", "COLUMN", "Compare this with the subtypes.")]
Adjust = Annotated[list[str] | None, _option("Subtypes", "COLUMN", "Regress this out. The controls lead the fit.")]
Group = Annotated[str | None, _option("Subtypes", "COLUMN", "Keep one patient's samples together.")]
Survival = Annotated[str | None, _option("Subtypes", "TIME,EVENT", "Compare the subtypes' survival.")]
GeneSets = Annotated[Path | None, _option("Subtypes", "FILE.gmt", "Sum explanations by gene set.")]

Engine = Annotated[
    str, _option("Method", "native|library", "library is cuML or scikit-learn, with xgboost's TreeSHAP.")
]
Model = Annotated[str, _option("Method", "forest|xgboost", "The diagnostic model.")]
Trees = Annotated[int | None, _option("Method", "N", "300 in the default recipe, 100 in the paper's.")]
Linkage = Annotated[str, _option("Method", "ward|average|complete|single", "For the paper's recipe.")]
Seed = Annotated[int, _option("Method", "N", "One seed gives one result, however the work is spread.")]

Device = Annotated[str, _option("Hardware", "auto|cpu|cuda", "auto takes a working GPU.")]
Threads = Annotated[int | None, _option("Hardware", "N", "CPU threads, for each worker; all cores by default.")]
Workers = Annotated[int | None, _option("Hardware", "N", "Start a local Dask cluster.")]
Gpus = Annotated[str | None, _option("Hardware", "all|0,1", "Start a Dask worker on each GPU.")]
Scheduler = Annotated[str | None, _option("Hardware", "ADDRESS", "Join a running Dask cluster.")]
