"""How a policy is connected to the plant's own tile."""

from functools import cached_property
from typing import Any

import numpy as np

from ofusym.runtime.laws import gamma_inverse
from ofusym.runtime.outcomes import Drawing, draw
from ofusym.runtime.records import Rows
from ofusym.runtime.sensing import Listening, Sensing, sense, tell
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, Controller, doubles

_NO_DATA = np.empty(0)


class Wiring:
    """Holds scratch space, so each thread needs its own. `rows` are those of the step that is sampled."""

    def __init__(self, system: System, theta: np.ndarray, rows: Rows) -> None:
        self._system, self._theta = system, doubles(theta)
        # After the step's own draws come those of the outcomes, and last those of the sensors.
        self._first_normal, self._first_draw = rows.end, rows.end + len(system.outcomes)
        self.rows = rows._replace(end=self._first_draw + len(system.sensors))
        self.draws = self.rows.end - self.rows.draws

    def law(self, policy: Controller | np.ndarray | None) -> tuple[int, np.ndarray]:
        """The address and the data of a law for a new run or a preview. The address is 0 if none is needed.

        With None, the model's own formula acts. With an array, the tile already holds the actions.
        """
        return self.laws(policy)[:2]

    def laws(self, policy: Controller | np.ndarray | None) -> tuple[int, np.ndarray, int, np.ndarray]:
        """The same, and then the one to call at the end of each wait under `clock events`."""
        system, limits = self._system, self._system.constraints
        controller = policy.started() if isinstance(policy, Controller) and policy.actions else None
        after = 0, _NO_DATA
        if (system.is_filtered and controller) or (policy is None and system.formula):
            listens, controller = isinstance(controller, Listening), self._through_sensors(controller)
            after = (tell.address, controller.data) if listens else after
            controller = limits.after(controller) if limits else controller
        elif limits and not controller:
            controller = limits.after_formula(self._theta)
        law = (controller.law.address, controller.data) if controller else (0, _NO_DATA)
        if system.outcomes.draws if system.is_event_driven else system.outcomes:
            told = {} if system.is_event_driven else {"after": after[0], "after_data": after[1]}
            law = draw.address, self._drawing.replaced(law=law[0], data=law[1], **told).as_doubles()
        return law[0], law[1], after[0], after[1]

    @cached_property
    def _drawing(self) -> Drawing:
        system, outcomes, code = self._system, self._system.outcomes, self._system.equations
        kernel = code.kernel("law") if system.is_event_driven else code.kernel("law", "rate")
        uses_draws = code.mentions("law", "actions")[:, len(system.actions) :].any(axis=1)
        return Drawing(
            law=0,
            data=_NO_DATA,
            kernel=kernel.address,
            theta=self._theta,
            numbers=kernel.numbers,
            scratch=np.zeros((kernel.rows, LANES)),
            first_outcome=system.actual_rows.outcomes,
            first_argument=kernel.inputs,
            first_normal=self._first_normal,
            draws=len(outcomes.draws),
            counts=0 if system.is_event_driven else len(outcomes.events),
            laws=np.array(outcomes.laws, np.int64),
            is_chained=np.array(uses_draws.reshape(-1, 2).any(axis=1), np.int64),
            eps=system.eps,
            after=0,
            after_data=_NO_DATA,
            gamma_inverse=gamma_inverse(outcomes.laws),
        )

    def _through_sensors(self, controller: Controller | None) -> Controller:
        system, states, actions = self._system, self._system.states, len(self._system.actions)
        kernel = system.equations.kernel("reading", "reading_noise")
        policy: dict[str, Any]
        if controller:
            policy = {"law": controller.law.address, "data": controller.data}
        else:
            assert system.formula
            policy = {"formula": system.formula.routine.address, "data": system.formula.numbers}
        shown = np.zeros((system.rows.draws, LANES))
        if isinstance(controller, Listening):
            duration_row = system.actual_rows.duration if system.is_event_driven else 0
            policy |= {
                "after": controller.after.address,
                "told": len(system.idle),
                "duration_row": duration_row,
            }
            shown[system.rows.duration] = system.eps
        sensing = Sensing(
            seen=states.hidden.start,
            hidden=len(states.hidden),
            sensors=len(system.sensors),
            inputs=len(states.inputs),
            actions=actions,
            first_draw=self._first_draw,
            first_reading=kernel.inputs,
            read=kernel.address if system.sensors else 0,
            theta=self._theta,
            numbers=kernel.numbers,
            readings=np.zeros((kernel.rows, LANES)),
            shown=shown,
            **policy,
        )
        return Controller(sense, sensing.as_doubles(), actions)
