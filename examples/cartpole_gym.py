"""Balance Gymnasium's own CartPole-v1 with a plan by ridge functions."""

import time

import gymnasium

import ofusym

MODEL = """
state  x = 0
state  speed = 0
state  angle = 0
state  spin = 0
action push in [-10, 10]                       # the plant takes only its sign
clock  euler(0.02)

let pull = (push + 0.05*spin^2*sin(angle))/1.1
let turn = (9.8*sin(angle) - pull*cos(angle))/(0.5*(4/3 - 0.1*cos(angle)^2/1.1))
d(x)     = speed*dt
d(speed) = (pull - 0.05*turn*cos(angle)/1.1)*dt + 0.3*dW_speed    # the noise is a margin for planning
d(angle) = spin*dt
d(spin)  = turn*dt + 0.3*dW_spin
cost     = x^2 + 30*angle^2 + 0.01*push^2
"""

start = time.process_time()
plan = ofusym.solve(ofusym.parse(MODEL), method="ridge")
print(f"{plan}\nsolved in {time.process_time() - start:.1f} CPU seconds")

plant, lengths = gymnasium.make("CartPole-v1"), []
for seed in range(10):
    (state, _), steps, is_over = plant.reset(seed=seed), 0, False
    while not is_over:
        state, _, has_fallen, is_complete, _ = plant.step(int(plan.policy(state)[0] > 0))
        steps, is_over = steps + 1, has_fallen or is_complete
    lengths.append(steps)
print(f"the shortest of {len(lengths)} episodes lasted {min(lengths)} steps")
assert min(lengths) == 500, "the pole fell"
