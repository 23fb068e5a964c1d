"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import gc
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import gpuxspace as gx
from gpuxspace.cli.console import printable, reporting
from gpuxspace.cli.options import Folder, Matrices, Matrix, Overwrite, Run, with_options
from gpuxspace.options import (
    VALIDATION_OPTIONS,
    Calling,
    Design,
    Hardware,
    Labels,
    Method,
    Naming,
    Placement,
    Reading,
    Settings,
    chosen,
)

if TYPE_CHECKING:
    import pandas as pd

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def main() -> None:
    # Importing the scientific stack makes many objects and no garbage, and searching them slows a small run.
    gc.set_threshold(200_000)
    for stream in (sys.stdout, sys.stderr):  # Like every file that we write, whatever the locale.
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="gpuxspace")
    finally:
        gc.freeze()


def _show_version(asked: bool) -> None:
    if asked:
        print(f"gpuxspace {gx.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find disease subtypes by clustering a diagnostic model's explanations."""


def _inputs(matrix: list[Path], options: dict[str, Any]) -> list[Path | None]:
    from gpuxspace.io.sources import paths_of

    return [*paths_of(matrix), *map(options.get, ("samples", "gene_sets", "feature_names"))]


def _print_table(table: "pd.DataFrame") -> None:
    from gpuxspace.store.tables import table_text

    print(printable(table_text(table)), end="")


def _print_outcomes(summary: dict[str, Any]) -> None:
    if (survival := summary["survival"]) and survival["p_value"] is not None:
        ratios = (
            f"{row['subtype']}: {row['hazard_ratio']:.2f} ({row['low']:.2f} to {row['high']:.2f})"
            for row in survival["subtypes"]
            if row["low"] is not None
        )
        print(f"survival: log-rank p = {survival['p_value']:.2g}")
        print(f"hazard ratios against subtype {survival['reference']}: {'; '.join(ratios) or 'none is finite'}")
    if compared := summary["compare"]:
        plain = f"; plain k-means has AMI {compared['plain']['ami']:.2f}" if "plain" in compared else ""
        print(
            printable(f"agreement with {compared['name']}: ARI {compared['ari']:.2f}, AMI {compared['ami']:.2f}{plain}")
        )


def _print_discovery(found: "gx.Discovery", folder: Path) -> None:
    print(printable(found.summary["sentence"]))
    print(f"verdict: {found.verdict}\nk: {found.k}\nsizes: {', '.join(map(str, found.summary['sizes']))}")
    if found.summary["stable"] is not None:
        print(f"stable: {found.summary['stable']} of {found.k}")
        print("jaccard:", ", ".join(f"{each:.2f}" for each in found.summary["jaccard"]))
    _print_outcomes(found.summary)
    if assays := found.summary["cohort"].get("assays"):
        print(printable("assays: " + ", ".join(f"{name} {assay['weight']:.0%}" for name, assay in assays.items())))
    if missing := found.summary["cohort"]["missing_share"]:
        print(f"missing: {missing:.1%} of the values")
    for warning in found.summary["warnings"]:
        print(printable(f"warning: {warning}"))
    print(f"report: {folder / 'report.html'}")


@app.command()
@with_options("seed", Hardware)
def demo(output: Folder = Path("gpuxspace-demo"), overwrite: Overwrite = False, **options: Any) -> None:
    """Find subtypes in a simulated cohort, write the report, and call subtypes for new patients."""
    with reporting():
        from gpuxspace.api.demo import run_demo

        found, lines = run_demo(output, overwrite, **options)
    _print_discovery(found, output)
    print(*lines, sep="\n")


@app.command()
def simulate(
    output: Folder,
    n_samples: Annotated[int, typer.Option(help="Four fifths are cases.")] = 600,
    n_features: Annotated[int, typer.Option(help="Genes.")] = 3000,
    subtypes: Annotated[int, typer.Option(help="1 gives cases without subtypes.")] = 3,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    no_controls: Annotated[bool, typer.Option("--no-controls", help="Only cases, from one tissue.")] = False,
    assays: Annotated[int, typer.Option(help="Up to 4. A fifth of the samples lack each further one.")] = 1,
    overwrite: Overwrite = False,
) -> None:
    """Write a cohort like TCGA's, with known subtypes under stronger tissue differences."""
    with reporting():
        from gpuxspace.store.exports import write_text
        from gpuxspace.store.folders import check_folder, new_folder
        from gpuxspace.store.outputs import simulation

        check_folder(output, overwrite, simulation(assays))
        cohort = gx.simulate(n_samples, n_features, subtypes, seed=seed, no_controls=no_controls, assays=assays)
        with new_folder(output, overwrite, simulation(assays)) as fresh:
            write_text(cohort, fresh)
    print(*(output / name for name in simulation(assays).writes), sep="\n")


@app.command()
@with_options(Reading, Labels, "no_controls", "transform")
def check(matrix: Matrices, **options: Any) -> None:
    """Show how the files are understood, and the memory that a run will need."""
    with reporting():
        from gpuxspace.api.inspection import inspect_cohort

        cohort = gx.read(matrix, **vars(chosen(Reading, options)), label=options["label"])
        facts = inspect_cohort(cohort, chosen(Design, options), options["transform"])
    print(*(printable(f"{name + ':':11}{fact}") for name, fact in facts), sep="\n")


@app.command()
@with_options(Reading, Naming, Design, Settings, Placement)
def discover(matrix: Matrices, output: Folder, overwrite: Overwrite = False, **options: Any) -> None:
    """Find subtypes among the cases, test them, and write a report."""
    with reporting():
        from gpuxspace.store.folders import check_folder
        from gpuxspace.store.outputs import RUN

        check_folder(output, overwrite, RUN, _inputs(matrix, options))
        found = gx.discover(matrix, **options)
        found.save(output, overwrite=overwrite)
    _print_discovery(found, output)


@app.command()
@with_options(Reading, Labels, Method, Placement, required="label")
def evaluate(matrix: Matrix, output: Folder, overwrite: Overwrite = False, **options: Any) -> None:
    """Hide the --case classes in one diagnosis, and score how well each space brings them back."""
    with reporting():
        table = gx.evaluate(matrix, output=output, overwrite=overwrite, **options)
    _print_table(table)


@app.command()
@with_options(Reading, Naming, "transform", Calling, Labels, Placement)
def assign(
    run: Run,
    matrix: Matrices,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="The table of calls to write.")],
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Call subtypes for new patients with a saved model. Here, --transform auto is the training cohort's."""
    with reporting():
        from gpuxspace.store.archive import model_path, read_run
        from gpuxspace.store.folders import check_file, new_file
        from gpuxspace.store.outputs import CALLS_HEADER
        from gpuxspace.store.tables import write_table

        check_file(output, overwrite, CALLS_HEADER, [model_path(run), *_inputs(matrix, options)])
        calls = gx.Discovery(read_run(run, cases=False)).assign(matrix, **options)
        with new_file(output, overwrite, CALLS_HEADER) as fresh:
            write_table(calls, fresh)
    _print_table(calls["subtype"].astype(str).value_counts().sort_index().reset_index(name="samples"))


