"""`model.npz` is what people share: it is all that `assign` needs, and holds nothing of a single patient."""

import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import gpuxspace as gx
from tests.cohorts import planted
from tests.test_assign import VERSION_1


def assert_no_patient_in(folder):
    found = gx.load(folder)
    with zipfile.ZipFile(folder / "model.npz") as archive:
        whole = b"".join(map(archive.read, archive.namelist()))
    assert not [name for name in found.subtypes()["sample_id"] if name.encode() in whole]
    coordinates = found.to_anndata().obsm["X_gpuxspace"]
    with np.load(folder / "model.npz") as arrays:
        assert not [name for name, array in arrays.items() if len(found.labels) in array.shape]
        points = [array for array in arrays.values() if array.ndim == 2 and array.shape[1] == coordinates.shape[1]]
    assert cdist(np.vstack(points), coordinates).min() > 1e-3 * coordinates.std()


@pytest.fixture(scope="module")
def frame():
    values, is_case, _ = planted(160, 16, effect=3.0)
    return pd.DataFrame(values, [f"patient-{row}" for row in range(160)], list("abcdefghijklmnop")).assign(ill=is_case)


@pytest.mark.parametrize(
    ("recipe", "k"), [("default", 1), ("default", 3), ("default", 30), ("paper", 3), ("paper", 30)]
)
def test_a_model_alone_holds_no_patient_and_calls_as_its_run_does(cli, frame, tmp_path, recipe, k):
    options = {"k": k, "recipe": recipe, "null_draws": 0, "trees": 40, "covariate": pd.Series(frame.index, frame.index)}
    found = gx.discover(frame, label="ill", **options)
    assert k < 30 or min(found.summary["sizes"]) < 3
    assert_no_patient_in(folder := found.save(tmp_path / "run"))
    alone, expected = shutil.copy(folder / "model.npz", tmp_path), found.assign(frame)
    pd.testing.assert_frame_equal(gx.load(alone).assign(frame), expected)
    frame.to_csv(tmp_path / "new.csv")
    cli("assign", alone, tmp_path / "new.csv", "-o", tmp_path / "calls.tsv")
    calls = pd.read_csv(tmp_path / "calls.tsv", sep="\t", dtype=str)
    assert calls["subtype"].tolist() == expected["subtype"].astype(str).tolist()


def test_a_model_alone_says_what_it_lacks_and_another_runs_cases_are_not_taken(frame, tmp_path):
    one, other = (gx.discover(frame, label="ill", k=k, null_draws=0, trees=5).save(tmp_path / str(k)) for k in (2, 3))
    alone = gx.load(shutil.copy(one / "model.npz", other))
    assert (alone.k, alone.verdict) == (2, "untested")
    for attempt in (lambda: alone.labels, alone.markers, alone.to_anndata, lambda: alone.save(tmp_path / "again")):
        with pytest.raises(gx.InputError, match=r"needs its run folder, with cases\.npz"):
            attempt()
    with pytest.raises(gx.InputError, match="from different runs"):
        gx.load(other)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_saving_a_version_1_run_again_gives_a_model_that_can_be_shared(recipe, tmp_path):
    old = gx.load(folder := shutil.copytree(VERSION_1 / recipe, tmp_path / "run"))
    new = gx.load(old.save(folder, overwrite=True))
    assert_no_patient_in(folder)
    assert new.summary == old.summary
    pd.testing.assert_frame_equal(new.subtypes(), old.subtypes())
    before, after = (run.assign(VERSION_1 / "cohort.zarr")["subtype"] for run in (old, new))
    assert (before == after).mean() >= (1 if recipe == "default" else 0.9)
