"""The extended filter's linearisation: smooth functions by their tangent at the mean.

A kink or a jump is still smoothed over the estimate's spread, or the likelihood would jump as theta
moves the mean across it.
"""

import sympy as sp

from ofusym.codegen.flow.closure import Averaged, Closure, combined, tangent
from ofusym.codegen.quantities import AT_ZERO
from ofusym.language import functions as fn


class Tangent(Closure):
    def __call__(self, node: sp.Expr) -> Averaged:
        # A max that only keeps a root or a log defined is left sharp: smoothing it would triple the work.
        if isinstance(node, fn.Sqrt | fn.Power | fn.Log):
            guard = node.args[0].args[0] if isinstance(node.args[0], fn.Min) else node.args[0]
            if isinstance(guard, fn.Max) and guard not in self._known:
                self._known[guard] = tangent(guard, [self(argument) for argument in guard.args])
        return super().__call__(node)

    def _average(self, node: sp.Expr, parts: list[Averaged]) -> Averaged:
        if node.is_Add or node.is_Mul or isinstance(node, fn.Where | fn.Max | fn.Min | fn.Abs | fn.Sign):
            return super()._average(node, parts)
        if (
            isinstance(node, fn.Sqrt | fn.Power) and parts[0].slopes
        ):  # an estimate may stray where no state does
            parts[0] = parts[0]._replace(mean=fn.Max(parts[0].mean, 0))
        return tangent(node, parts, AT_ZERO)

    def _product(self, first: Averaged, second: Averaged) -> Averaged:
        return Averaged(first.mean * second.mean, combined((second.mean, first), (first.mean, second)))

    def walled(self, state: Averaged, side: int, end: sp.Expr, is_mirror: bool) -> tuple[Averaged, sp.Expr]:
        """A state after one wall, and the variance that its slope leaves out. An upper `side` is 1."""
        past = Averaged(side * (state.mean - end), combined((side, state)))
        (chance, _, excess), variance, throw = self._smoothed(past), self._between(past, past), 1 + is_mirror
        overshoot = fn.Max(past.mean, 0) + excess
        rest = fn.Max(overshoot * (past.mean - overshoot) + variance * chance * (1 - chance), 0)
        slopes = combined((1 - throw * chance, state))
        return Averaged(state.mean - side * throw * overshoot, slopes), throw**2 * rest
