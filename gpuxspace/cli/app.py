"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import gc
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import gpuxspace as gx
from gpuxspace.cli import options as o
from gpuxspace.cli.console import printable, reporting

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


def _keywords(given: dict[str, Any], *but: str) -> dict[str, Any]:
    """A command's options have the names of the Python keywords."""
    return {name: value for name, value in given.items() if name not in but and value not in (None, [])}


def _print_table(table: "pd.DataFrame") -> None:
    from gpuxspace.runs.tables import table_text

    print(printable(table_text(table)), end="")


def _print_discovery(found: "gx.Discovery", folder: Path) -> None:
    print(printable(found.summary["sentence"]))
    print(f"verdict: {found.verdict}\nk: {found.k}\nsizes: {', '.join(map(str, found.summary['sizes']))}")
    print(f"report: {folder / 'report.html'}")


@app.command()
def demo(
    output: o.Folder = Path("gpuxspace-demo"), overwrite: o.Overwrite = False, seed: o.Seed = 0,
    device: o.Device = "auto", threads: o.Threads = None,
) -> None:  # fmt: skip
    """Find subtypes in a simulated cohort, write the report, and call subtypes for new patients."""
    with reporting():
        from gpuxspace.runs.demo import run_demo

        found, lines = run_demo(output, overwrite, seed=seed, device=device, threads=threads)
    _print_discovery(found, output)
    print(*lines, sep="\n")


@app.command()
def simulate(
    output: o.Folder,
    n_samples: Annotated[int, typer.Option(help="Four fifths are cases.")] = 600,
    n_features: Annotated[int, typer.Option(help="Genes.")] = 3000,
    subtypes: Annotated[int, typer.Option(help="1 gives cases without subtypes.")] = 3,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    overwrite: o.Overwrite = False,
) -> None:
    """Write a cohort like TCGA's, with known subtypes under stronger tissue differences."""
    with reporting():
        from gpuxspace.runs.exports import write_text
        from gpuxspace.runs.folders import check_folder, new_folder
        from gpuxspace.runs.outputs import SIMULATION

        check_folder(output, overwrite, SIMULATION)
        cohort = gx.simulate(n_samples, n_features, subtypes, seed=seed)
        with new_folder(output, overwrite, SIMULATION) as fresh:
            write_text(cohort, fresh)
    print(*(output / name for name in SIMULATION.writes), sep="\n")


@app.command()
def check(
    matrix: o.Matrix, samples: o.Samples = None, label: o.MaybeLabel = None, case: o.Case = None,
    control: o.Control = None, samples_in: o.SamplesIn = None, layer: o.Layer = None, transform: o.Transform = "auto",
) -> None:  # fmt: skip
    """Show how the files are understood, and the memory that a run will need."""
    with reporting():
        from gpuxspace.runs.inspection import inspect_cohort
        from gpuxspace.subtypes.study import Design

        cohort = gx.read(matrix, samples, samples_in=samples_in, layer=layer, label=label)
        facts = inspect_cohort(cohort, Design(label, case or None, control or None), transform)
    print(*(printable(f"{name + ':':11}{fact}") for name, fact in facts), sep="\n")


@app.command()
def discover(
    matrix: o.Matrix, output: o.Folder, label: o.Label, samples: o.Samples = None, case: o.Case = None,
    control: o.Control = None, samples_in: o.SamplesIn = None, layer: o.Layer = None, transform: o.Transform = "auto",
    k: o.K = None, recipe: o.Recipe = "default", null_draws: o.NullDraws = None, covariate: o.Covariate = None,
    adjust: o.Adjust = None, group: o.Group = None, survival: o.Survival = None, gene_sets: o.GeneSets = None,
    engine: o.Engine = "native", model: o.Model = "forest", trees: o.Trees = None, linkage: o.Linkage = "ward",
    seed: o.Seed = 0, device: o.Device = "auto", threads: o.Threads = None, workers: o.Workers = None,
    gpus: o.Gpus = None, scheduler: o.Scheduler = None, overwrite: o.Overwrite = False,
) -> None:  # fmt: skip
    """Find subtypes among the cases, test them, and write a report."""
    keywords = _keywords(locals(), "matrix", "output", "overwrite")
    with reporting():
        from gpuxspace.runs.folders import check_folder
        from gpuxspace.runs.outputs import RUN

        check_folder(output, overwrite, RUN, [matrix, samples, gene_sets])
        found = gx.discover(matrix, **keywords)
        found.save(output, overwrite=overwrite)
    _print_discovery(found, output)


