import jax
import pytest
from reference import case_model

import jaxhier as jh
from jaxhier.numerics import loops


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
