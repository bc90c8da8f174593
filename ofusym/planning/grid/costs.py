"""What a grid of so many nodes would cost, going by a scheme on fewer."""

from ofusym.planning.grid.schemes.scheme import Scheme

_MOST_STENCILS = 1.3e7  # of about 80 bytes
_MOST_DIFFERENCES = 60_000  # nodes of one state's diffusive equation, whose matrix is sparse
_MONOTONE_THRIFT = 30  # at a low order, the largest grids gain too little for their time
_CHECK = 5e7  # in one improvement; the whole rung then takes about as long as a check


def fits_memory(scheme: Scheme, nodes: float) -> bool:
    problem = scheme.problem
    if not problem.eps:
        return nodes <= max(problem.settings.most_nodes, _MOST_DIFFERENCES)
    return (
        nodes <= problem.settings.most_nodes
        and nodes * (1 + scheme.order) * problem.dimension < _MOST_STENCILS
    )


def is_quick(scheme: Scheme, nodes: float) -> bool:
    """The stencils grow with the grid too."""
    problem, thrift = scheme.problem, _MONOTONE_THRIFT if scheme.is_monotone else 1
    growth = problem.settings.ratio ** (problem.dimension - 1)
    return not problem.eps or _work(scheme, nodes) * growth * thrift < problem.settings.most_work


def is_dear(scheme: Scheme, nodes: float) -> bool:
    """Whether checking a plan costs less."""
    return _work(scheme, nodes) > _CHECK


def _work(scheme: Scheme, nodes: float) -> float:
    """Multiplications in one improvement of the policy."""
    return nodes * scheme.effort * scheme.trials
