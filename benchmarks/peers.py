"""How subtypes are usually found: by clustering the cases' most variable features."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy.stats import median_abs_deviation

_R_PROGRAM = """
given <- as.integer(commandArgs(TRUE))
features <- given[1]; samples <- given[2]; k <- given[3]
centred <- matrix(readBin("centred.bin", "numeric", features * samples), features)
measure <- if (features >= 20) "pearson" else "euclidean"
pdf(file = NULL)
by_k <- ConsensusClusterPlus::ConsensusClusterPlus(
    centred, max(3, k), given[4], clusterAlg = "pam", distance = measure, seed = 0)
write(by_k[[k]]$consensusClass, "classes.txt", 1)
"""


def k_means(cases: np.ndarray, k: int) -> np.ndarray:
    """scikit-learn's, on the 2,000 widest features in standard deviations."""
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import scale

    widest = cases.var(axis=0).argsort()[-2000:]
    return KMeans(k, n_init=10, random_state=0).fit_predict(scale(cases[:, widest].astype(np.float64)))


def consensus_cluster_plus(cases: np.ndarray, k: int, resamples: int, seconds: float | None = None) -> np.ndarray:
    """PAM at each number of clusters up to k, on the 5,000 widest features about their medians.

    Debian's package is r-bioc-consensusclusterplus. A correlation over a few features says little, so those get
    Euclidean distances.
    """
    widest = cases[:, median_abs_deviation(cases).argsort()[-5000:]].astype(np.float64)
    with tempfile.TemporaryDirectory() as folder:
        (widest - np.median(widest, axis=0)).tofile(Path(folder, "centred.bin"))
        Path(folder, "run.R").write_text(_R_PROGRAM)
        numbers = map(str, (*widest.shape[::-1], k, resamples))
        subprocess.run(["Rscript", "run.R", *numbers], cwd=folder, check=True, capture_output=True, timeout=seconds)
        return np.loadtxt(Path(folder, "classes.txt"), int)
