"""Sweeps over samples, features, trees, and workers or GPUs: python -m benchmarks.scaling -o results/scaling

Each run is the default recipe with k given and no null draws, in a process of its own, on a cohort in a Zarr store.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import gpuxspace as gx
from benchmarks.measuring import apart, peak_memory, write_machine
from gpuxspace.device.devices import select
from gpuxspace.options import Placement
from gpuxspace.parallel.dask_cluster import start_cluster
from gpuxspace.report.canvas import colour, styled
from gpuxspace.store.exports import write_zarr

SWEEPS = ("samples", "features", "trees", "strong", "weak", "batch", "biobank")
_AXIS_NAMES = {"strong": "workers", "weak": "workers", "batch": "workers", "biobank": "samples"}
_JOBS_EACH = 4
_RUN = {"label": "status", "case": "case", "k": 3, "null_draws": 0}


class Point(NamedTuple):
    sweep: str
    x: int
    samples: int
    features: int
    trees: int = 300
    workers: int = 0  # 0 is this process on all its threads; a worker has one thread, or one GPU
    cohorts: int = 1


def points(sweep: str, workers: list[int], shrink: int) -> list[Point]:
    base = Point(sweep, 0, 30_000 // shrink, 200)
    large = base._replace(samples=10 * base.samples)
    return {
        "samples": [base._replace(x=n // shrink, samples=n // shrink) for n in (3_000, 30_000, 300_000)],
        "features": [
            base._replace(x=p // shrink, samples=3_000 // shrink, features=p // shrink)
            for p in (2_000, 20_000, 200_000)
        ],
        "trees": [base._replace(x=count, trees=count) for count in (30, 300, 3000 // min(shrink, 3))],
        "strong": [large._replace(x=count, workers=count) for count in workers],
        "weak": [large._replace(x=count, workers=count, samples=large.samples * count // 2) for count in workers],
        "batch": [
            Point(sweep, count, 3_000 // shrink, 2_000, 300, count, _JOBS_EACH * max(workers)) for count in workers
        ],
        "biobank": [Point(sweep, 500_000 // shrink, 500_000 // shrink, 2_000)],
    }[sweep]


def write_cohort(samples: int, features: int, store: Path) -> None:
    write_zarr(gx.simulate(samples, features), store, False)


def warm_up(device: str, store: Path, client: Any = None) -> None:
    gx.discover(store, device=device, client=client, **_RUN).save(tempfile.mkdtemp(dir=store.parent))


def measure(point: Point, store: Path, small: Path, device: str) -> dict[str, Any]:
    from distributed import Client
    from sklearn.metrics import adjusted_mutual_info_score

    row, threads = point._asdict(), 1 if point.workers else None
    with ExitStack() as stack:
        client, start = None, time.perf_counter()
        if point.workers:
            placement = Placement(
                threads=1, **{"workers": point.workers} if device == "cpu" else {"gpus": list(range(point.workers))}
            )
            client = stack.enter_context(Client(stack.enter_context(start_cluster(placement, select(device)))))
            client.gather(
                [client.submit(warm_up, device, small, workers=address, pure=False) for address in client.nthreads()]
            )
        warm_up(device, small, client)
        row["start_up_seconds"], start = time.perf_counter() - start, time.perf_counter()
        with peak_memory(select(device)) as peak:
            if point.cohorts > 1:
                table = gx.batch(
                    _jobs_file(point, store), tempfile.mkdtemp(dir=store.parent), device=device, client=client
                )
                assert set(table["status"]) == {"done"}, table
            else:
                found = gx.discover(store, trees=point.trees, device=device, threads=threads, client=client, **_RUN)
        seconds = time.perf_counter() - start
    if point.cohorts == 1:
        sheet = gx.read(store).samples
        row["ami"] = adjusted_mutual_info_score(sheet["subtype"][sheet["status"] == "case"], found.labels)
        row |= {f"share_{stage}": taken / seconds for stage, taken in found.summary["seconds"].items()}
    row |= {
        "seconds": seconds,
        "samples_a_second": point.samples * point.cohorts / seconds,
        "cohorts_an_hour": 3600 * point.cohorts / seconds,
    }
    return row | {"peak_host_gib": peak["host"] / 2**30, "peak_device_gib": peak["device"] / 2**30}


def _jobs_file(point: Point, store: Path) -> Path:
    job = '[[job]]\nname = "job{0}"\nseed = {0}\nmatrix = "{1}"\n'
    job += 'label = "status"\ncase = ["case"]\nk = 3\nnull_draws = 0\n'
    (path := store.parent / "jobs.toml").write_text(
        "".join(job.format(seed, store.name) for seed in range(point.cohorts))
    )
    return path


def projection(row: pd.Series, link_bytes_a_second: float) -> pd.DataFrame:
    """From one worker's stage times: trees and row blocks divide, the rest does not, and workers are sent bins."""
    divides = row["seconds"] * (row["share_forest"] + row["share_treeshap"])
    bins = (min(row["samples"], 20_000) + 1024) * row["features"]
    counts = np.array([1, 2, 4, 8])
    seconds = row["seconds"] - divides + divides / counts + (counts - 1) * bins / link_bytes_a_second
    return pd.DataFrame({"workers": counts, "projected_seconds": seconds, "projected_speed_up": seconds[0] / seconds})


