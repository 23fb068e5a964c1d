import numpy as np
import pytest

from gpuxspace.device.devices import Device
from gpuxspace.linalg import products


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("seed", range(8))
def test_a_product_equals_float64_on_any_threads(seed, order, monkeypatch):
    monkeypatch.setattr(products, "_MIN_SIZE", 0)
    monkeypatch.setattr(products, "_MIN_LINE", 0)
    rng = np.random.default_rng(seed)
    height, depth, width = rng.permutation([rng.integers(1, 70), rng.integers(1, 200), rng.integers(1000, 2600)])
    matrix = np.asarray(rng.standard_normal((height, depth)), np.float32, order)
    block = rng.standard_normal((depth, width), np.float32)
    found = products.product(Device(3), matrix, block)
    np.testing.assert_allclose(found, matrix.astype(float) @ block, atol=1e-5 * depth)
    np.testing.assert_array_equal(found, products.product(Device(1), matrix, block))
