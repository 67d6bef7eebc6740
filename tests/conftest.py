import jax
import pytest
from reference import case_model

import jaxhier as jh


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def rats():
    return jh.fit(case_model("rates_rats_book"))


@pytest.fixture(scope="session")
def schools():
    return jh.fit(case_model("effects_schools"))


@pytest.fixture(scope="session")
def polls():
    return jh.fit(case_model("effects_polls"))
