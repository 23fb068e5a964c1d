"""The cohorts that the benchmarks run on."""

import gzip
import hashlib
import urllib.request
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpuxspace.cohort.simulation import simulate_arrays
from gpuxspace.device.devices import slices

if TYPE_CHECKING:
    from scipy.sparse import csr_array

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
FASHION_ADDRESS = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
FASHION_SHA256 = {
    "t10k-images-idx3-ubyte.gz": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte.gz": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    "train-images-idx3-ubyte.gz": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte.gz": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
}
GARMENTS = ("T-shirt", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")

SHAPES = {
    "tiny": (100, 30),
    "wide": (300, 60_000),
    "middle": (3_000, 30_000),
    "paper": (8_500, 60_498),
    "fashion": (70_000, 784),
    "narrow": (37_500, 40),  # 30,000 cases
    "tall": (300_000, 200),
    "sparse": (5_000, 5_000),
    "missing": (5_000, 5_000),
    "long": (125_000, 32),  # 100,000 cases
}
HELD_OUT = 1000


class Data(NamedTuple):
    values: np.ndarray
    subtype: np.ndarray  # 0 for a control
    new_values: np.ndarray  # held out
    new_subtype: np.ndarray


def make(shape: str) -> Data:
    n, p = SHAPES[shape]
    if shape == "fashion":
        images, garment = fashion_mnist()
        values, subtype, n = images.astype(np.float32), np.where(garment < 3, garment + 1, 0), n - HELD_OUT
    else:
        values, subtype, _ = simulate_arrays(n + HELD_OUT, p, 3, seed=11)
    if shape == "sparse":
        values[values < np.quantile(values[:500], 0.9, axis=0)] = 0
    if shape == "missing":
        values[np.random.default_rng(0).random(values.shape, np.float32) < 0.5] = np.nan
    return Data(values[:n], subtype[:n], values[n:], subtype[n:])


def sparse_counts(n_samples: int, n_features: int, density: float = 0.05) -> tuple["csr_array", np.ndarray]:
    """Counts like single cells', and the subtypes. Abundances span orders of magnitude, and depths vary."""
    from scipy.optimize import brentq
    from scipy.sparse import csr_array, vstack

    rng = np.random.default_rng(11)
    subtype = np.where(rng.random(n_samples) < 0.8, rng.integers(1, 4, n_samples), 0)
    abundance = rng.lognormal(0, 2, n_features)
    abundance *= brentq(lambda scale: np.mean(1 - np.exp(-scale * abundance)) - density, 0, 10)
    is_marker = (rng.random((4, n_features)) < 0.01) & (np.arange(4) > 0)[:, None]
    means = abundance * np.where(is_marker, 4, 1)
    depths = rng.lognormal(0, 0.3, (n_samples, 1))
    blocks = (csr_array(rng.poisson(means[subtype[rows]] * depths[rows])) for rows in slices(n_samples, 500))
    return vstack([block.astype(np.float32) for block in blocks], "csr"), subtype


def fashion_mnist(folder: Path | None = None) -> tuple[np.ndarray, np.ndarray]:
    """All 70,000 images (Xiao, Rasul and Vollgraf 2017): from a folder, Debian's package, or a checked download."""
    if folder is None:
        folder = (
            DEBIAN_FASHION if DEBIAN_FASHION.exists() else _download(Path.home() / ".cache/gpuxspace/fashion-mnist")
        )

    def read(kind: str, header: int) -> np.ndarray:
        files = (folder / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k"))
        return np.concatenate(
            [np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=header) for file in files]
        )

    return read("images-idx3", 16).reshape(-1, 784), read("labels-idx1", 8).astype(int)


def _download(folder: Path) -> Path:
    """The checksums are of the decompressed files."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, expected in FASHION_SHA256.items():
        if not (folder / name).exists():
            with urllib.request.urlopen(FASHION_ADDRESS + name, timeout=60) as response:
                content = response.read()
            if hashlib.sha256(gzip.decompress(content)).hexdigest() != expected:
                raise OSError(f"{FASHION_ADDRESS}{name} does not have the expected checksum")
            (folder / f"{name}.part").write_bytes(content)
            (folder / f"{name}.part").replace(folder / name)
    return folder


def hypercube(seed: int = 42, n_features: int = 50) -> tuple[np.ndarray, np.ndarray]:
    """The paper's synthetic cohort. Its cases are classes 0 to 2."""
    from sklearn.datasets import make_classification

    options = {"n_informative": 3, "n_redundant": 0, "n_classes": 8, "n_clusters_per_class": 1, "class_sep": 2}
    values, classes = make_classification(1000, n_features, random_state=seed, **options)
    return standardised(values), classes


def standardised(values: np.ndarray) -> np.ndarray:
    deviation = np.nanstd(values, axis=0)
    return (values - np.nanmean(values, axis=0)) / np.where(deviation > 0, deviation, 1)
