"""Swing up Gymnasium's own Pendulum-v1 in one unbroken trajectory, knowing neither gravity nor the mass."""

import gymnasium
import numpy as np

import ofusym

MODEL = """
state  angle in [-pi, pi] periodic = pi        # 0 is upright
state  speed in [-8, 8] clipped = 0
action torque in [-2, 2]
param  gravity in [5, 20]
param  mass in [0.5, 2]
clock  fixed(0.05)

let faster = speed + (1.5*gravity*sin(angle) + 3*torque/mass)*dt
next(speed) = faster + 0.5*dW                  # the plant has no noise; this is a margin for planning
next(angle) = angle + faster*dt
cost = angle^2 + 0.1*speed^2 + 0.001*torque^2
"""


def state_of(observation):
    cosine, sine, speed = observation
    return [np.arctan2(sine, cosine), speed]


plant = gymnasium.make("Pendulum-v1", max_episode_steps=-1)
plant.reset(seed=0)
plant.unwrapped.state = np.array([np.pi, 0.0])  # hanging at rest
agent, state, angles = ofusym.Agent(ofusym.parse(MODEL)), [np.pi, 0.0], []

for _ in range(400):
    action = agent.act(state)
    next_state = state_of(plant.step(action)[0])
    agent.observe(state, action, next_state)
    state = next_state
    angles.append(abs(state[0]))

last_fall = np.flatnonzero(np.array(angles) > 0.2)[-1]
print(f"gravity {agent.estimate.gravity:.2f} (truly 10), mass {agent.estimate.mass:.2f} (truly 1)")
print(f"upright from step {last_fall + 2} on; within {max(angles[-100:]):.3f} rad for the last 100 steps")
assert last_fall < 300, "the pendulum was not held upright"
