"""What the controllers share that keep an estimate of the states."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ofusym.runtime.tiles import Controller


@dataclass(frozen=True, eq=False, kw_only=True)
class Remembering(Controller):
    """Each kind can also be `resumed` from an estimator's state, `choose` an action, and `witness` steps."""

    policy: Controller  # on all the states
    first: np.ndarray  # the memory before any reading, for one lane
    run: Any  # a struct with the `memory`, and an `observer` that holds the policy's `law` and `data`

    def with_memory(self, memory: np.ndarray) -> Self:
        """For a new run. One column serves every lane."""
        run = self.run.replaced(memory=np.array(np.broadcast_to(memory, self.run.memory.shape), order="C"))
        return replace(self, data=run.as_doubles(), run=run)

    def with_policy(self, policy: Controller) -> Self:
        run = self.run.replaced(observer=self.run.observer.replaced(law=policy.law.address, data=policy.data))
        return replace(self, data=run.as_doubles(), run=run, policy=policy)

    def started(self) -> Self:
        return self.with_memory(self.run.memory)

    def restart(self) -> None:
        self.run.memory[:] = self.first[:, None]
