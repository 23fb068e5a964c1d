"""The examples in the public docstrings."""

import doctest
import inspect

import numpy as np
import pandas as pd
import pytest

import gpuxspace as gx

PUBLIC = {name: getattr(gx, name) for name in gx.__all__}
PUBLIC |= {name: each for name, each in vars(gx.Discovery).items() if inspect.isfunction(each) and name[0] != "_"}
PUBLIC["Validation.save"] = gx.Validation.save


@pytest.fixture(scope="module")
def given():
    """The names that an example may use, as docs/reference.md defines them."""
    cohort = gx.simulate(200, 300, subtypes=2)
    is_case = (cohort.samples["status"] == "case").to_numpy()
    found = gx.discover(cohort, is_case, k=2, null_draws=0)
    return {"gx": gx, "np": np, "pd": pd, "cohort": cohort, "X": cohort.values, "is_case": is_case, "found": found}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name, given, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), dict(given), name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed


@pytest.mark.parametrize("name", [name for name in PUBLIC if inspect.isfunction(PUBLIC[name])])
def test_each_argument_and_the_result_are_described(name):
    arguments = set(inspect.signature(PUBLIC[name]).parameters) - {"self"}
    for heading in (*arguments, "Returns"):
        assert f" {heading}:" in PUBLIC[name].__doc__.replace("\n", " ")
