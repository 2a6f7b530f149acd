"""Each test here runs twice: on a simulated driver with Triton's interpreter, and on a real GPU if there is one.

These tests need neither PyAV nor pydicom, nor the fixtures of the folder above.
"""

import pytest

from edge_infer.kernels.cuda import driver, memory, program, streams
from tests.support.interpreter import Interpreter
from tests.support.simulated_driver import SimulatedDriver

_REAL_BINDINGS = driver.bindings


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def interpreter():
    pytest.importorskip("triton")
    worker = Interpreter()
    yield worker
    worker.close()


@pytest.fixture
def simulated(interpreter, monkeypatch):
    real = pytest.importorskip("cuda.bindings.driver")
    try:
        has_real_driver = bool(_REAL_BINDINGS())
    except driver.CudaError as error:
        has_real_driver = "no NVIDIA driver" not in str(error)
    simulation = SimulatedDriver(real, interpreter, has_real_driver)
    for module in (driver, memory, program, streams):
        monkeypatch.setattr(module, "bindings", lambda: simulation)
    monkeypatch.setattr(program, "compile_launch", simulation.compile)
    driver.open_gpu.cache_clear()
    yield simulation
    driver.open_gpu(0).call = lambda *_: None  # what outlives its test must never be released to a real driver
    driver.open_gpu.cache_clear()
    assert simulation.depth == 0, "the caller's context must be restored"


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.hardware)])
def gpu(request):
    if request.param == "simulated":
        request.getfixturevalue("simulated")
        return driver.open_gpu(0)
    try:
        return driver.open_gpu(0)
    except driver.CudaError as error:
        pytest.skip(str(error))
