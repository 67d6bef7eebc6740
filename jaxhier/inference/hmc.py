"""NumPyro's NUTS and HMC kernels, started and scaled by the grid. All chains run inside one jit."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata

from jaxhier import limits
from jaxhier.inference.density import Density
from jaxhier.inference.devices import devices, map_items, precise, select
from jaxhier.inference.exact import GridPosterior
from jaxhier.inference.grid import Problem
from jaxhier.inference.mode import find_mode, unpack
from jaxhier.inference.sampled import ChainPosterior
from jaxhier.inference.settings import Settings
from jaxhier.inference.transport import Transport
from jaxhier.models.contract import Model, Point
from jaxhier.numerics.loops import chunked_map, current_device, fitting

_STEP_SIZE = 0.85  # suits a standard normal, which is what the transport leaves
_TRAJECTORY = 1.7  # a little over a quarter of its period, for plain HMC


@precise
def run_chains(model: Model, settings: Settings, seed: int) -> ChainPosterior:
    import numpyro  # noqa: F401 (before the grid, since this import makes JAX compile every earlier kernel again)

    joint = settings.form != "marginal"
    if settings.warmup is None:
        # With this many groups the Laplace approximation starts and scales the chains as well as a grid would.
        guided = model.gridded or np.sum(model.y > 0) >= 200 * np.size(model.landmarks()[0])
        settings = dataclasses.replace(settings, warmup=1000 if joint else 0 if guided else 100)
    steps = settings.draws + (settings.warmup or 0)
    limits.require("values in memory", settings.chains * steps * (len(model) if joint else 1))

    exact = GridPosterior.of(model) if model.gridded else None
    problem = Problem.of(model) if exact is None else select(exact.grid.problem, 0)
    transport = Transport.from_mode(find_mode(model)) if exact is None else Transport.from_grid(exact.grid)
    rng = np.random.default_rng(seed)
    seeds = rng.integers(2**63, size=settings.chains)
    if joint:
        items: tuple = seeds, transport.propose(rng, (settings.chains, 32))
        kernel, shared, cost = _joint_chain, (model, problem.density), len(model)
    else:
        offers = transport.propose(rng, (settings.chains, 1 + steps * settings.jumps))
        items = seeds, offers, np.log(rng.random((settings.chains, steps * settings.jumps)))
        kernel, shared, cost = _marginal_chain, (problem.density,), problem.density.cost  # type: ignore[assignment]

    whole = not joint and not settings.warmup and cost <= 128 and _compiles_whole(model)
    points, effects, statistics = map_items(
        kernel,
        lambda chains: select(items, chains),
        settings.chains,
        *shared,
        problem.bounds,
        transport,
        chunk=min(-(-settings.chains // len(devices())), fitting(4 * cost)),
        cost=2**30 if whole else 4 * cost,
        title="Chains",
        settings=dataclasses.replace(settings, chains=1),
        **({} if joint else {"whole": whole}),
    )
    return ChainPosterior(model, problem.orders, points, statistics, settings, exact, effects)


def _compiles_whole(model: Model) -> bool:
    """Whether to ask XLA for each chain's loop as one function, which triples a small model's speed on a CPU.

    Later versions do so by themselves. JAX 0.10 can only for one chain at a time, and only for simple
    operations, which other people's models and priors may not keep to.
    """
    own = type(model).__module__.startswith("jaxhier.") and model.design is None and model.spread_prior.custom is None
    return own and jax.__version_info__ < (0, 11) and current_device().platform == "cpu"


def _marginal_chain(
    item: tuple[Array, Array, Array],
    density: Density,
    bounds: Array,
    transport: Transport,
    settings: Settings,
    whole: bool,
) -> tuple[Point, None, dict[str, Array]]:
    """θ is integrated out. NUTS seldom crosses between modes, so each step follows a Metropolis jump."""
    from numpyro.infer.util import ParamInfo

    seed, proposals, thresholds = item

    def locate(z: Array) -> tuple[Point, Array]:
        vector, log_jacobian = transport(z)
        point, log_slope = unpack(vector, density, bounds)
        return point, log_jacobian + log_slope

    def potential(z: Array) -> Array:
        point, log_jacobian = locate(z)
        return -(density(point) + log_jacobian)

    def jump(state: Any, inputs: tuple[Any, Array]) -> Any:
        offer, threshold = inputs
        here = ParamInfo(state.z, state.potential_energy, state.z_grad)
        log_weight = lambda at: -at.potential_energy - transport.log_proposal(at.z)  # noqa: E731
        accepted = threshold < log_weight(offer) - log_weight(here)
        return state._replace(**jax.tree.map(lambda *pair: jnp.where(accepted, *pair), offer, here)._asdict())

    # Proposals do not depend on the chain, so their densities are found together, outside its loop.
    offers = ParamInfo(proposals, *chunked_map(jax.value_and_grad(potential), proposals, density.cost))
    jumps = (jump, (select(offers, slice(1, None)), thresholds)) if settings.jumps else None
    z, statistics = _sample(potential, select(offers, 0), seed, settings, jumps, whole)
    return jax.vmap(locate)(z)[0], None, statistics


def _joint_chain(
    item: tuple[Array, Array], model: Model, density: Density, bounds: Array, transport: Transport, settings: Settings
) -> tuple[Point, Array, dict[str, Array]]:
    """Every θ_j is sampled too, in the model's own geometry. The grid gives only the start and the units."""
    seed, proposals = item

    def frame(point: Point) -> tuple[Any, Any]:
        return model.population(point).outline()[:2] if settings.form == "non-centred" else (0.0, 1.0)

    def typical(key: Array, z: Array) -> tuple[Array, Array]:
        vector = transport(z)[0]
        point = unpack(vector, density, bounds)[0]
        (centre, sd, _), (origin, unit) = model.conditional(point).outline(), frame(point)
        return vector, (centre + sd * jax.random.normal(key, centre.shape) - origin) / unit

    keys = jax.random.split(jax.random.key(seed), len(proposals))
    examples = jnp.hstack(jax.vmap(typical)(keys, proposals))
    start, scale = examples[0], examples.std(axis=0)

    def locate(z: Array) -> tuple[Point, Array, Array]:
        vector, standard = jnp.split(start + scale * z, [transport.size])
        point, log_slope = unpack(vector, density, bounds)
        origin, unit = frame(point)
        return point, origin + unit * standard, log_slope + jnp.sum(jnp.log(unit) * jnp.ones_like(standard))

    def potential(z: Array) -> Array:
        point, x, log_jacobian = locate(z)
        groups = model.population(point).log_density(x) + model.sampling(x).log_density(model.y)
        return -(model.log_prior(point) + jnp.sum(groups) + log_jacobian)

    z, statistics = _sample(potential, jnp.zeros_like(start), seed, settings, None)
    return *jax.vmap(locate)(z)[:2], statistics


