"""Deep Galerkin on the same equation: python jax_galerkin.py MODEL EQUATION GAIN SECONDS.

W is a quadratic plus a two-layer tanh network. Adam minimises the variance of the residual on particles that
follow the present policy with widened noise. The maximum is in closed form, and the jump equation's E W is
taken to second order. It prints the CPU seconds until the policy loses under 1%, or inf, less scoring.
"""

import json
import re
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import optax

RATE, WIDTH, BATCH, BATCHES, STEPS_A_CALL = 1e-2, 64, 256, 8, 96

path, equation, known, budget = sys.argv[1], sys.argv[2], float(sys.argv[3]), float(sys.argv[4])
text, is_jump = Path(path).read_text().replace("\n  ", " "), equation == "jump"


def found(pattern):
    match = re.search(pattern, text, re.M)
    return match and match[1]


def formula(pattern):
    return compile(found(pattern).replace("^", "**"), path, "eval")


d, m = int(found(r"^state x\[(\d+)")), int(found(r"^action a\[(\d+)"))
eps = float(found(r"euler\((.*)\)"))
names = {
    name: jnp.array(json.loads(value)) for name, value in re.findall(r"^const (\w+) = (.*)$", text, re.M)
}
names |= {name: getattr(jnp, name) for name in ("sin", "cos", "tanh", "sqrt", "sinh", "cosh", "sum", "abs")}
names |= {"max": jnp.maximum, "k": 1.0}
lets = [(name, formula(f"^let {name} = (.*)$")) for name in re.findall(r"^let (\w+)", text, re.M)]
drift, cost = formula(r"^d\(x\) = (.*)\*dt"), formula("^cost = (.*)$")
low, high = jnp.array(json.loads(found(r"^action .* in (.*)$") or "[-1e9, 1e9]"))
S = names["S"] if "S" in names else float(found(r"([\d.]+)\*dW") or 1) * jnp.eye(d)


def model(x, a):
    values = dict(names, x=x, a=a)
    for name, code in lets:
        values[name] = jnp.asarray(eval(code, values))
    return eval(drift, values), -eval(cost, values)


x0, a0 = jnp.zeros(d), jnp.zeros(m)
B = jax.jit(jax.jacfwd(lambda a: model(x0, a)[0]))(a0)
R = -jnp.diag(jax.jit(jax.hessian(lambda a: model(x0, a)[1]))(a0))


def net(w, x):
    """W, its gradient and tr(S S' Hessian), in one pass."""
    h = jnp.tanh(x @ w["1"] + w["b1"])
    g = jnp.tanh(h @ w["2"] + w["b2"])
    s, t = 1 - h * h, (1 - g * g) * w["3"]
    back, SW, P = w["2"] @ t, S.T @ w["1"], w["P"] + w["P"].T
    trace = (-2 * h * s * back) @ (SW * SW).sum(0) + (-2 * g * t) @ (((SW * s) @ w["2"]) ** 2).sum(0)
    value = g @ w["3"] + 0.5 * x @ P @ x + w["l"] @ x
    return value, w["1"] @ (s * back) + P @ x + w["l"], trace + ((S.T @ P) * S.T).sum()


def act(w, x):
    if not is_jump:
        return jnp.clip(net(w, x)[1] @ B / R, low, high)
    bend = jnp.maximum(-2 * eps * ((w["P"] @ B) * B).sum(0), 0)
    return jnp.clip(net(w, x + eps * model(x, a0)[0])[1] @ B / (R + bend), low, high)


def residual(w, x):
    f, r = model(x, jax.lax.stop_gradient(act(w, x)))
    value, gradient, trace = net(w, x)
    if not is_jump:
        return r + f @ gradient + trace / 2
    ahead, _, trace = net(w, x + eps * f)
    return r + (ahead - value) / eps + trace / 2


def move(w, X, key, wide=1.0, dt=eps):
    f, r = jax.vmap(lambda x: model(x, act(w, x)))(X)
    kick = dt**0.5 * wide * jax.random.normal(key, (len(X), S.shape[1])) @ S.T
    return X + dt * f + kick, r, kick


optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(lambda i: RATE / (1 + i / 1000)))
widening = jnp.linspace(1, 1.5, BATCH)[:, None]


def train(state):
    def one(state, i):
        w, moments, X, key = state
        key, own = jax.random.split(key)
        x = jnp.clip(move(w, X[i % BATCHES], own, widening)[0], -6, 6)
        gradient = jax.grad(lambda w: jax.vmap(residual, (None, 0))(w, x).var())(w)
        update, moments = optimiser.update(gradient, moments)
        return (optax.apply_updates(w, update), moments, X.at[i % BATCHES].set(x), key), None

    return jax.lax.scan(one, state, jnp.arange(STEPS_A_CALL))[0]


@jax.jit
def gain_of(w):
    """With W as a control variate that is unbiased for the jump equation too."""

    def one(X, key):
        Y, r, kick = move(w, X, key, dt=eps if is_jump else eps / 2)
        if not is_jump:
            return Y, jax.vmap(residual, (None, 0))(w, X)
        W, M = jax.vmap(lambda x: net(w, x)[0]), Y - kick
        bend = jax.vmap(lambda x, u: jax.jvp(lambda y: net(w, y)[1], (x,), (u,))[1] @ u)(M, kick)
        traces = jax.vmap(lambda x: net(w, x)[2])(M)
        return Y, r + ((W(Y) + W(M - kick) - bend) / 2 - W(X)) / eps + traces / 2

    return jax.lax.scan(one, jnp.zeros((128, d)), jax.random.split(jax.random.key(1), 800))[1][200:].mean()


keys, normal = jax.random.split(jax.random.key(0), 4), jax.random.normal
weights = {
    "1": normal(keys[0], (d, WIDTH)) / d**0.5,
    "b1": 0.5 * normal(keys[1], (WIDTH,)),
    "2": normal(keys[2], (WIDTH, WIDTH)) / WIDTH**0.5,
    "b2": jnp.zeros(WIDTH),
    "3": jnp.zeros(WIDTH),
    "P": -0.5 * jnp.eye(d),
    "l": x0,
}
state = weights, optimiser.init(weights), 0.5 * normal(keys[3], (BATCHES, BATCH, d)), keys[3]
train = jax.jit(train).lower(state).compile()
setting_up, spent, due = time.process_time(), 0.0, 0.0
while spent < budget:
    start = time.process_time()
    state = jax.block_until_ready(train(state))
    spent += time.process_time() - start
    if spent > due or spent >= budget:
        due = spent + 0.15 * (setting_up + spent)
        if gain_of(state[0]) > known - 0.01 * abs(known):
            print(setting_up + spent)
            break
else:
    print("inf")