def draw(table: pd.DataFrame) -> Figure:
    """Throughput above, and where the time goes below."""
    sweeps = list(table.groupby("sweep", sort=False))
    shares = [name for name in table if name.startswith("share_")]
    with styled():
        figure = Figure((2.3 * len(sweeps) + 0.6, 5), layout="constrained")
        for (sweep, rows), (top, bottom) in zip(sweeps, figure.subplots(2, len(sweeps), squeeze=False).T, strict=True):
            places = [f"{x:,}" for x in rows["x"]]
            top.bar(places, rows["samples_a_second"], 0.6, color=colour(0))
            top.set(title=sweep, ylabel="Samples a second" if sweep == sweeps[0][0] else "")
            floor = np.zeros(len(rows))
            for index, name in enumerate(shares):
                bottom.bar(
                    places, rows[name].fillna(0), 0.6, floor, color=colour(index), label=name.removeprefix("share_")
                )
                floor = floor + rows[name].fillna(0).to_numpy()
            bottom.set(
                xlabel=_AXIS_NAMES.get(sweep, sweep),
                ylim=(0, 1),
                ylabel="Share of the time" if sweep == sweeps[0][0] else "",
            )
        figure.legend(*bottom.get_legend_handles_labels(), loc="outside lower center", ncols=max(1, len(shares)))
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--sweeps", nargs="+", default=SWEEPS, choices=SWEEPS)
    parser.add_argument(
        "--workers", nargs="+", type=int, default=[1, 2], help="numbers of workers; of GPUs with --device cuda"
    )
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this")
    parser.add_argument("--link", type=float, default=1.0, help="GB/s between workers, assumed by the projection")
    options, rows = parser.parse_args(), []
    write_machine(options.output, options.device)
    with tempfile.TemporaryDirectory() as folder:

        def store(samples: int, features: int) -> Path:
            if not (path := Path(folder, f"{samples}x{features}.zarr")).exists():
                apart(write_cohort, samples, features, path)
            return path

        for point in (point for sweep in options.sweeps for point in points(sweep, options.workers, options.shrink)):
            rows.append(apart(measure, point, store(point.samples, point.features), store(100, 50), options.device))
            print(
                {name: round(value, 3) if isinstance(value, float) else value for name, value in rows[-1].items()},
                flush=True,
            )
            (table := pd.DataFrame(rows)).to_csv(
                options.output / "scaling.tsv", sep="\t", index=False, float_format="%.4g"
            )
    for kind in ("png", "svg"):
        draw(table).savefig(options.output / f"scaling.{kind}", dpi=150)
    for _, row in table[(table["sweep"] == "strong") & (table["workers"] == 1)].iterrows():
        projection(row, 1e9 * options.link).to_csv(
            options.output / "projection.tsv", sep="\t", index=False, float_format="%.3g"
        )


if __name__ == "__main__":
    main()