def _sample(
    potential: Callable[[Array], Array], start: Any, seed: Array, settings: Settings, jumps: Any, whole: bool = False
) -> tuple[Array, dict[str, Array]]:
    """One chain's kept draws, and its statistics under ArviZ's names."""
    from numpyro.infer.hmc import hmc

    warmup, joint = settings.warmup or 0, settings.form != "marginal"
    initialise, transition = hmc(potential, algo=settings.sampler.upper())
    state = initialise(
        start,
        warmup,
        step_size=0.1 if joint else _STEP_SIZE,
        adapt_step_size=warmup > 0,
        adapt_mass_matrix=joint,
        target_accept_prob=0.8 if joint else 0.9,
        trajectory_length=_TRAJECTORY,
        max_tree_depth=10 if joint else 6,
        rng_key=jax.random.key(seed),
    )

    def step(state: Any, inputs: Any) -> tuple[Any, tuple[Array, dict[str, Array]]]:
        state = transition(jumps[0](state, inputs) if jumps else state)
        statistics = {
            "diverging": state.diverging,
            "n_steps": state.num_steps,
            "acceptance_rate": state.accept_prob,
            "energy": state.energy,
            "step_size": state.adapt_state.step_size,
        }
        return state, (state.z, statistics)

    run = jax.jit(lambda state, inputs: jax.lax.scan(step, state, inputs, length=warmup + settings.draws)[1])
    z, statistics = run(state, jumps[1] if jumps else None)
    if whole:  # this marks the call that made z
        z = set_xla_metadata(z, xla_cpu_small_call="true", inlineable="false")
    return select((z, statistics), slice(warmup, None))
