import re
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

from gpuxspace.api import stages as functions
from gpuxspace.device.devices import Device, Gpu, select
from gpuxspace.device.kernels import WARP, kernel
from gpuxspace.device.team import jobs, spread
from gpuxspace.embed import tsne
from gpuxspace.trees.binning import bin_features
from gpuxspace.trees.forest import Growth, grow_forest
from gpuxspace.trees.treeshap import tree_shap
from tests.cuda import twins

pytestmark = pytest.mark.cuda

REGISTERS, SHARED_BYTES = 1 << 16, 228 << 10  # of an H100's multiprocessor


@pytest.mark.parametrize("name", twins.TWINS)
def test_kernels_equal_their_cpu_twins(cupy, name):
    twins.check(name)


@pytest.fixture(scope="module")
def compiled(cupy):
    """For each kernel that the twins launch, what numba-cuda made of it."""
    from gpuxspace.device.cuda import compile_for_cuda

    found, launch = {}, Gpu.launch

    def record(device, declared, teams, *arguments):
        launch(device, declared, teams, *arguments)
        found.setdefault(declared, set()).add(compile_for_cuda(declared, arguments))

    with mock.patch.object(Gpu, "launch", record):
        for job in twins.TWINS.values():
            job(select("cuda"))
    return found


def test_the_twins_launch_every_kernel(compiled):
    assert set(compiled) == twins.gpu_kernels()


def assembler_report(library):
    """What ptxas says of a kernel on an H100. Numba does not keep it."""
    from cuda.core import Linker, LinkerOptions, ObjectCode

    ptx = ObjectCode.from_ptx(library.get_lto_ptx((9, 0, "a")).encode())
    linker = Linker(ptx, options=LinkerOptions(arch="sm_90a", verbose=True))
    linker.link("cubin")
    return linker.get_info_log()


def test_three_blocks_of_each_kernel_fit_a_multiprocessor_and_none_spills(cupy, compiled):
    if cupy.cuda.Device().compute_capability != "90":
        pytest.skip("the limits are an H100's")
    for declared, versions in compiled.items():
        assert declared.gpu_threads >= WARP
        assert declared.gpu_threads.bit_count() == 1
        for version in versions:
            usage = assembler_report(version.library)
            registers, stack, shared = map(
                int, re.search(r"(\d+) registers.* (\d+) stack, (\d+) bytes smem", usage).groups()
            )
            assert 3 * declared.gpu_threads * -(-registers // 8) * 8 <= REGISTERS, usage
            assert 3 * (shared + 2048) <= SHARED_BYTES, usage
            assert stack == 0, usage


def test_no_kernel_has_an_instruction_whose_result_varies(compiled):
    for version in set().union(*compiled.values()):
        ptx = version.library.get_asm_str()
        assert not re.search(r"\b(atom|red)\.[\w.]*f(32|64)", ptx), "float atomics depend on the threads' order"
        assert not re.search(r"div\.(approx|full)", ptx), "the CPU rounds division exactly"


def test_treeshap_of_a_few_rows_fills_the_card_and_no_row_depends_on_the_others(launches):
    (values, is_case), gpu = twins.cohort(800, 10), select("cuda")
    ensemble = grow_forest(gpu.host, bin_features(gpu.host, values), is_case, Growth(100, min_leaf=60)).ensemble
    found = tree_shap(gpu, ensemble, gpu.put(values), np.arange(800)).values.get()
    (declared, teams), _ = launches
    assert teams * declared.gpu_threads // WARP >= 1000
    np.testing.assert_allclose(found, tree_shap(Device(1), ensemble, values, np.arange(800)).values, 2e-7, 1e-12)
    np.testing.assert_array_equal(tree_shap(gpu, ensemble, gpu.put(values), np.array([77])).values.get()[0], found[77])


def test_a_step_of_tsne_is_two_launches(launches, monkeypatch):
    counts = []
    for steps in (1, 11):
        monkeypatch.setattr(tsne, "_PHASES", ((steps, 1.0),))
        launches.clear()
        functions.tsne(twins.points(40, 3), device="cuda")
        counts.append(len(launches))
    assert counts[1] - counts[0] == 20


@kernel(gpu_threads=WARP)
def scale(team, matrix, factors, negate, out):
    for row in jobs(team, len(out)):
        for column in spread(0, out.shape[1]):
            out[row, column] = (-1 if negate else 1) * matrix[row, column] * factors[0] + factors[1]


def test_each_layout_and_type_of_argument_reaches_a_kernel(cupy):
    gpu, square = select("cuda"), cupy.arange(36.0).reshape(6, 6)
    for matrix, factors, negate in [
        (square, (2, 0.5), False),
        (square.T, (np.float32(1.5), np.int32(-3)), True),
        (square[::-2, 1:4].astype(np.float32, order="F")[:, ::2], (-(2**40), np.uint8(200)), np.True_),
    ]:
        out = cupy.empty(matrix.shape)
        gpu.launch(scale, 2, matrix, factors, negate, out)
        expected = (-1 if negate else 1) * matrix.get().astype(float) * float(factors[0]) + float(factors[1])
        np.testing.assert_array_equal(out.get(), expected)
    with pytest.raises(TypeError, match="takes CuPy arrays"):
        gpu.launch(scale, 1, square.get(), (2, 0.5), False, out)


def test_threads_can_launch_at_once(cupy):
    gpu, ones = select("cuda"), cupy.ones((2, 3))

    def run(thread):
        out = cupy.empty((200, 2, 3))
        for turn in range(200):
            gpu.launch(scale, 1, ones, (thread, float(turn)), False, out[turn])
        return out.get()[:, 1, 2]

    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(list(pool.map(run, range(8))), np.arange(8)[:, None] + np.arange(200))
