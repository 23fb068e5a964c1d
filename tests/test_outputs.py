"""No command loses a file of the user's."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuxspace as gx
from gpuxspace.api import demo
from gpuxspace.store import ownership
from gpuxspace.store.tables import write_table
from tests.cohorts import write_cohort
from tests.test_assign import VERSION_1
from tests.test_dask import jobs_file

QUICK = ["--label", "status", "--case", "tumour", "-k", 2, "--null-draws", 0, "--trees", 5]
CLASSES = ["--label", "subtype", "--case", "A", "--case", "B", "--trees", 5]


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def leave(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
    return dict.fromkeys(names, b"mine")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    files = write_cohort(tmp_path_factory.mktemp("made"), n=60, p=9)
    found = gx.discover(files[0], samples=files[2], label="status", case="tumour", k=2, null_draws=0, trees=5)
    return files, found, found.save(files[0].parent / "run")


@pytest.fixture
def run(made, tmp_path):
    return Path(shutil.copytree(made[2], tmp_path / "run"))


def test_the_users_files_stay_at_any_depth_through_one_output_after_another(cli, made, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mine = leave(tmp_path, "figures/mine.png", "figures/deep/roc.png", "data/notes.txt", "calls.tsv", "outdated/x")
    cli("simulate", "-o", ".", "--n-samples", 30, "--n-features", 9, "--overwrite")
    mine |= {name: (tmp_path / name).read_bytes() for name in ("matrix.tsv.gz", "samples.csv")}
    cli("discover", *made[0], *QUICK, "-o", ".", "--overwrite")
    assert gx.load(".").k == 2
    cli("evaluate", *made[0], *CLASSES, "-o", ".", "--overwrite")
    evaluation = {
        "summary.json",
        "table1.tsv",
        "figure1.png",
        "figure1.svg",
        "figure1.pdf",
        "figure1.tsv",
        ownership.MANIFEST,
    }
    assert set(contents(tmp_path)) == evaluation | set(mine)  # Nothing of the run is left to look current.
    assert mine.items() <= contents(tmp_path).items()
    cli("simulate", "-o", ".", "--n-samples", 40, "--n-features", 9, "--overwrite")


def test_the_demo_leaves_the_users_data(made, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "_FEATURES", 60)
    monkeypatch.setattr(demo, "discover", lambda cohort, **options: gx.discover(cohort, k=3, null_draws=0, **options))
    mine = leave(tmp_path, "data/cohort.csv")
    for _ in range(2):
        demo.run_demo(tmp_path, True, seed=0)
    assert mine.items() <= contents(tmp_path).items()


@pytest.mark.parametrize("name", ["subtypes.tsv", "figures/roc.png", "report.html"])
def test_a_file_that_was_edited_is_not_replaced_and_no_work_is_done(cli, run, name):
    leave(run, name)
    before = contents(run)
    assert name in cli("discover", "no such matrix", *QUICK, "-o", run, "--overwrite", code=2).stderr
    assert contents(run) == before


def test_a_link_in_the_folder_is_not_followed(made, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "pictures").mkdir()
    (tmp_path / "run/figures").symlink_to(tmp_path / "pictures")
    with pytest.raises(gx.InputError, match="'figures'"):
        made[1].save(tmp_path / "run", overwrite=True)


@pytest.mark.parametrize("link", [None, Path.symlink_to, Path.hardlink_to])
def test_an_output_that_is_an_input_is_refused(cli, made, run, tmp_path, link):
    def other_name(path):
        if link is None:
            return path
        link(alias := tmp_path / f"link-{path.name}", path)
        return alias

    matrix, before = Path(shutil.copy(made[0][0], tmp_path)), contents(run)
    for command in (
        ["assign", run, other_name(matrix), "-o", matrix],
        ["assign", run, matrix, "-o", other_name(run / "model.npz")],
        ["discover", matrix, "--samples", other_name(run / "subtypes.tsv"), *QUICK, "-o", run],
    ):
        assert "would replace the input" in cli(*command, "--overwrite", code=2).stderr
    found = gx.discover(matrix, samples=run / "subtypes.tsv", label="subtype", k=2, null_draws=0, case=0, trees=5)
    with pytest.raises(gx.InputError, match="would replace the input"):
        found.save(run, overwrite=True)
    assert (contents(run), matrix.read_bytes()) == (before, made[0][0].read_bytes())


def test_assign_replaces_only_calls(cli, made, run, tmp_path):
    command, mine = ["assign", run, made[0][0], "--overwrite", "-o"], leave(tmp_path, "notes.txt")
    assert "not an earlier output" in cli(*command, tmp_path / "notes.txt", code=2).stderr
    assert (tmp_path / "notes.txt").read_bytes() == mine["notes.txt"]
    for _ in range(2):
        cli(*command, tmp_path / "calls.tsv")


def test_convert_keeps_its_input_and_what_was_added_to_a_store(cli, made, tmp_path):
    store = Path(shutil.copytree(VERSION_1 / "cohort.zarr", tmp_path / "c.zarr"))
    mine = leave(store, "obsm/umap/zarr.json", "README")
    for target in (store, store / "X"):
        assert "would replace the input" in cli("convert", store, "-o", target, "--overwrite", code=2).stderr
    for _ in range(2):  # first without a manifest
        cli("convert", *made[0], "-o", store, "--overwrite")
    assert gx.read(store).values.shape == (60, 9)
    assert not (store / "obs/age").exists()
    assert mine.items() <= contents(store).items()


def test_a_run_from_the_first_release_is_replaced_but_not_the_files_beside_it(made, tmp_path):
    old = Path(shutil.copytree(VERSION_1 / "default", tmp_path / "old"))
    mine = leave(old, "figures/mine.svg") | {"calls.tsv": (old / "calls.tsv").read_bytes()}
    leave(old, "figures/survival.svg")  # That run drew it.
    made[1].save(old, overwrite=True)
    assert set(contents(old)) == set(contents(made[2])) | set(mine)
    assert mine.items() <= contents(old).items()


def test_a_failure_while_files_move_in_leaves_the_earlier_run_whole(made, run, monkeypatch):
    leave(run, "notes.txt")
    before, rename, calls = contents(run), Path.rename, iter(range(10**6))

    def fail_once(path, target):
        if next(calls) == 30:
            raise OSError("No space left on device")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", fail_once)
    with pytest.raises(OSError, match="No space"):
        made[1].save(run, overwrite=True)
    assert contents(run) == before


def test_a_batch_keeps_the_users_figures_and_sets_aside_results_whose_redo_failed(tmp_path):
    def status(**job):
        path = jobs_file(tmp_path, **job)
        path.write_text(path.read_text().replace("null_draws = 2", "null_draws = 0"))
        return gx.batch(path, tmp_path / "out").iloc[0]

    folder = tmp_path / "out/one"
    assert status(one="a")["status"] == "done"
    mine, labels = leave(folder, "figures/mine.png"), gx.load(folder).labels
    assert "earlier results are now in" in status(one="a control = ['none']")["error"]
    assert {name for name in contents(folder) if not name.startswith("outdated/")} == {*mine, ownership.MANIFEST}
    np.testing.assert_array_equal(gx.load(folder / "outdated").labels, labels)
    assert status(one="a seed = 1")["status"] == "done"
    assert not (folder / "outdated").exists()
    assert mine.items() <= contents(folder).items()


def test_line_ends_in_a_name_stay_in_its_cell(tmp_path):
    table = pd.DataFrame({"sample_id": ["a\rb", "c\r\nd", "e\nf", 'g\t"h'], "subtype": range(4)})
    write_table(table, tmp_path / "t.tsv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "t.tsv", sep="\t"), table)
    assert (tmp_path / "t.tsv").read_bytes().endswith(b"\t3\n")
