"""Recognise the outputs of release 0.1.0, which have no manifest. Names and headings here are that release's."""

import gzip
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

_BEGINNINGS = {
    "subtypes.tsv": "sample_id\tsubtype\tconfidence\tp_case\n",
    "markers.tsv": "subtype\trank\tfeature\tmean_shap\tdirection_vs_controls\teffect_vs_controls\t"
    "direction_vs_other_cases\teffect_vs_other_cases\trefit_frequency\n",
    "gene_sets.tsv": "subtype\tgene_set\tfeatures\tshap_sum\n",
    "calls.tsv": "sample_id\tsubtype\tconfidence\tp_case\tnote\n",
    "table1.tsv": "reduction\tspace\tdavies_bouldin\tcalinski_harabasz\tsilhouette\tami\n",
    "samples.csv": "sample_id,status,subtype,tissue,age,months,event\n",
    "matrix.tsv.gz": "sample_id\tGENE",
}
_FIGURE_KINDS = ("svg", "png", "tsv")
_DAMAGE = (OSError, EOFError, ValueError, LookupError, TypeError, zipfile.BadZipFile)
_ZARR_PART = re.compile(r"zarr\.json|\.z(group|attrs|array|metadata)|c|\d+(\.\d+)*")


def recognised(folder: Path) -> set[str]:
    """Paths within the folder. Some may not exist."""
    return {*_results(folder), *_simulation(folder), *_store(folder)}


def _begins(folder: Path, name: str) -> bool:
    expected, opener = _BEGINNINGS[name].encode(), gzip.open if name.endswith(".gz") else open
    with suppress(*_DAMAGE), opener(folder / name, "rb") as file:
        return file.read(len(expected)) == expected
    return False


def _results(folder: Path) -> list[str]:
    found = []
    with suppress(*_DAMAGE):
        summary = json.loads((folder / "summary.json").read_text("utf-8"))
        found += ["summary.json"] if summary["format_version"] and summary["versions"]["gpuxspace"] else []
    with suppress(*_DAMAGE), np.lib.npyio.NpzFile((folder / "model.npz").open("rb"), own_fid=True) as arrays:
        drawn = set(json.loads(arrays["document"].tobytes())["tables"]) - {"subtypes"}
        found += ["model.npz", *(f"figures/{name}.{kind}" for name in drawn for kind in _FIGURE_KINDS)]
    if not found:
        return []
    found += [name for name in ("subtypes.tsv", "markers.tsv", "gene_sets.tsv") if _begins(folder, name)]
    with suppress(*_DAMAGE):
        found += ["report.html"] * (b"Subtypes were sought with gpuxspace" in (folder / "report.html").read_bytes())
    if _begins(folder, "table1.tsv"):
        found += ["table1.tsv", *(f"figure1.{kind}" for kind in _FIGURE_KINDS)]
    with suppress(*_DAMAGE):
        sets = (folder / "data/sets.gmt").read_text("utf-8")
        if sets.startswith("GENE0001-GENE0030\tsimulated\t"):  # the demo
            found += ["data/sets.gmt", *(f"data/{name}" for name in _simulation(folder / "data"))]
            found += ["calls.tsv"] * _begins(folder, "calls.tsv")
    return found


def _simulation(folder: Path) -> list[str]:
    names = ["matrix.tsv.gz", "samples.csv"]
    return names if all(_begins(folder, name) for name in names) else []


def _store(folder: Path) -> Iterator[str]:
    """The groups that `convert` filled, and the marks of those that it left empty."""
    if not (folder / "uns/gpuxspace_store").is_dir():
        return
    filled = (path for group in ("X", "obs", "var", "uns/gpuxspace_store") for path in (folder / group).rglob("*"))
    empty = ("", "uns", "obsm", "varm", "obsp", "varp", "layers", "raw")
    for path in (*filled, *(path for group in empty for path in (folder / group).glob("*"))):
        if _ZARR_PART.fullmatch(path.name):
            yield path.relative_to(folder).as_posix()
