"""The paper's four experiments, beside its Table 1: python -m benchmarks.paper -o results/paper

The synthetic cohort and Fashion-MNIST need no arguments. The other two run when their files are given.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import gpuxspace as gx
from benchmarks import datasets
from gpuxspace.cohort.adjustment import as_numbers
from gpuxspace.cohort.labels import key_of

# From Table 1 of Schulz et al.: Davies-Bouldin, Calinski-Harabasz, silhouette and AMI, in the order of our rows.
PRINTED = {
    "synthetic": [
        (7.00, 6.52, 0.02, 0.08),
        (1.11, 192.62, 0.46, 0.59),
        (3.30, 38.08, 0.01, 0.14),
        (0.78, 258.24, 0.66, 0.59),
        (12.90, 3.93, -0.02, 0.02),
        (0.72, 187.73, 0.71, 0.52),
        (29.45, 0.61, -0.02, 0.00),
        (0.29, 2937.57, 0.79, 0.97),
    ],
    "fashion": [
        (11.10, 2.86, -0.03, 0.00),
        (1.32, 205.45, 0.30, 0.61),
        (5.72, 2.18, -0.12, 0.00),
        (0.74, 581.87, 0.51, 0.56),
        (4.87, 75.60, -0.07, 0.00),
        (0.92, 398.96, 0.41, 0.56),
        (2.30, 65.03, 0.12, 0.13),
        (0.69, 768.13, 0.52, 0.71),
    ],
    "brain-age": [
        (4.24, 26.38, 0.04, 0.04),
        (2.33, 84.91, 0.12, 0.15),
        (2.53, 57.65, 0.07, 0.05),
        (1.54, 152.25, 0.21, 0.14),
        (2.60, 60.75, 0.08, 0.04),
        (1.74, 122.90, 0.21, 0.14),
        (2.64, 59.99, 0.08, 0.05),
        (1.44, 180.59, 0.24, 0.12),
    ],
    "tcga": [
        (8.58, 8.54, 0.01, 0.10),
        (2.64, 57.37, 0.13, 0.68),
        (4.44, 17.81, -0.01, 0.05),
        (0.59, 929.48, 0.59, 0.67),
        (8.27, 70.70, 0.02, 0.16),
        (0.51, 834.70, 0.62, 0.70),
        (5.03, 106.36, 0.11, 0.28),
        (0.51, 1561.08, 0.60, 0.73),
    ],
}
SCORES = ["davies_bouldin", "calinski_harabasz", "silhouette", "ami"]

Experiment = tuple[str, Any, Any, list[Any]]  # its name, the cohort, the classes, and those that are cases


def experiments(options: argparse.Namespace) -> Iterator[Experiment]:
    if "synthetic" in options.only:
        yield "synthetic", *datasets.hypercube(), [0, 1, 2]
    if "fashion" in options.only:
        images, garment = datasets.fashion_mnist(options.fashion)
        yield "fashion", images, np.array(datasets.GARMENTS)[garment], list(datasets.GARMENTS[:3])
    if "brain-age" in options.only and options.imaging:
        yield "brain-age", *age_quartiles(options.imaging, options.imaging_samples, options.age), ["youngest", "oldest"]
    if "tcga" in options.only and options.tcga:
        cohort = gx.read(*options.tcga)
        classes = cohort.column("Subtype_Immune_Model_Based")
        cases = sorted(name for name in classes.dropna().unique() if name.endswith(("C1)", "C2)", "C3)")))
        yield "tcga", cohort, classes, cases


def age_quartiles(matrix: Path, samples: Path | None, column: str) -> tuple[np.ndarray, np.ndarray]:
    """Standardised measures, without the age itself, and each subject's quartile."""
    cohort = gx.read(matrix, samples, label=column)
    if (age := as_numbers(cohort.column(column))) is None:
        raise gx.InputError(f"column {column!r} must hold numbers")
    measures = cohort.values[:][:, [key_of(name) != key_of(column) for name in cohort.feature_names]]
    quartile = pd.qcut(pd.Series(age).rank(method="first"), 4, ["youngest", "second", "third", "oldest"])
    return datasets.standardised(measures), quartile.to_numpy(object)


def beside_the_paper(name: str, table: pd.DataFrame) -> pd.DataFrame:
    return table.join(pd.DataFrame(PRINTED[name], columns=SCORES).add_prefix("paper_"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=list(PRINTED), choices=PRINTED)
    parser.add_argument("--fashion", type=Path, metavar="FOLDER", help="the four Fashion-MNIST files")
    parser.add_argument("--imaging", type=Path, metavar="MATRIX", help="a table of imaging measures")
    parser.add_argument(
        "--imaging-samples", type=Path, metavar="SHEET", help="its sheet, unless it holds the ages itself"
    )
    parser.add_argument("--age", default="age", metavar="COLUMN")
    parser.add_argument("--tcga", nargs=2, type=Path, metavar=("FPKM", "SUBTYPES"), help="the two Xena files")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--engine", default="native")
    options, tables = parser.parse_args(), {}
    for name, cohort, classes, case in experiments(options):
        where = {"device": options.device, "engine": options.engine, "output": options.output / name, "overwrite": True}
        table = gx.evaluate(cohort, classes, case=case, transform="none", **where)
        tables[name] = beside_the_paper(name, table)
        seconds, about = sum(table.attrs["seconds"].values()), table.attrs["cohort"]
        print(
            f"\n{name}: {about['cases']:,} cases, {about['controls']:,} controls, {seconds:.1f} s\n"
            f"{tables[name].round(2).to_string(index=False)}"
        )
        pd.concat(tables, names=["experiment"]).droplevel(1).to_csv(
            options.output / "table1.tsv", sep="\t", float_format="%.4g"
        )
    if skipped := [name for name in options.only if name not in tables]:
        print(f"\nNot run, for want of their files: {', '.join(skipped)}")


if __name__ == "__main__":
    main()
