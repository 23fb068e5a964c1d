"""Read a text matrix beside pandas and gzip: python -m benchmarks.reading -o results/reading"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

import gpuxspace as gx
from benchmarks.measuring import apart, run_python, write_machine

OURS = "import sys, gpuxspace; gpuxspace.read(sys.argv[1], samples_in='columns')"
PANDAS = "import sys, pandas; pandas.read_csv(sys.argv[1], sep='\\t', index_col=0)"
GZIP = "import sys, subprocess; subprocess.run(['gzip', '-dc', sys.argv[1]], stdout=subprocess.DEVNULL, check=True)"


def write_genes_in_rows(samples: int, features: int, path: Path) -> None:
    """To four decimals, as Xena's are."""
    cohort = gx.simulate(samples, features)
    columns = {name: row.round(4) for name, row in zip(cohort.sample_ids, cohort.values, strict=True)}
    options = pyarrow.csv.WriteOptions(delimiter="\t", quoting_style="none")
    pyarrow.csv.write_csv(pa.table({"gene": cohort.feature_names} | columns), path, options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--shape", nargs=2, type=int, default=(8_500, 60_498))
    options = parser.parse_args()
    write_machine(options.output, "cpu")
    with tempfile.TemporaryDirectory() as folder:
        plain, packed = Path(folder, "matrix.tsv"), Path(folder, "matrix.tsv.gz")
        apart(write_genes_in_rows, *options.shape, plain)
        subprocess.run(["gzip", "-1", "--keep", plain], check=True)
        jobs = {
            "gpuxspace": (OURS, plain),
            "pandas.read_csv": (PANDAS, plain),
            "gpuxspace, gzip": (OURS, packed),
            "gzip -dc": (GZIP, packed),
        }
        rows = {
            name: run_python("-c", code, path) | {"file_gib": path.stat().st_size / 2**30}
            for name, (code, path) in jobs.items()
        }
    table = pd.DataFrame(rows).T
    table.to_csv(options.output / "reading.tsv", sep="\t", index_label="reader", float_format="%.3g")
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
