"""NumPyro's NUTS and HMC kernels, started and scaled by the grid. All chains run inside one jit."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

from jaxhier.models.contract import Model, Point
from jaxhier.numerics.arrays import Array, choose, select
from jaxhier.numerics.loops import chunked_map
from jaxhier.solvers.density import Density
from jaxhier.solvers.mode import unpack
from jaxhier.solvers.settings import Settings
from jaxhier.solvers.transport import Transport

_STEP_SIZE = 0.85  # suits a standard normal, which is what the transport leaves
# Plain HMC takes a fixed number of steps, so that many chains stay together and a GPU never waits for the host.
_MARGINAL_STEPS = 2  # a little over a quarter of a standard normal's period
_JOINT_STEPS = 12


def marginal_chain(
    item: tuple[Array, Array, Array],
    density: Density,
    transport: Transport,
    settings: Settings,
    whole: bool,
) -> tuple[Point, None, dict[str, Array]]:
    """θ is integrated out. NUTS seldom crosses between modes, so each step follows a Metropolis jump."""
    from numpyro.infer.util import ParamInfo

    seed, proposals, thresholds = item

    def locate(z: Array) -> tuple[Point, Array]:
        vector, log_jacobian = transport(z)
        point, log_slope = unpack(vector, density.model)
        return point, log_jacobian + log_slope

    def potential(z: Array) -> Array:
        point, log_jacobian = locate(z)
        return -(density(point) + log_jacobian)

    def jump(state: Any, inputs: tuple[Any, Array]) -> Any:
        offer, threshold = inputs
        here = ParamInfo(state.z, state.potential_energy, state.z_grad)
        log_weight = lambda at: -at.potential_energy - transport.log_proposal(at.z)  # noqa: E731
        accepted = threshold < log_weight(offer) - log_weight(here)
        return state._replace(**choose(accepted, offer, here)._asdict())

    # Proposals do not depend on the chain, so their densities are found together, outside its loop.
    offers = ParamInfo(proposals, *chunked_map(jax.value_and_grad(potential), proposals, density.cost))
    jumps = (jump, (select(offers, slice(1, None)), thresholds)) if settings.jumps else None
    z, statistics = _sample(potential, select(offers, 0), seed, settings, jumps, whole)
    return jax.vmap(locate)(z)[0], None, statistics


def joint_chain(
    item: tuple[Array, Array], model: Model, transport: Transport, settings: Settings
) -> tuple[Point, Array, dict[str, Array]]:
    """Every θ_j is sampled too, in the model's own geometry. The grid gives only the start and the units."""
    seed, proposals = item

    def frame(point: Point) -> tuple[Any, Any]:
        return model.population(point).outline()[:2] if settings.form == "non-centred" else (0.0, 1.0)

    def typical(key: jax.Array, z: Array) -> tuple[Array, Array]:
        vector = transport(z)[0]
        point = unpack(vector, model)[0]
        (centre, sd, _), (origin, unit) = model.conditional(point).outline(), frame(point)
        return vector, (centre + sd * jax.random.normal(key, centre.shape) - origin) / unit

    keys = jax.random.split(jax.random.key(seed), len(proposals))
    examples = jnp.hstack(jax.vmap(typical)(keys, proposals))
    start, scale = examples[0], examples.std(axis=0)

    def locate(z: Array) -> tuple[Point, Array, Array]:
        vector, standard = jnp.split(start + scale * z, [transport.size])
        point, log_slope = unpack(vector, model)
        origin, unit = frame(point)
        return point, origin + unit * standard, log_slope + jnp.sum(jnp.log(unit) * jnp.ones_like(standard))

    def potential(z: Array) -> Array:
        point, x, log_jacobian = locate(z)
        groups = model.population(point).log_density(x) + model.sampling(x).log_prob(model.y)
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
        num_steps=None if settings.sampler == "nuts" else _JOINT_STEPS if joint else _MARGINAL_STEPS,
        trajectory_length=None,
        max_tree_depth=10 if joint else 6,
        rng_key=jax.random.key(seed),
    )

    # NumPyro branches on its count of steps, and a GPU would wait for the host at each. XLA drops a branch on a
    # constant, and `vmap` one on a count that is each chain's own.
    state = state._replace(i=state.i + (0 * seed if settings.sampler == "hmc" else 0))

    def step(state: Any, inputs: Any) -> tuple[Any, tuple[Array, dict[str, Array]]]:
        state = state if warmup else state._replace(i=0)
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
