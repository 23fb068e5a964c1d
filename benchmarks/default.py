"""The run with every default, beside its peers: python -m benchmarks.default -o results/default

Each side has a process of its own, and is timed after a warm-up on a small input. The batch is one whole command.
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import gpuxspace as gx
from benchmarks import datasets, peers
from benchmarks.measuring import apart, run_python, time_apart, write_machine
from gpuxspace.cohort.simulation import simulate_arrays

TISSUES, RESAMPLES, LARGEST_K = 30, 1000, 8
BATCH_SHAPE = 400, 20_000

Results = Iterator[tuple[str, dict[str, object]]]


def _saved(folder: Path, values: np.ndarray, subtype: np.ndarray) -> Path:
    np.save(folder / "values.npy", values)
    np.save(folder / "subtype.npy", subtype)
    return folder


def _simulate(folder: Path, shape: tuple[int, int], tissues: int = 6) -> Path:
    return _saved(folder, *simulate_arrays(*shape, 3, 11, tissues)[:2])


def _simulate_sparse(folder: Path) -> Path:
    from scipy.sparse import save_npz

    counts, subtype = datasets.sparse_counts(50_000, 20_000)
    save_npz(folder / "values.npz", counts, compressed=False)
    np.save(folder / "subtype.npy", subtype)
    return folder


def _loaded(folder: Path):
    from scipy.sparse import load_npz

    values = load_npz(folder / "values.npz") if (folder / "values.npz").exists() else np.load(folder / "values.npy")
    return values, np.load(folder / "subtype.npy")


def _discovery(folder: Path, options: dict[str, object]):
    values, subtype = _loaded(folder)

    def outcome(found: gx.Discovery) -> str:
        from sklearn.metrics import adjusted_mutual_info_score

        agreement = adjusted_mutual_info_score(subtype[subtype > 0], found.labels)
        return f"{found.verdict}, k = {found.k}, AMI {agreement:.2f}, {found.summary['null_draws']} null draws"

    def work():
        found = gx.discover(values, subtype > 0, **options)
        return lambda: outcome(found)

    return lambda: gx.discover(values[:200], subtype[:200] > 0, **options | {"null_draws": 2}), work


def _forest(folder: Path):
    from sklearn.ensemble import RandomForestClassifier

    (values, subtype), forest = _loaded(folder), RandomForestClassifier(100, n_jobs=-1, random_state=0)
    return lambda: forest.fit(values[:50], subtype[:50] > 0), lambda: forest.fit(values, subtype > 0).n_estimators


def _timed(prepare, *arguments: object) -> dict[str, object]:
    timing = time_apart(prepare, arguments, None)
    note = timing.result if isinstance(timing.result, str) else timing.note
    return {"seconds": timing.seconds, "peak_gib": timing.peak_bytes / 2**30, "note": note}


def _ours(folder: Path, options: argparse.Namespace, **settings: object) -> dict[str, object]:
    return _timed(_discovery, folder, {"device": options.device, **settings})


def _consensus(folder: Path, options: argparse.Namespace) -> dict[str, object]:
    (values, subtype), note = _loaded(folder), ""
    start = time.perf_counter()
    try:
        peers.consensus_cluster_plus(values[subtype > 0], LARGEST_K, RESAMPLES, options.peer_seconds)
    except subprocess.TimeoutExpired:
        note = "stopped"
    return {"seconds": time.perf_counter() - start, "peak_gib": np.nan, "note": note}


def tcga(folder: Path, options: argparse.Namespace) -> Results:
    apart(_simulate, folder, datasets.SHAPES["paper"], TISSUES)
    yield "8,500 × 60,498", _ours(folder, options)
    yield "  one fit of scikit-learn's forest", _timed(_forest, folder)


def consensus(folder: Path, options: argparse.Namespace) -> Results:
    yield "700 × 12,000", _ours(_simulate(folder, (700, 12_000)), options)
    yield "  ConsensusClusterPlus on 700 × 12,000", _consensus(folder, options)
    if options.cohort:
        cohort = gx.read(options.cohort / "matrix.tsv.gz", options.cohort / "samples.csv")
        subtype = 1 + pd.Index(options.case).get_indexer(cohort.column("subtype"))
        yield options.cohort.name, _ours(_saved(folder, cohort.values, subtype), options)
        yield f"  ConsensusClusterPlus on {options.cohort.name}", _consensus(folder, options)


def methylation(folder: Path, options: argparse.Namespace) -> Results:
    for width in (45_000, 450_000):
        yield f"300 × {width:,}", _ours(apart(_simulate, folder, (300, width)), options)


def sparse(folder: Path, options: argparse.Namespace) -> Results:
    apart(_simulate_sparse, folder)
    yield "sparse, k given and no null draws", _ours(folder, options, k=3, null_draws=0)
    yield "sparse", _ours(folder, options)


def batch(folder: Path, options: argparse.Namespace) -> Results:
    jobs = []
    for seed in range(options.jobs):
        values, subtype, _ = simulate_arrays(*BATCH_SHAPE, 3, seed)
        np.save(folder / f"{seed}.npy", values)
        pd.DataFrame({"ill": subtype > 0}).to_csv(folder / f"{seed}.csv", index_label="sample_id")
        jobs.append(f"[[job]]\nname = '{seed}'\nmatrix = '{seed}.npy'\nsamples = '{seed}.csv'\nlabel = 'ill'\n")
    (folder / "jobs.toml").write_text("".join(jobs))
    result = run_python(
        "-m", "gpuxspace", "batch", folder / "jobs.toml", "-o", folder / "out", "--device", options.device
    )
    right = (pd.read_csv(folder / "out/summary.tsv", sep="\t")["k"] == 3).sum()
    note = f"{3600 * options.jobs / result['seconds']:.0f} cohorts an hour; k = 3 in {right}"
    yield f"a batch of {options.jobs} cohorts of 400 × 20,000", result | {"note": note}


def main() -> None:
    parts = {part.__name__: part for part in (tcga, consensus, methylation, sparse, batch)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=list(parts), choices=parts)
    parser.add_argument("--cohort", type=Path, help="a folder with matrix.tsv.gz, and samples.csv with a subtype")
    parser.add_argument("--case", nargs="+", default=[], help="the subtypes that are its cases")
    parser.add_argument("--peer-seconds", type=float, help="after which ConsensusClusterPlus is stopped")
    parser.add_argument("--jobs", type=int, default=50)
    parser.add_argument("--device", default="cpu")
    options, rows = parser.parse_args(), {}
    write_machine(options.output, options.device)
    for part in options.only:
        with tempfile.TemporaryDirectory() as folder:
            for name, result in parts[part](Path(folder), options):
                rows[name.strip()] = result
                print("{:48}{seconds:8.2f} s{peak_gib:7.2f} GiB  {note}".format(name, **result), flush=True)
        pd.DataFrame(rows).T.to_csv(options.output / "default.tsv", sep="\t", index_label="job")


if __name__ == "__main__":
    main()
