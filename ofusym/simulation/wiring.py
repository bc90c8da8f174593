"""How a policy is connected to the plant's own tile."""

from typing import Any

import numpy as np

from ofusym.runtime.records import Rows
from ofusym.runtime.sensing import Sensing, sense
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, Controller, doubles

_NO_DATA = np.empty(0)


class Wiring:
    """Holds scratch space, so each thread needs its own. `rows` are those of the step that is sampled."""

    def __init__(self, system: System, theta: np.ndarray, rows: Rows) -> None:
        self._system, self._theta, self._first_draw = system, doubles(theta), rows.end
        self.rows = rows._replace(end=rows.end + len(system.sensors))  # the sensors' draws come last
        self.draws = self.rows.end - self.rows.draws

    def law(self, policy: Controller | np.ndarray | None) -> tuple[int, np.ndarray]:
        """The address and the data of a law for a new run or a preview. The address is 0 if none is needed.

        With None, the model's own formula acts. With an array, the tile already holds the actions.
        """
        system, limits = self._system, self._system.constraints
        controller = policy.started() if isinstance(policy, Controller) and policy.actions else None
        if system.is_filtered and (controller or (policy is None and system.formula)):
            controller = self._through_sensors(controller)
            controller = limits.after(controller) if limits else controller
        elif limits and not controller:
            controller = limits.after_formula(self._theta)
        return (controller.law.address, controller.data) if controller else (0, _NO_DATA)

    def _through_sensors(self, controller: Controller | None) -> Controller:
        system, states, actions = self._system, self._system.states, len(self._system.actions)
        kernel = system.equations.kernel("reading", "reading_noise")
        policy: dict[str, Any]
        if controller:
            policy = {"law": controller.law.address, "data": controller.data}
        else:
            assert system.formula
            policy = {"formula": system.formula.routine.address, "data": system.formula.numbers}
        sensing = Sensing(
            seen=states.hidden.start,
            hidden=len(states.hidden),
            sensors=len(system.sensors),
            inputs=len(states.inputs),
            actions=actions,
            first_draw=self._first_draw,
            read=kernel.address if system.sensors else 0,
            theta=self._theta,
            numbers=kernel.numbers,
            readings=np.zeros((kernel.rows, LANES)),
            shown=np.zeros((len(system.visible) + actions, LANES)),
            **policy,
        )
        return Controller(sense, sensing.as_doubles(), actions)
