"""Small cohorts with known answers."""

from dataclasses import replace

import numpy as np
import pandas as pd

import gpuxspace as gx

QUICK = {"null_draws": 19, "trees": 100}


def planted(n=300, p=120, k=3, *, effect=2.0, seed=0, missing=0.0):
    """Values, who is a case, and each case's subtype. Subtype j shifts features 8j to 8j + 7."""
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((n, p)) + 0.25 * rng.standard_normal((n, 3)) @ rng.standard_normal((3, p))
    is_case = rng.random(n) < 0.5
    subtype = rng.integers(k, size=n)
    width = min(8, p // k)
    for which in range(k):
        values[is_case & (subtype == which), which * width : (which + 1) * width] += effect
    values[rng.random((n, p)) < missing] = np.nan
    return values.astype(np.float32), is_case, subtype[is_case]


def write_cohort(folder, n=120, p=40, seed=0):
    """Write matrix.tsv, with genes in rows, and samples.csv; return the command-line arguments that name them."""
    values, is_case, truth = planted(n, p, effect=3.0, seed=seed)
    ids, subtype = [f"s{row}" for row in range(n)], np.full(n, "healthy", object)
    subtype[is_case] = np.array(["A", "B", "C"])[truth]
    folder.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(values.T, [f"g{column}" for column in range(p)], ids).to_csv(folder / "matrix.tsv", sep="\t")
    sheet = pd.DataFrame({"sample_id": ids, "status": np.where(is_case, "tumour", "normal"), "subtype": subtype})
    sheet.to_csv(folder / "samples.csv", index=False)
    return [folder / "matrix.tsv", "--samples", folder / "samples.csv"]


class Store:
    """A matrix in chunks of rows, like Zarr's, that counts what is read."""

    def __init__(self, values, rows):
        self.values, self.shape, self.chunks = values, values.shape, (rows, values.shape[1])
        self.reads, self.on_read = [], lambda: None

    @property
    def rows_read(self):
        return sum(self.reads)

    def __getitem__(self, rows):
        self.on_read()
        self.reads.append(len(self.values[rows]))
        return self.values[rows]

    def cohort(self):
        return replace(gx.read(self.values), values=self)


def sparse_counts(n, p, *, density=0.08, seed=0):
    """A sparse matrix, and who is a case. Two subtypes each raise ten features, and no sample is empty."""
    from scipy import sparse

    rng = np.random.default_rng(seed)
    state = rng.integers(3, size=n)
    raised = rng.poisson(np.where(np.arange(30) // 10 == state[:, None], 4, 0.3))[:, 10:] + (np.arange(20) == 0)
    rest = sparse.random_array(
        (n, p - 20), density=density, rng=rng, data_sampler=lambda size: 1 + rng.poisson(1, size)
    )
    return sparse.hstack([sparse.csr_array(raised), rest], "csr", np.float32), state > 0
