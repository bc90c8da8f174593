"""The contraction and drift conditions as Z3 queries, each asking for a counterexample.

Z3 is given the easier job. It is told V, a small fixed rate and the ball; it is not asked about
poles, continuity or V's growth; and contraction comes in its Jacobian form.
"""

import multiprocessing
import signal
import time
from multiprocessing.connection import Connection

import sympy as sp
import z3

from ofusym.language import Model
from ofusym.language import functions as fn
from ofusym.language.calculus import Degree, Substitution
from ofusym.proof.conditions import changes
from ofusym.proof.system import System

RATE, RADIUS = sp.Rational(1, 100), 10_000
_SPELLINGS = {
    "abs": "(abs {0})",
    "sech": "(/ 1.0 (cosh {0}))",
    "sigmoid": "(/ 1.0 (+ 1.0 (exp (- {0}))))",
    "softplus": "(log (+ 1.0 (exp {0})))",
    "min": "(ite (< {0} {1}) {0} {1})",
    "max": "(ite (> {0} {1}) {0} {1})",
    "where": "(ite (> {0} 0.0) {1} {2})",
}


class _Script:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[sp.Expr, str] = {}

    def term(self, node: sp.Expr) -> str:
        if node.is_Rational:
            size = f"(/ {abs(node.p)}.0 {node.q}.0)"
            return size if node >= 0 else f"(- {size})"
        if node.is_Symbol or isinstance(node, fn.Sqrt):
            return self._variable(node)
        if node.is_Pow:
            product = f"(* 1.0 {' '.join([self.term(node.base)] * abs(int(node.exp)))})"
            return product if node.exp > 0 else f"(/ 1.0 {product})"
        parts = [self.term(argument) for argument in node.args]
        head = "+" if node.is_Add else "*" if node.is_Mul else node.label
        return _SPELLINGS[head].format(*parts) if head in _SPELLINGS else f"({head} {' '.join(parts)})"

    def _variable(self, node: sp.Expr) -> str:
        if node not in self._names:
            name = self._names[node] = f"v{len(self._names)}"
            self.lines.append(f"(declare-const {name} Real)")
            if node.args:
                self.lines.append(
                    f"(assert (and (>= {name} 0.0) (= (* {name} {name}) {self.term(node.args[0])})))"
                )
        return self._names[node]

    def require(self, relation: str, expression: sp.Expr) -> None:
        self.lines.append(f"(assert ({relation} {self.term(expression)} 0.0))")


def _excess(system: System, condition: str) -> sp.Expr | None:
    """Positive at a counterexample. None if the condition has no closed form."""
    lyapunov, states = system.lyapunov_anywhere, system.states
    is_root = isinstance(lyapunov, fn.Sqrt)
    if condition == "limit_drift":
        return changes.generator(system, lyapunov) + RATE * lyapunov
    plain = lyapunov.args[0] if is_root else lyapunov
    if condition == "drift":
        plain = plain.args[0] ** 2 if isinstance(plain, fn.Abs) else plain
        is_polynomial = Degree(states)(plain) < 100
        return changes.polynomial_change(system, plain) + system.eps * RATE * plain if is_polynomial else None
    before = {x: sp.Dummy() for x in states}
    after = {
        x: before[x] + system.eps * sum(slope * before[y] for y, slope in gradient.items())
        for x, gradient in zip(states, system.drift.gradients, strict=True)
    }
    return Substitution(after)(plain) - (1 - system.eps * RATE) * Substitution(before)(plain)


def query(model: Model, condition: str) -> str | None:
    system, script = System(model), _Script()
    if model.lyapunov is None or (excess := _excess(system, condition)) is None:
        return None
    script.require(">", excess)
    if condition != "contraction":
        script.require(">", sum(x**2 for x in system.states) - RADIUS**2)
    for x, axis in system.space.axes.items():
        for gap in (x - axis.low, axis.high - x):
            if not gap.has(sp.oo, -sp.oo):
                script.require(">=", gap)
        if axis.choices:
            script.require("=", sp.Mul(*(x - choice for choice in axis.choices)))
    return "\n".join(script.lines)


def _solve(script: str, limit: float, answers: Connection) -> None:
    # Z3 does not always heed its own timeout. This timer counts CPU time, and ends the process.
    signal.setitimer(signal.ITIMER_PROF, limit)
    start = time.process_time()
    solver = z3.Solver()
    solver.from_string(script)
    answers.send((str(solver.check()), time.process_time() - start))


def solve(script: str, limit: float) -> tuple[str, float]:
    """Z3's answer and its CPU time."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    worker = multiprocessing.get_context("fork").Process(target=_solve, args=(script, limit, sender))
    worker.start()
    worker.join()
    if worker.exitcode == -signal.SIGPROF:
        return "timeout", limit
    if worker.exitcode:
        raise RuntimeError(f"Z3 ended with status {worker.exitcode}")
    return receiver.recv()
