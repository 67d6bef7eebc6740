import gc
import os
import shutil
import tempfile
from pathlib import Path

import jax
import numpy as np
import pytest
from reference import case_model

import jaxhier as jh
from jaxhier.numerics import loops
from jaxhier.runtime import compilation


def pytest_configure(config):
    """The suite's time is mostly compiling, so its workers and their subprocesses share what they compile."""
    gc.set_threshold(200_000, 100, 100)  # tracing makes many objects and little garbage
    if not hasattr(config, "workerinput"):
        folder = os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="jaxhier-tests-")
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.3"
        config.add_cleanup(lambda: shutil.rmtree(folder))


@pytest.fixture(autouse=True, scope="session")
def hasty_small_jobs():
    """Small jobs compile as `jaxhier fit` compiles them. Large ones, replicates and subprocesses are optimised."""
    call = compilation.call

    def sooner(function, arrays, static, *options):
        shape, kernel = np.shape(jax.tree.leaves(arrays)[0]), static[0].__name__
        large = kernel == "_measured" or (kernel in ("_solve", "_tile") and (shape[0] > 1 or shape[-1] > 128))
        with compilation.compile_hastily(not large or compilation._hasty):
            return call(function, arrays, static, *options)

    compilation.call = sooner
    yield
    compilation.call = call


@pytest.fixture(autouse=True, scope="module")
def room_for_kernels():
    """Each compiled kernel takes hundreds of memory maps, and Linux ends a process at 65,530."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 35_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def unoptimised():
    """For tests that compile much and run little."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def cpu_chunks(monkeypatch):
    """A CPU's sizes of chunk on any device. A GPU's grow with the job, and so compile again."""
    monkeypatch.setattr(loops, "_elements_on", lambda device: loops._CACHED)


@pytest.fixture(scope="session")
def rats():
    return jh.fit(case_model("rates_rats_book"))


@pytest.fixture(scope="session")
def schools():
    return jh.fit(case_model("effects_schools"))


@pytest.fixture(scope="session")
def polls():
    return jh.fit(case_model("effects_polls"))


@pytest.fixture
def traces():
    """The names of the functions that JAX traces for compilation while the test runs."""
    names = []

    def listen(event, duration, fun_name="", **_):
        if event == "/jax/core/compile/jaxpr_to_mlir_module_duration":
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    jax.jit(lambda x: x)(0)
    assert names.pop()
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)
