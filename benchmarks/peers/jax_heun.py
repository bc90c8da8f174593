"""The fastest peer found that follows the ring's equations: a jitted scan of Heun's stochastic rule.

It needs no covariance, and is of second order for additive noise. A step is cut into equal pieces.
"""

import jax
import jax.numpy as jnp

jax.config.update("jax_enable_x64", True)


def simulator(events, runs, states, step, pieces, bend):
    """A compiled function from a random key to each run's mean reward under u = clip(-2x, -1, 1)."""
    shape, h = (states,) if runs == 1 else (states, runs), step / pieces

    def drift(x, u):
        return -1.2 * x + 0.5 * bend(jnp.roll(x, 1, 0)) + u

    def advance(carry, noise):
        x, total = carry
        u = jnp.clip(-2 * x, -1, 1)
        total += jnp.exp(-(x * x).sum(0)) - 0.1 * (u * u).sum(0)
        for kick in 0.5 * h**0.5 * noise:
            slope = drift(x, u)
            x = x + kick + h / 2 * (slope + drift(x + kick + h * slope, u))
        return (x, total), None

    def run(key):
        start = (jnp.zeros(shape), jnp.zeros(shape[1:]))
        (_, total), _ = jax.lax.scan(advance, start, jax.random.normal(key, (events, pieces, *shape)))
        return total / events

    return jax.jit(run)
