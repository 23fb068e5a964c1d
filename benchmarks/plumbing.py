"""What is written here although a library has it: python -m benchmarks.plumbing -o results/plumbing"""

import argparse
import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
from sklearn.cluster import KMeans

import gpuxspace as gx
from benchmarks.measuring import write_machine
from benchmarks.reading import write_genes_in_rows
from gpuxspace.cluster.kmeans import k_means
from gpuxspace.device.devices import Device, select
from gpuxspace.linalg.products import blas_product, product
from gpuxspace.linalg.space import unit_rows
from gpuxspace.parameters import DEFAULTS

Pair = tuple[str, str, Callable[[], object], Callable[[], object]]  # the job, its size, ours and the library's


def k_means_pairs(device: Device, rng: np.random.Generator) -> Iterator[Pair]:
    """As in a fit: each k from 2 to 8, on three views of 12 components."""
    tuning = DEFAULTS.clustering
    for n in (100, 500, 1600, 5000):
        points = unit_rows(rng.standard_normal((n, 36)) + rng.standard_normal((4, 36))[rng.integers(4, size=n)]).astype(
            np.float32
        )

        def ours(points: np.ndarray = points) -> object:
            return [k_means(device, points, k, 0, tuning) for k in range(2, 9)]

        def library(points: np.ndarray = points) -> object:
            options = {"n_init": tuning.k_means_starts, "max_iter": tuning.k_means_steps, "random_state": 0}
            return [KMeans(k, **options).fit(points) for k in range(2, 9)]

        yield "k-means", f"{n} cases", ours, library


def product_pairs(device: Device, rng: np.random.Generator) -> Iterator[Pair]:
    """As in a step of a view's PCA: the matrix times 24 columns, and its transpose times the result."""
    for shape in ((500, 12_000), (1300, 60_498), (6800, 60_498)):
        matrix = rng.standard_normal(shape, np.float32)
        block = rng.standard_normal((shape[1], 24), np.float32)

        def there_and_back(multiply: Callable[..., np.ndarray], matrix=matrix, block=block) -> object:
            return multiply(matrix.T, multiply(matrix, block))

        size, ours = "{} × {}".format(*shape), partial(there_and_back, partial(product, device))
        yield "product, against BLAS", size, ours, partial(there_and_back, np.matmul)
        yield "product, against BLAS in blocks", size, ours, partial(there_and_back, partial(blas_product, device))


def pyarrow_options(path: Path) -> tuple[object, ...]:
    """It is told the types, and given blocks long enough for a wide table."""
    with path.open() as file:
        samples = file.readline().rstrip().replace('"', "").split("\t")[1:]
    return (
        pyarrow.csv.ReadOptions(block_size=16 << 20),
        pyarrow.csv.ParseOptions(delimiter="\t"),
        pyarrow.csv.ConvertOptions(include_columns=samples, column_types=dict.fromkeys(samples, pyarrow.float32())),
    )


def read_whole(path: Path) -> np.ndarray:
    """On all cores, but the table and the matrix are both held whole."""
    return np.stack([column.to_numpy() for column in pyarrow.csv.read_csv(path, *pyarrow_options(path)).columns])


def read_streamed(path: Path) -> list[np.ndarray]:
    """A block at a time, as ours does."""
    return [block.to_tensor().to_numpy() for block in pyarrow.csv.open_csv(path, *pyarrow_options(path))]


def parser_pairs(folder: Path) -> Iterator[Pair]:
    for shape in ((500, 20_000), (8500, 6000)):
        write_genes_in_rows(*shape, path := folder / "matrix.tsv")
        size, ours = "{} × {}".format(*shape), partial(gx.read, path, samples_in="columns")
        yield "text, against pandas", size, ours, partial(pd.read_csv, path, sep="\t", index_col=0)
        yield "text, against pyarrow whole", size, ours, partial(read_whole, path)
        yield "text, against pyarrow streamed", size, ours, partial(read_streamed, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True)
    output = parser.parse_args().output
    write_machine(output, "cpu")
    device, rng, rows = select("cpu"), np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder:
        for pairs in (k_means_pairs(device, rng), product_pairs(device, rng), parser_pairs(Path(folder))):
            for job, size, *sides in pairs:
                ours, library = (min(timeit.repeat(side, number=1, repeat=3)) for side in sides)
                rows.append({"job": job, "size": size, "ours": ours, "library": library, "ratio": library / ours})
    table = pd.DataFrame(rows)
    table.to_csv(output / "plumbing.tsv", sep="\t", index=False, float_format="%.3g")
    print(table.round(3).to_string(index=False))


if __name__ == "__main__":
    main()
