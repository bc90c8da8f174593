"""The scan of `jax_scan`, for a ring of several states."""

import jax
import jax.numpy as jnp

from benchmarks.peers.jax_scan import EPS


def simulator(events, runs, states):
    shape = (states,) if runs == 1 else (states, runs)

    def step(carry, noise):
        x, total = carry
        u = jnp.clip(-2 * x, -1, 1)
        moved = x + EPS * (-1.2 * x + 0.5 * jnp.tanh(jnp.roll(x, 1, 0)) + u) + 0.5 * EPS**0.5 * noise
        return (moved, total + jnp.exp(-(x * x).sum(0)) - 0.1 * (u * u).sum(0)), None

    def run(key):
        start = (jnp.zeros(shape), jnp.zeros(shape[1:]))
        (_, total), _ = jax.lax.scan(step, start, jax.random.normal(key, (events, *shape)))
        return total / events

    return jax.jit(run)
