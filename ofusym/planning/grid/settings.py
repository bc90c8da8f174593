"""Every setting of the grid that depends on the number of states, with its reason.

Each row holds the values for one, two, three and four states. Nodes are along each axis unless it says so.
"""

from dataclasses import dataclass
from typing import Generic, TypeVar

MOST_STATES = 4

T = TypeVar("T")


class _ByStates(Generic[T]):
    def __init__(self, *values: T) -> None:
        self._values = values

    def __get__(self, settings: "Settings", owner: type) -> T:
        return self._values[settings.states - 1]


@dataclass(frozen=True)
class Settings:
    states: int

    # The search for a box takes a dozen solves, so each must be cheap.
    sketch_nodes = _ByStates(65, 24, 13, 9)
    # The mass that a sketch may have at an edge. A monotone grid exaggerates tails, the more the coarser.
    sketch_tail = _ByStates(1e-8, 1e-5, 1e-3, 3e-3)
    # Standard deviations each side of a focused box. An edge distorts three nodes, however coarse they are.
    focus_deviations = _ByStates(5.5, 5.5, 6.0, 6.5)
    focus_rounds = _ByStates(20, 20, 10, 6)
    # A box that runs off towards a distant peak soon gets slow to solve.
    rival_rounds = _ByStates(60, 16, 16, 16)
    # Enough for a high order to tell the model's tails from a sketch's.
    recheck_nodes = _ByStates(200, 72, 22, 12)
    # Times a sketch's nodes: for the way in, and at most for a box that holds two peaks.
    approach_fineness = _ByStates(4.0, 2.0, 1.6, 1.5)
    joint_fineness = _ByStates(8.0, 2.0, 1.0, 1.0)
    # Whether a way in is solved just to see if the policy comes back from outside. It can cost the most.
    surrounds = _ByStates(True, True, False, False)

    # The first rung of the ladder is about the coarsest on which a quintic resolves a bell.
    first_nodes = _ByStates(33, 16, 16, 11)
    # With no noise the scheme is of first order, and its first grid has the whole way in to resolve.
    still_nodes = _ByStates(129, 48, 20, 11)
    # Each rung has about twice the nodes of the last, in all.
    ratio = _ByStates(1.6, 1.35, 1.3, 1.25)
    # The share of its width by which each end of a box is tested and moved, and how often at most.
    widening = _ByStates(0.3, 0.15, 0.12, 0.1)
    most_widenings = _ByStates(9, 6, 4, 3)
    # In all. Memory then stays under 2 GB; one state has a square matrix.
    most_nodes = _ByStates(4200, 300_000, 450_000, 650_000)
    # Multiplications in one improvement of the policy: some seconds' worth.
    most_work = _ByStates(3e8, 6e9, 3e10, 3e10)
    # Further terms for correlated noise, whose cost is a power of the number of states.
    most_extra = _ByStates(0, 10, 4, 2)
    # Actions scanned at each node. The check's own search finds the hills that this misses.
    scan = _ByStates(129, 33, 17, 9)

    # Points of a policy's table, in all: a policy can cross its whole range within one cell of the grid.
    table_nodes = _ByStates(1024, 60_000, 120_000, 160_000)
    # The mass that the table may leave to the way in, at each end.
    rim_mass = _ByStates(1e-5, 1e-3, 1e-3, 1e-3)
    # A gain can converge on a grid that is far too coarse to show the density.
    density_nodes = _ByStates(100, 72, 28, 12)

    # Agents solve hundreds of times, and their policy loses only about the square of these errors.
    agent_tolerance = _ByStates(3e-4, 3e-3, 1e-2, 1e-2)
    agent_residual = _ByStates(3e-4, 3e-3, 5e-3, 5e-3)
    agent_first_nodes = _ByStates(41, 16, 12, 9)
    agent_most_nodes = _ByStates(600, 14_000, 11_000, 21_000)  # in all
    agent_scan = _ByStates(33, 13, 9, 9)
    # Only the plan that is played gets a finer grid, by this factor, and a table, of so many points in all.
    agent_finer = _ByStates(2.0, 2.2, 1.4, 1.2)
    agent_table_nodes = _ByStates(256, 4096, 14_000, 20_000)
    agent_steep_table_nodes = _ByStates(256, 60_000, 14_000, 20_000)
    # An agent's box leaves out this tail, and then has this share of its width more, for theta to move.
    agent_tail = _ByStates(1e-7, 2e-5, 1e-4, 1e-4)
    agent_room = _ByStates(0.1, 0.2, 0.1, 0.1)
    # How many times wider it may be to hold another peak too.
    agent_growth = _ByStates(12.0, 3.0, 2.0, 2.0)
    # The mass at its edges at which it is given up; the second is more than any ripple of the scheme.
    agent_edge_mass = _ByStates(1e-5, 1e-3, 1e-2, 1e-2)
    agent_most_edge_mass = _ByStates(2e-3, 0.06, 0.2, 0.2)
