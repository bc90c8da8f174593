"""Control a plant that ofusym does not simulate. Replace `Room` with your sensor and actuator."""

import tempfile
from pathlib import Path

import numpy as np

import ofusym

MODEL = Path(__file__).parents[1] / "models" / "room.ofu"
STEP = 0.05  # hours, as in the model's clock


class Room:
    """Draughtier than the model's own truth, with a stronger heater. The agent is told neither."""

    def __init__(self):
        self.temp, self._rng = 15.0, np.random.default_rng(0)

    def apply(self, heat):
        drift = 0.45 * (8 - self.temp) + 8 * heat
        self.temp += drift * STEP + 0.5 * np.sqrt(STEP) * self._rng.standard_normal()


def drive(agent, room, hours):
    for _ in range(round(hours / STEP)):
        state = [room.temp]
        action = agent.act(state)
        room.apply(action[0])
        agent.observe(state, action, [room.temp])


room, agent = Room(), ofusym.Agent(ofusym.load(MODEL), seed=0)
drive(agent, room, hours=100)

# A controller that restarts goes on exactly where it stopped.
with tempfile.TemporaryDirectory() as folder:
    agent.save(Path(folder) / "thermostat.npz")
    agent = ofusym.Agent.load(Path(folder) / "thermostat.npz")
drive(agent, room, hours=100)

print(f"temperature: {room.temp:.2f}")
for name, (low, high) in agent.interval.items():
    print(f"{name}: {agent.estimate[name]:.3f} in [{low:.3f}, {high:.3f}]")
