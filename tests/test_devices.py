"""Sharding over virtual devices and over processes on loopback, and lowering for a GPU."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxhier as jh
from jaxhier.app import machine
from jaxhier.app.commands import Job
from jaxhier.app.config import parse_config
from jaxhier.numerics import loops
from jaxhier.runtime import compilation
from jaxhier.solvers.hmc import marginal_chain
from jaxhier.solvers.settings import Settings
from jaxhier.solvers.transport import Transport

SHARED_WORK = """
import jax, numpy as np, jaxhier as jh
from jaxhier.runtime import compilation
pools, call = set(), compilation.call

def record(function, arrays, static, *options):
    pools.add((static[0].__name__, len(static[3]) if len(static) > 2 else 0))
    return call(function, arrays, static, *options)

compilation.call = record

def work():
    rng = np.random.default_rng(0)
    models = [jh.NormalNormal(rng.normal(0, 2, 9), 1) for _ in range(600)]
    chains = jh.fit(models[0], "hmc", chains=6, draws=50)
    window = jh.fit(models[0], window=((-5, 5), (-3, 3)), resolution=(2048, 1100))
    check = jh.check(chains.exact, 300_000).summary()
    return jh.fit_many(models).summary().iloc[:, 2:7], window.solution.weights, chains.points.spread[:, :5], check

with compilation.compile_hastily():
    with jh.use_devices(1):
        alone = work()
    assert {size for _, size in pools} == {0}
    for one, many in zip(alone, work()):
        np.testing.assert_allclose(np.asarray(many, float), np.asarray(one, float), rtol=1e-7, atol=1e-12)