@app.command()
def evaluate(
    matrix: o.Matrix, output: o.Folder, label: o.Label, samples: o.Samples = None, case: o.Case = None,
    control: o.Control = None, samples_in: o.SamplesIn = None, layer: o.Layer = None, transform: o.Transform = "auto",
    engine: o.Engine = "native", model: o.Model = "forest", trees: o.Trees = None, linkage: o.Linkage = "ward",
    seed: o.Seed = 0, device: o.Device = "auto", threads: o.Threads = None, workers: o.Workers = None,
    gpus: o.Gpus = None, scheduler: o.Scheduler = None, overwrite: o.Overwrite = False,
) -> None:  # fmt: skip
    """Hide the --case classes in one diagnosis, and score how well each space brings them back."""
    keywords = _keywords(locals(), "matrix")
    with reporting():
        table = gx.evaluate(matrix, **keywords)
    _print_table(table)


@app.command()
def assign(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A folder that discover wrote, or its model.npz alone.")],
    matrix: o.Matrix,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="The table of calls to write.")],
    samples: o.Samples = None, samples_in: o.SamplesIn = None, layer: o.Layer = None, transform: o.Transform = "auto",
    device: o.Device = "auto", threads: o.Threads = None, workers: o.Workers = None, gpus: o.Gpus = None,
    scheduler: o.Scheduler = None, overwrite: o.Overwrite = False,
) -> None:  # fmt: skip
    """Call subtypes for new patients with a saved model. Here, --transform auto is the training cohort's."""
    keywords = _keywords(locals(), "run", "matrix", "output", "overwrite")
    with reporting():
        from gpuxspace.runs.archive import model_path, read_run
        from gpuxspace.runs.folders import check_file, new_file
        from gpuxspace.runs.outputs import CALLS_HEADER
        from gpuxspace.runs.tables import write_table

        check_file(output, overwrite, CALLS_HEADER, [model_path(run), matrix, samples])
        calls = gx.Discovery(read_run(run, cases=False)).assign(matrix, **keywords)
        with new_file(output, overwrite, CALLS_HEADER) as fresh:
            write_table(calls, fresh)
    _print_table(calls["subtype"].astype(str).value_counts().sort_index().reset_index(name="samples"))


@app.command()
def convert(
    matrix: o.Matrix,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="STORE.zarr", help="The store to write.")],
    samples: o.Samples = None, label: o.MaybeLabel = None, samples_in: o.SamplesIn = None, layer: o.Layer = None,
    transform: o.Transform = "auto", overwrite: o.Overwrite = False,
) -> None:  # fmt: skip
    """Write an AnnData Zarr store, which runs open lazily. Values stay as they are unless a transform is named."""
    with reporting():
        from gpuxspace.runs.exports import check_store_target, write_zarr

        check_store_target(output, overwrite, [matrix, samples])
        cohort = gx.read(matrix, samples, samples_in=samples_in, layer=layer, label=label)
        write_zarr(cohort, output, overwrite, transform)
    print(f"{output}: {len(cohort.sample_ids):,} samples × {len(cohort.feature_names):,} features")


@app.command()
def batch(
    jobs: Annotated[Path, typer.Argument(metavar="JOBS.toml", help="A table named job for each run.")],
    output: o.Folder, samples_in: o.SamplesIn = None, layer: o.Layer = None, transform: o.Transform = "auto",
    engine: o.Engine = "native", model: o.Model = "forest", trees: o.Trees = None, linkage: o.Linkage = "ward",
    seed: o.Seed = 0, device: o.Device = "auto", threads: o.Threads = None, workers: o.Workers = None,
    gpus: o.Gpus = None, scheduler: o.Scheduler = None, overwrite: o.Overwrite = False,
) -> None:  # fmt: skip
    """Run many jobs. Finished ones are skipped, and these options apply where a job is silent."""
    keywords = _keywords(locals())
    with reporting():
        table = gx.batch(**keywords)
    _print_table(table)
    raise typer.Exit(int((table["status"] == "failed").any()))
