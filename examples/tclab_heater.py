"""Hold a TCLab heater at its set points, from unknown parameters, and compare with the best PI controller.

It needs `pip install tclab`. With the board itself, use `tclab.TCLab` and wait out each step.
"""

import contextlib
import io
import itertools
import random

import numpy as np
from tclab import TCLabModel

import ofusym

STEP = 5  # seconds
ROUNDING = 0.16  # the board's converter rounds down to a multiple of 0.32 K
MODEL = f"""
hidden heater ~ normal(21, 1)
hidden probe ~ normal(21, 1)
hidden room ~ normal(21, 1)
input  target in [25, 65]
action power in [0, 100]
param  strength in [0.2, 1.5]   # kelvin for each per cent of power
param  fast in [5, 60]          # the two time constants, in seconds
param  slow in [60, 400]
param  noise in [0.03, 0.3]
clock  fixed({STEP})

d(heater) = (strength*power + room - heater)/fast*dt
d(probe)  = (heater - probe)/slow*dt
d(room)   = 0.15*dW             # it also stands for whatever the model leaves out
sensor reading ~ normal(probe - {ROUNDING}, noise)
cost = (probe - target)^2 + 0.002*(strength*power + room - target)^2
"""
# The set point and the room's temperature, for a quarter of an hour each.
STAGES, STEPS = [(40, 21), (55, 21), (55, 13), (35, 13), (45, 13)], 900 // STEP


def errors_of(controller):
    """Of the true temperature, a row for each stage. The controller is a generator of powers."""
    random.seed(0)
    with contextlib.redirect_stdout(io.StringIO()):
        lab = TCLabModel(synced=False)
    errors, _ = [], next(controller)
    for step, (target, lab.Ta) in enumerate(np.repeat(STAGES, STEPS, axis=0), 1):
        lab.Q1(controller.send((lab.T1, target)))
        lab.update(step * STEP)
        errors.append(lab._T1 - target)
    return np.abs(errors).reshape(len(STAGES), STEPS)


def learning(agent):
    reading, target = yield
    while True:
        before, power = reading, agent.act([reading], inputs=[target])
        reading, target = yield power[0]
        agent.observe([before], power, [reading])


def pi(gain, reset_time):
    """The integral stops while the power is at a limit."""
    integral, (reading, target) = 0.0, (yield)
    while True:
        error = target - reading - ROUNDING
        wanted = gain * error + integral
        if 0 < wanted < 100:
            integral += gain * error * STEP / reset_time
        reading, target = yield min(max(wanted, 0), 100)


agent = ofusym.Agent(ofusym.parse(MODEL))
results = {"ofusym": errors_of(learning(agent))}
# The PI is tuned with hindsight, on this very run.
tunings = {
    pair: errors_of(pi(*pair))
    for pair in itertools.product((5, 7, 10, 14, 20, 28, 40), (25, 35, 50, 70, 100, 140))
}
best = min(tunings, key=lambda pair: tunings[pair].sum())
results[f"PI (gain {best[0]}, reset time {best[1]} s)"] = tunings[best]

for name, errors in results.items():
    settled = errors[:, STEPS // 2 :].max()
    print(f"{name}: integrated error {errors.sum() * STEP:.0f} K s; settles within {settled:.2f} K")
print(", ".join(f"{name} = {value:.3g}" for name, value in agent.estimate.items()))
