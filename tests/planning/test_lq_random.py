"""Random singular models, in mixed coordinates and wild units, against dynamic programming."""

import numpy as np
import pytest
from scipy import linalg

import ofusym
from ofusym.codegen import compile_model
from ofusym.planning import planner_for

STEP = 0.5


def random_plant(rng):
    """[A B c], the cost's factor on (x, u, 1), S and the start: a regular core, then features at random."""
    x, u, one = list(range(8)), list(range(8, 12)), 12
    drift, outputs, noise = np.zeros((8, 13)), np.zeros((5, 13)), np.zeros((8, 8))
    core, point, load, position, velocity, cosine, sine = x[:2], *x[2:]
    drift[np.ix_(core, [*core, one])] = rng.normal(size=(2, 3)) / 2
    drift[np.ix_(core, u[:2])] = np.eye(2) + rng.normal(size=(2, 2)) / 4
    outputs[:4, [*core, *u[:2]]] = np.eye(4) + rng.normal(size=(4, 4)) / 8
    outputs[:, one], noise[:2, :2] = rng.normal(size=5), rng.normal(size=(2, 2))
    states, actions = [*core], u[:2]
    if rng.random() < 0.5:
        states.append(point)
        outputs[:, point], drift[core, point] = rng.normal(size=5), rng.normal(size=2)
    if rng.random() < 0.5:
        states.append(load)
        drift[:, load], outputs[:, load], noise[load, load] = drift[:, u[0]], outputs[:, u[0]], 0.3
    if rng.random() < 0.5:
        states += [position, velocity]
        drift[position, velocity], drift[velocity, [*core, one]] = 1, rng.normal(size=3)
    if rng.random() < 0.5:
        states += [cosine, sine]
        drift[cosine, sine], drift[sine, cosine], drift[core, sine] = -0.7, 0.7, rng.normal(size=2)
    if rng.random() < 0.5:
        actions.append(u[2])
        drift[:, u[2]], outputs[:, u[2]] = 2 * drift[:, u[1]], 2 * outputs[:, u[1]]
    if rng.random() < 0.3:
        actions.append(u[3])
    columns = [*states, *actions, one]
    return drift[np.ix_(states, columns)], outputs[:, columns], noise[states], rng.normal(size=len(states))


def disguised(rng, drift, outputs, noise, start):
    """The same plant in other coordinates, and the matrix that gives the old ones."""
    n, m = len(drift), drift.shape[1] - len(drift) - 1
    mixing = [np.linalg.qr(rng.normal(size=(k, k)))[0] if rng.random() < 0.5 else np.eye(k) for k in (n, m)]
    change = linalg.block_diag(*mixing, 1) * np.append(10 ** rng.uniform(-4, 4, n + m), 1)
    back = np.linalg.inv(change[:n, :n])
    return (back @ drift @ change, outputs @ change, back @ noise, back @ start), change


def text_of(drift, outputs, noise, start):
    n, m = len(drift), drift.shape[1] - len(drift) - 1
    constants = "".join(
        f"const {name}x = {matrix[:, :n].tolist()}\nconst {name}u = {matrix[:, n:-1].tolist()}\n"
        f"const {name}1 = {matrix[:, -1].tolist()}\n"
        for name, matrix in (("F", drift), ("C", outputs))
    )
    return f"""{constants}
        state x[{n}] = {start.tolist()}
        action u[{m}]
        clock fixed({STEP})
        d(x) = (Fx @ x + Fu @ u + F1)*dt + {noise[:, :4].tolist()} @ dW
        cost = norm(Cx @ x + Cu @ u + C1)^2"""


def gain_by_recursion(drift, outputs, noise, start, law=None, steps=300):
    """The rate at which the reward from the start grows with the horizon: the best, or that of a law."""
    n, size = drift.shape
    step = linalg.expm(STEP * np.pad(drift, [(0, size - n), (0, 0)]))[[*range(n), -1]]
    blocks = linalg.expm(STEP * np.block([[-drift[:, :n], noise @ noise.T], [0 * np.eye(n), drift[:, :n].T]]))
    covariance, point = blocks[n:, n:].T @ blocks[:n, n:], np.append(start, 1)
    kept, value, from_noise, totals = [*range(n), -1], np.zeros((n + 1, n + 1)), 0.0, []
    for _ in range(steps):
        from_noise += np.vdot(value[:n, :n], covariance)
        form = STEP * outputs.T @ outputs + step.T @ value @ step
        best = -np.linalg.pinv(form[n:-1, n:-1], 1e-10) @ form[n:-1, kept]
        lift = np.insert(np.eye(n + 1), n, best if law is None else law, axis=0)
        value = lift.T @ (form + form.T) @ lift / 2
        totals.append(from_noise + point @ value @ point)
    rates = np.diff(totals)[steps // 3 :] / STEP
    return -np.average(rates, weights=np.hanning(len(rates)) ** 3)  # The window averages out a season.


@pytest.mark.parametrize("seed", range(6))
def test_the_gain_and_the_policy_are_those_of_a_long_horizon(seed):
    rng = np.random.default_rng(seed)
    plant = random_plant(rng)
    (disguise, change), n = disguised(rng, *plant), len(plant[0])
    model = ofusym.parse(text_of(*disguise))
    plan, expected = ofusym.solve(model), gain_by_recursion(*plant)
    assert (plan.method, plan.reason) == ("riccati", None)
    assert plan.gain == pytest.approx(expected, rel=1e-6)
    assert planner_for(compile_model(model)).solve(np.zeros(0)).gain == pytest.approx(expected, rel=1e-6)
    actions = plan.policy(np.vstack([np.linalg.inv(change[:n, :n]).T, np.zeros(n)])) @ change[n:-1, n:-1].T
    actions[:-1] -= actions[-1]
    assert gain_by_recursion(*plant, law=actions.T) == pytest.approx(expected, rel=1e-6)
    assert all(-np.inf < low < high < np.inf for low, high in plan.box.values())
