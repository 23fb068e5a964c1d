import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_mutual_info_score

import gpuxspace as gx

VERSION_1 = Path(__file__).parent / "saved" / "version-1"


@pytest.fixture(scope="module")
def frames():
    cohort = gx.simulate(700, 400)
    frame = pd.DataFrame(cohort.values, cohort.sample_ids, [f"ENSG{column:011}.{column % 9}" for column in range(400)])
    truth = cohort.samples["subtype"]
    return frame[:500], truth[:500] != "control", frame[500:][truth[500:] != "control"], truth


@pytest.fixture(scope="module", params=["default", "paper"])
def loaded(request, frames, tmp_path_factory):
    found = gx.discover(frames[0], frames[1], k=3, null_draws=0, recipe=request.param)
    folder = found.save(tmp_path_factory.mktemp("saved") / "run")
    return gx.load(folder), folder


def test_training_cases_get_their_labels_and_new_ones_their_subtypes(loaded, frames):
    train, is_case, new, truth = frames
    assert (loaded[0].assign(train[is_case])["subtype"] == loaded[0].labels).mean() >= 0.98
    assert adjusted_mutual_info_score(truth[new.index], loaded[0].assign(new)["subtype"].astype(str)) >= 0.9


def test_names_match_in_any_order_with_or_without_versions(loaded, frames, cli, tmp_path):
    new, expected = frames[2], loaded[0].assign(frames[2])
    other = new.iloc[:, ::-1].rename(columns=lambda name: name.split(".")[0]).assign(extra=1.0)
    pd.testing.assert_frame_equal(loaded[0].assign(other), expected)
    for name, table in {"rows": other, "columns": other.T}.items():
        table.to_csv(tmp_path / f"{name}.csv")
        cli("assign", loaded[1], tmp_path / f"{name}.csv", "-o", tmp_path / f"{name}.tsv")
        assert list(pd.read_csv(tmp_path / f"{name}.tsv", sep="\t", dtype=str)["subtype"]) == list(
            expected["subtype"].astype(str)
        )


def test_a_patient_gets_the_same_call_alone(loaded, frames, monkeypatch):
    new, together = frames[2], loaded[0].assign(frames[2])
    alone = pd.concat([loaded[0].assign(new.iloc[row]) for row in range(10)], ignore_index=True)
    pd.testing.assert_frame_equal(alone, together[:10], atol=2e-4)
    monkeypatch.setattr("gpuxspace.device.devices.Device.values_streamed", 1)
    assert list(loaded[0].assign(new.to_numpy())["subtype"]) == list(together["subtype"])


def test_samples_unlike_any_case_are_unassigned(loaded, frames):
    train, is_case, new, _ = frames
    odd = new[:10].copy()
    odd.iloc[0] = np.random.default_rng(0).permutation(odd.iloc[0])
    odd.iloc[1] = np.nan
    odd.iloc[2] = train[~is_case].iloc[0]
    calls = loaded[0].assign(odd)
    assert list(calls["subtype"] == "unassigned") == [True] * 3 + [False] * 7
    assert list(calls["note"][:3]) == [
        "outside the range of the training cases",
        "too many missing values",
        "resembles the controls",
    ]


@pytest.mark.parametrize("rescale", [np.exp2, lambda new: (new - new.mean()) / new.std(), lambda new: new * 0])
def test_another_scale_is_refused_with_the_figures(loaded, frames, rescale):
    with pytest.raises(gx.InputError, match=r"another scale.* by [\d.]+ standard deviations"):
        loaded[0].assign(rescale(frames[2]))


def test_lacking_the_features_that_carry_the_model_is_refused(loaded, frames):
    markers, new = loaded[0].markers().query("rank <= 20")["feature"].unique(), frames[2]
    with pytest.raises(gx.InputError, match=r"3\d\d of the model's 400 features, which carry \d+%"):
        loaded[0].assign(new.drop(columns=markers))
    with pytest.raises(gx.InputError, match="lack the features"):
        loaded[0].assign(new.assign(**dict.fromkeys(markers, np.nan)))
    assert (loaded[0].assign(new.iloc[:, 20:])["subtype"] == loaded[0].assign(new)["subtype"]).mean() > 0.95


def test_an_adjusted_model_needs_its_covariate():
    cohort = gx.simulate(300, 100)
    found = gx.discover(cohort, label="status", case="case", adjust="tissue", k=3, null_draws=0)
    assert (found.assign(cohort)["subtype"][(cohort.samples["status"] == "case").to_numpy()] == found.labels).all()
    with pytest.raises(gx.InputError, match="no column 'tissue'"):
        found.assign(cohort.values)


def rewritten(folder, target, change):
    with np.load(folder / "model.npz") as file:
        arrays = dict(file)
    change(arrays)
    np.savez(target / "model.npz", **arrays)
    return target


def test_damage_and_newer_versions_are_named(loaded, tmp_path):
    def newer(arrays):
        arrays["document"] = np.frombuffer(json.dumps({"format_version": 3}).encode(), np.uint8)

    with pytest.raises(gx.InputError, match=r"version 3.*upgrade"):
        gx.load(rewritten(loaded[1], tmp_path, newer))
    for change in (
        lambda arrays: arrays["assay0.nodes.left"].put(0, 10**6),
        lambda arrays: arrays.update({"assay0.origin": np.array([print])}),
    ):
        with pytest.raises(gx.InputError, match="damaged"):
            gx.load(rewritten(loaded[1], tmp_path, change))
    whole = (loaded[1] / "model.npz").read_bytes()
    for content in (b"", whole[:-100], whole[:9000] + b"\x55" * 9 + whole[9009:]):
        (tmp_path / "model.npz").write_bytes(content)
        with pytest.raises(gx.InputError, match="damaged"):
            gx.load(tmp_path)
    with pytest.raises(gx.InputError, match="not a run folder"):
        gx.load(tmp_path.parent)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_version_1_run_opens_whole(recipe, tmp_path):
    """Never regenerate these files: they stand for what users have stored."""
    found = gx.load(shutil.copytree(VERSION_1 / recipe, tmp_path / "run"))
    assert found.summary == json.loads((VERSION_1 / recipe / "summary.json").read_text("utf-8"))
    for name, table in {"subtypes": found.subtypes(), "markers": found.markers()}.items():
        pd.testing.assert_frame_equal(
            table, pd.read_csv(VERSION_1 / recipe / f"{name}.tsv", sep="\t"), check_dtype=False, rtol=1e-5
        )
    calls, expected = (
        found.assign(VERSION_1 / "cohort.zarr"),
        pd.read_csv(VERSION_1 / recipe / "calls.tsv", sep="\t", dtype={"subtype": str}),
    )
    assert list(calls["subtype"].astype(str)) == list(expected["subtype"])
    np.testing.assert_allclose(calls[["confidence", "p_case"]], expected[["confidence", "p_case"]], atol=1e-3)
    assert (found.save(tmp_path / "again") / "report.html").exists()


def test_a_table_with_samples_in_columns_is_read_in_stretches(loaded, frames, tmp_path, monkeypatch):
    monkeypatch.setattr("gpuxspace.cohort.stored._MAPPED_BYTES", 2000)
    frames[2].T.to_csv(tmp_path / "new.tsv", sep="\t")
    pd.testing.assert_frame_equal(loaded[0].assign(tmp_path / "new.tsv"), loaded[0].assign(frames[2]))
