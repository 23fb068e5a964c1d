import numpy as np
import pytest

import gpuxspace as gx
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device

rng = np.random.default_rng(0)


def counts(genes, depth=1.0):
    means = depth * rng.lognormal(3, 2, genes) * rng.lognormal(0, 0.3, (60, 1))
    return rng.negative_binomial(5, 5 / (5 + means))


def chosen(values):
    return Rows.of_array(values).with_transform("auto").transformation.name


COUNTS = {
    "bulk": counts(20_000),
    "small panel": counts(800),
    "taxa": counts(200),
    "few taxa, read shallowly": counts(40, 0.5),
    "deep": counts(3000, 100),
    "expected counts": counts(5000) * rng.uniform(0.9, 1, (60, 5000)),
    "with gaps": np.where(rng.random((60, 5000)) < 0.1, np.nan, counts(5000)),
}
OTHERS = {
    "8-bit pixels": rng.integers(256, size=(60, 784)) * (rng.random(784) < 0.6),
    "16-bit pixels": rng.integers(65536, size=(60, 4096)) * (rng.random((60, 4096)) < rng.random(4096) ** 3),
    "ordinal scores": rng.integers(5, size=(60, 2000)),
    "brain volumes": (rng.lognormal(7, 2, 1000) * rng.normal(1, 0.12, (60, 1000))).round(),
    "thickness and volume": np.r_[np.full(400, 2.5), rng.lognormal(8, 1.5, 400)] * rng.normal(1, 0.1, (60, 800)),
    "logged counts": np.log2(1 + counts(20_000)),
    "z-scores": rng.standard_normal((60, 5000)),
    "few features": counts(10),
    "scores beside a record number": np.c_[rng.integers(5, size=(60, 40)), rng.integers(10**6, 10**7, 60)],
    "whole laboratory values": (rng.lognormal(4, 2, 40) * rng.normal(1, 0.15, (60, 40))).round(),
    "flags beside a cost": np.c_[rng.random((60, 80)) < 0.1 * rng.random(80), rng.lognormal(9, 1, 60).round()],
    "a negative value": counts(5000) - 1,
}


@pytest.mark.parametrize("name", COUNTS)
def test_counts_are_recognised(name):
    assert chosen(COUNTS[name]) == "log-cpm"


@pytest.mark.parametrize("name", OTHERS)
def test_other_data_are_left_alone(name):
    assert chosen(OTHERS[name]) == "none"


def test_the_transforms_values():
    values = np.array([[1, 3, np.nan], [0, 0, 7]], np.float32)
    np.testing.assert_allclose(
        Rows.of_array(values).with_transform("log2").values(Device(1)), [[1, 2, np.nan], [0, 0, 3]]
    )
    expected = np.log2(1 + np.array([[25e4, 75e4, np.nan], [0, 0, 1e6]]))
    np.testing.assert_allclose(Rows.of_array(values).with_transform("log-cpm").values(Device(1)), expected, rtol=1e-6)


def test_a_run_says_so_can_be_overridden_and_leaves_its_input_alone(caplog):
    values, is_case = COUNTS["deep"].astype(np.float32), np.arange(60) % 2
    with caplog.at_level("INFO", "gpuxspace"):
        assert gx.discover(values, is_case, k=2, null_draws=0).summary["cohort"]["transform"] == "log-cpm"
    assert "log-CPM" in caplog.text
    assert gx.discover(values, is_case, k=2, null_draws=0, transform="none").summary["cohort"]["transform"] == "none"
    np.testing.assert_array_equal(values, COUNTS["deep"].astype(np.float32))


@pytest.mark.parametrize(
    ("value", "message"),
    [(-1, "'2' has negative"), (0, "'2' has no counts"), (np.inf, "sample '2', feature 'x0', is infinite")],
)
def test_a_sample_that_cannot_be_transformed_is_named(value, message):
    values = np.ones((20, 4))
    values[2] = value
    with pytest.raises(gx.InputError, match=message):
        gx.discover(values, np.arange(20) % 2, transform="log-cpm")
