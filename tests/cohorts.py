"""Small cohorts with known answers."""

import numpy as np
import pandas as pd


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
