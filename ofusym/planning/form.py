"""What the compiler can tell from the form of a model's equations."""

import itertools
from functools import cached_property, lru_cache

import numpy as np

from ofusym.runtime.kernels import Code
from ofusym.runtime.system import System


class Form:
    def __init__(self, system: System, code: Code) -> None:
        self._code = code
        self.noise_axis, self.noise_draw = code.entries("noise").T
        self.owns = (self.noise_axis == np.arange(len(system.states))[:, None]).astype(float)
        self.noise_starts = np.searchsorted(self.noise_axis, np.arange(len(system.states) + 1)).tolist()
        self.is_shared = np.bincount(self.noise_draw, minlength=1)[self.noise_draw] > 1
        mentions = [code.mentions("noise", group) for group in ("states", "actions", "parameters")]
        self.noise_varies = np.asarray(np.hstack(mentions).any(1))
        self.is_continuous = np.array([choices is None for choices in system.actions.choices], dtype=bool)
        self.is_quadratic_in_action = (
            code.degree("drift", "actions") <= 1
            and code.degree("noise", "actions") == 0
            and code.degree("reward", "actions") <= 2
        )

    @cached_property
    def is_smooth(self) -> bool:
        """Whether nothing but bounds can put a kink in the policy."""
        quantities = itertools.product(("drift", "noise", "reward"), ("states", "actions"))
        has_kinks = any(self._code.has_kinks(*pair) for pair in quantities)
        return self.is_quadratic_in_action and bool(self.is_continuous.all()) and not has_kinks

    @cached_property
    def is_separable(self) -> bool:
        """Whether r + f.p is a sum of one parabola for each action."""
        if not (self.is_quadratic_in_action and self.is_continuous.all()):
            return False
        bends = self._code.entries("reward/actions/actions")
        return len(bends) == len(self.is_continuous) > 0 and bool((bends[:, 0] == bends[:, 1]).all())

    @cached_property
    def has_closed_form(self) -> bool:
        """For the diffusive equation. The bias can have kinks along a pushed state that has no noise."""
        return self.is_separable and set(self._code.entries("drift/actions")[:, 0]) <= set(self.noise_axis)

    @cached_property
    def is_noiseless(self) -> np.ndarray:
        """The states that noise reaches neither directly nor through the drift."""
        is_noisy, reads = self.owns.sum(1) > 0, self._code.mentions("drift", "states")
        for _ in range(len(reads)):
            is_noisy |= reads @ is_noisy
        return ~is_noisy

    @cached_property
    def is_degenerate(self) -> bool:
        """Whether noise reaches every state, but some only through the drift."""
        return not self.owns.any(1).all() and not self.is_noiseless.any()


form_of = lru_cache(maxsize=16)(Form)