@app.command()
@with_options(Reading, Naming, Labels, *VALIDATION_OPTIONS, Placement)
def validate(run: Run, matrix: Matrices, output: Folder, overwrite: Overwrite = False, **options: Any) -> None:
    """Align a second cohort, call its cases, test whether each subtype replicates, and write a report."""
    with reporting():
        from gpuxspace.store.archive import model_path, read_run
        from gpuxspace.store.folders import check_folder
        from gpuxspace.store.outputs import VALIDATION

        check_folder(output, overwrite, VALIDATION, [model_path(run), *_inputs(matrix, options)])
        checked = gx.Discovery(read_run(run, cases=False)).validate(matrix, **options)
        checked.save(output, overwrite=overwrite)
    print(printable(checked.summary["sentence"]), f"verdict: {checked.verdict}", sep="\n")
    for row in checked.subtypes.itertuples():
        print(f"subtype {row.subtype}: {row.cases} cases; {row.reason or 'replicates'}")
    _print_outcomes(checked.summary)
    print(f"report: {output / 'report.html'}")


@app.command()
@with_options(Reading, "label", "transform")
def convert(
    matrix: Matrix,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="STORE.zarr", help="The store to write.")],
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Write an AnnData Zarr store, which runs open lazily. Values stay as they are unless a transform is named."""
    with reporting():
        from gpuxspace.store.exports import check_store_target, write_zarr

        check_store_target(output, overwrite, [matrix, options["samples"]])
        cohort = gx.read(matrix, **vars(chosen(Reading, options)), label=options["label"])
        write_zarr(cohort, output, overwrite, options["transform"])
    print(f"{output}: {len(cohort.sample_ids):,} samples × {len(cohort.feature_names):,} features")


@app.command()
@with_options("samples_in", "layer", Method, Placement)
def batch(
    jobs: Annotated[Path, typer.Argument(metavar="JOBS.toml", help="A table named job for each run.")],
    output: Folder,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Run many jobs. Finished ones are skipped, and these options apply where a job is silent."""
    with reporting():
        table = gx.batch(jobs, output, overwrite=overwrite, **options)
    _print_table(table)
    raise typer.Exit(int((table["status"] == "failed").any()))