print(len({name for name, size in pools if size == 3}))
"""
ON_CPU = os.environ | {"JAX_PLATFORMS": "cpu", "JAXHIER_CACHE": ""}


def test_several_devices_agree_with_one():
    environment = ON_CPU | {"JAX_NUM_CPU_DEVICES": "3"}
    done = subprocess.run(
        [sys.executable, "-c", SHARED_WORK], env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) == 5  # grids, summaries, the window, chains and replicates


@pytest.fixture
def launch():
    started = []

    def pair(*arguments, environment=ON_CPU):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        command = [sys.executable, "-m", "jaxhier", *map(str, arguments), "--coordinator", address, "--processes", "2"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.extend(
            subprocess.Popen([*command, "--process", str(index)], env=environment, **pipes) for index in range(2)
        )
        return started

    yield pair
    for process in started:
        process.kill()
        process.communicate()


def test_two_processes_agree_with_one(launch, polls):
    leader, follower = launch("check", "normal-normal", "polls_2016", "--replicates", 500_000, "--json")
    (out, errors), (silence, _) = leader.communicate(timeout=120), follower.communicate(timeout=120)
    assert (leader.returncode, follower.returncode, silence) == (0, 0, ""), errors
    found = [statistic["p_value"] for statistic in json.loads(out)["statistics"].values()]
    np.testing.assert_allclose(found, jh.check(polls, 500_000).summary()["p_value"], atol=1e-5)


def test_a_whole_run_on_two_processes(launch, tmp_path):
    config = Path(__file__).parents[1] / "configs" / "polls_2016.toml"
    leader, follower = launch("run", config, "--out", tmp_path / "out", "--json")
    (out, errors), (silence, _) = leader.communicate(timeout=300), follower.communicate(timeout=60)
    assert (leader.returncode, follower.returncode, silence) == (0, 0, ""), errors
    assert json.loads(out)["hmc_diagnostics"]["converged"]
    assert len(list((tmp_path / "out" / "figures").iterdir())) > 5
    np.testing.assert_allclose(
        jh.load(tmp_path / "out").table(), jh.fit(jh.load(tmp_path / "out").model).table(), rtol=1e-9
    )


@pytest.mark.parametrize(
    ("environment", "expected"),
    [({"CUDA_VISIBLE_DEVICES": "4,7"}, [[0], [1], [0]]), ({"JAX_LOCAL_DEVICE_IDS": "0,1"}, [None] * 3)],
)
def test_processes_take_their_machines_gpus_in_turn(environment, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", environment)
    assert [machine._own_gpu(process) for process in range(3)] == expected


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_lost_process_ends_the_run_and_leaves_no_results(stop, launch, tmp_path):
    out = tmp_path / "out"
    leader, follower = launch("report", "normal-normal", "polls_2016", "--replicates", 10**10, "--out", out)
    deadline = time.monotonic() + 100
    while "%|" not in leader.stderr.readline():  # the progress bar: both are at work
        assert leader.poll() is None
        assert time.monotonic() < deadline
    follower.send_signal(stop)
    printed, _ = leader.communicate(timeout=120)
    assert follower.wait(timeout=60) == (130 if stop == signal.SIGTERM else -stop)
    assert leader.returncode != 0
    assert (printed, list(tmp_path.iterdir())) == ("", [])


def test_a_gpus_wider_chunks_give_the_same_results(cpu_chunks, monkeypatch, x64):
    rng = np.random.default_rng(0)
    models = [jh.NormalNormal(rng.normal(0, 2, 9), 1) for _ in range(250)]
    rates, axis = jh.BetaBinomial([3, 9, 4], 30), np.linspace(-3, 3, 200)
    calls, call = [], compilation.call
    monkeypatch.setattr(compilation, "call", lambda *arguments: (calls.append(1), call(*arguments))[1])

    def work():
        calls.clear()
        batch, table = jh.fit_many(models), jax.jit(lambda: rates.likelihood_table(axis, axis))()
        found = batch.summary().iloc[:, 2:7], jh.check(batch[0], 100_000).summary(), batch[0].sample(9000)["theta"]
        return len(calls), [*found, table]

    with compilation.compile_hastily():
        many, narrow = work()
        monkeypatch.setattr(loops, "_elements_on", lambda device: 2**24)
        few, wide = work()
    assert few < many / 3
    for one, other in zip(narrow, wide, strict=True):
        np.testing.assert_allclose(np.asarray(other, float), np.asarray(one, float), rtol=1e-7, atol=1e-12)


def waits_on_a_gpu(function, *arguments):
    """How many loops and branches of its program for CUDA hang on data, for which a GPU would wait for the host.

    XLA's CPU compiler stands in for the GPU's, and finds the same constants and trip counts.
    """
    unchecked = [jax.export.DisabledSafetyCheck.platform()]
    exported = jax.export.export(jax.jit(function), platforms=["cuda"], disabled_checks=unchecked)(*arguments)
    assert "callback" not in exported.mlir_module()
    program = jax.jit(exported.call).lower(*arguments).compile({"xla_backend_optimization_level": 0}).as_text()
    loops = [line for line in program.splitlines() if " while(" in line and "known_trip_count" not in line]
    return len(loops) + program.count(" conditional(")


@pytest.mark.parametrize(("kind", "samplers"), [(jh.NormalNormal, 0), (jh.BetaBinomial, 2)])
def test_a_gpu_waits_for_the_host_only_in_rejection_samplers(kind, samplers, x64):
    def whole(y):
        solution = jh.solve(kind(y, 30), rows=32, nodes=16)
        return jh.summarize(solution), jh.simulate(jax.random.key(0), solution, 10)

    assert waits_on_a_gpu(jax.vmap(whole), np.ones((2, 5))) == samplers


@pytest.mark.parametrize("warmup", [0, 10])
def test_chains_of_fixed_length_never_wait(schools, warmup, x64):
    settings = Settings(sampler="hmc", jumps=False, warmup=warmup, draws=10)
    density, transport = jax.device_put((schools.density, Transport.from_grid(schools.solution)))
    chains = jax.vmap(lambda seed, start: marginal_chain((seed, start, None), density, transport, settings, False))
    assert waits_on_a_gpu(lambda *items: jax.tree.leaves(chains(*items)), np.arange(8), np.zeros((8, 1, 2))) == 0


def test_auto_leaves_only_a_small_job_on_the_cpu():
    def chosen(**tables):
        config = parse_config({"model": "normal-normal", "data": {"dataset": "polls_2016"}, **tables})
        gpu = machine.Machine("gpu (1 x H100)", True, free=True)
        with gpu.for_job(Job(config, gpu, False).suits_a_cpu) as here:
            return here.description[:3], jax.config.jax_default_device

    assert chosen() == ("cpu", "cpu")
    assert chosen(questions={"replicates": 10**8}) == chosen(hmc={"chains": 4096}) == ("gpu", None)
