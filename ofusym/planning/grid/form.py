"""What the compiler can tell from the form of a model's equations.

The layout of the noise is that of the kernel in use. Every judgment of the kind of problem reads the
equations as written: a step that follows them keeps their smoothness and, nearly, their shape in the
actions, and the noise that it spreads to other states is too slight to rely on.
"""

import itertools
from functools import cached_property, lru_cache

import numpy as np

from ofusym.runtime.kernels import Code
from ofusym.runtime.system import System

_GROUPS = "states", "actions", "parameters"
_FEW = 50  # values; among more, noise that drives a state spreads it as it would a real one


class Form:
    def __init__(self, system: System, code: Code) -> None:
        self._written = written = system.equations
        entries, axes = code.entries("noise"), np.arange(len(system.states))
        self.noise_axis, self.noise_draw = entries.T
        self.owns = (self.noise_axis == axes[:, None]).astype(float)
        self.noise_starts = [0, *np.searchsorted(self.noise_axis, axes, "right").tolist()]
        pairs = itertools.combinations(enumerate(entries.tolist()), 2)
        # For any two entries that have the same draw, their axes.
        self.shared = {(i, j): (k, other) for (i, (k, draw)), (j, (other, same)) in pairs if draw == same}
        self.kernel_noise_varies = code.degree("noise", *_GROUPS) > 0
        self.noise_varies = written.degree("noise", *_GROUPS) > 0
        self._is_discrete = system.states.is_whole | [
            own is not None and own.last - own.first < _FEW for own in system.states.lattices
        ]
        self.has_own_noise = np.isin(axes, written.entries("noise")[:, 0])
        self.is_continuous = np.array([choices is None for choices in system.actions.choices], dtype=bool)
        self.is_quadratic_in_action = (
            system.constraints is None
            and written.degree("drift", "actions") <= 1
            and written.degree("noise", "actions") == 0
            and written.degree("reward", "actions") <= 2
        )

    @cached_property
    def is_smooth(self) -> bool:
        """Whether nothing but bounds can put a kink in the policy."""
        quantities = itertools.product(("drift", "noise", "reward"), ("states", "actions"))
        has_kinks = any(self._written.has_kinks(*pair) for pair in quantities)
        return self.is_quadratic_in_action and bool(self.is_continuous.all()) and not has_kinks

    @cached_property
    def has_kinks_in_action(self) -> bool:
        return any(self._written.has_kinks(quantity, "actions") for quantity in ("drift", "noise", "reward"))

    @cached_property
    def is_separable(self) -> bool:
        """Whether r + f.p is a sum of one parabola for each action."""
        if not (self.is_quadratic_in_action and self.is_continuous.all()):
            return False
        bends = self._written.entries("reward/actions/actions")
        return len(bends) == len(self.is_continuous) > 0 and bool((bends[:, 0] == bends[:, 1]).all())

    @cached_property
    def has_closed_form(self) -> bool:
        """For the diffusive equation. The bias can have kinks along a pushed state that has no noise."""
        pushed = self._written.entries("drift/actions")[:, 0]
        return self.is_separable and bool(self.has_own_noise[pushed].all())

    @cached_property
    def is_noiseless(self) -> np.ndarray:
        """The states that noise spreads neither directly nor through the drift, as a discrete one."""
        is_noisy, reads = self.has_own_noise.copy(), self._written.mentions("drift", "states")
        for _ in range(len(reads)):
            is_noisy |= (reads @ is_noisy) & ~self._is_discrete
        return ~is_noisy

    @cached_property
    def is_degenerate(self) -> bool:
        """Whether noise reaches every state, but some only through the drift."""
        return not self.has_own_noise.all() and not self.is_noiseless.any()


form_of = lru_cache(maxsize=16)(Form)
