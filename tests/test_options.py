"""One declaration serves Python, the command line and the jobs file; and a run records how it was made."""

import inspect
import json
from dataclasses import asdict

import numpy as np
import pytest
import typer

import gpuxspace as gx
from gpuxspace import parameters
from gpuxspace.cli.app import app
from gpuxspace.options import OPTIONS
from tests.cohorts import planted, write_cohort

QUICK = {"null_draws": 0, "trees": 10}


def test_python_and_the_command_line_take_every_option():
    keywords = inspect.signature(gx.discover).parameters
    flags = {each.name: each.default for each in typer.main.get_command(app).commands["discover"].params}
    for name, option in (each for each in OPTIONS.items() if each[0] != "align"):
        assert keywords[name].default == option.default
        assert name in ("client", "label") or flags[name] == option.default


@pytest.mark.parametrize(("call", "keyword"), [(gx.discover, "colour"), (gx.evaluate, "k"), (gx.batch, "matrix")])
def test_an_unknown_keyword_is_refused(call, keyword):
    with pytest.raises(TypeError, match=keyword):
        call(None, None, **{keyword: 3})


@pytest.mark.parametrize(
    ("k", "tried"),
    [((2, 5), [2, 5]), ([5, 2], [2, 5]), ("2-5", [2, 3, 4, 5]), (range(1, 4), [2, 3]), (4, [4]), ([3, 90], [3])],
)
def test_a_run_says_which_k_it_tried(k, tried, caplog):
    caplog.set_level("INFO", "gpuxspace")
    found = gx.discover(*planted(80, 24)[:2], k=k, **QUICK)
    assert found.summary["k_tried"] == tried
    assert f"Trying k = {', '.join(map(str, tried))}" in caplog.messages


def test_a_list_in_a_jobs_file_means_what_a_tuple_does(tmp_path):
    write_cohort(tmp_path)
    job = "[[job]]\nname='a'\nmatrix='matrix.tsv'\nsamples='samples.csv'\nlabel='status'\ncase='tumour'\nk=[2, 5]"
    (tmp_path / "jobs.toml").write_text(job)
    gx.batch(tmp_path / "jobs.toml", tmp_path / "out", **QUICK)
    assert gx.load(tmp_path / "out/a").summary["k_tried"] == [2, 5]
    assert "Of k = 2, 5," in (tmp_path / "out/a/report.html").read_text()


def test_the_parameters_are_saved_with_the_run_and_the_model(tmp_path, tune):
    tune(views={"components": 9, "max_score": 1.0})
    values, is_case, _ = planted(80, 24)
    found = gx.discover(values, is_case, k=2, **QUICK)
    run = found.save(tmp_path / "run")
    (run / "cases.npz").unlink()
    alone = gx.load(run)
    assert (
        found.summary["parameters"]
        == alone.summary["parameters"]
        == json.loads(json.dumps(asdict(parameters.DEFAULTS)))
    )
    assert [view.components for view in alone._results.model.assays[0].encoder.views] == [9, 9, 9, 9]
    assert alone.assign(values).equals(found.assign(values))


def test_changes_of_method_are_recorded(tune):
    tune(size={"max_clustered_cases": 30}, boosting={"max_features": 10})
    changes = gx.discover(*planted(100, 24)[:2], k=2, model="xgboost", **QUICK).summary["approximations"]
    assert "30 cases" in changes["clustering"]
    assert "10 features" in changes["boosting"]

    is_case = np.arange(30) < 20
    all_alike = gx.discover(is_case[:, None] * 1.0, is_case, k=3, **QUICK)
    assert "Ward's linkage at k = 3" in all_alike.summary["approximations"]["mixture"]


def test_a_fit_that_does_not_converge_says_so(tune, caplog):
    assert gx.discover(*planted(effect=4.0)[:2], k=3, **QUICK).summary["not_converged"] == []
    assert "converge" not in caplog.text
    tune(clustering={"k_means_steps": 1})
    found = gx.discover(*planted(effect=0.0)[:2], k=5, **QUICK)
    assert found.summary["not_converged"] == ["k-means"]
    assert "k-means did not converge" in caplog.text
