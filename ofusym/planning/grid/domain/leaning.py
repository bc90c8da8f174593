"""Whether a policy lives on the edge of its box, judged from the grid alone."""

import numpy as np

from ofusym.planning.grid.schemes.scheme import Field
from ofusym.runtime.walls import FREE

_DISTORTED = 0.08  # of an axis: nearer to an end, any policy slackens, since the bias is flat beyond it


def leans(field: Field) -> bool:
    """Whether the policy heads out of an open end of the box, though some action there would head in."""
    grid, problem = field.grid, field.scheme.problem
    ends = np.argwhere(grid.ends == FREE).tolist()
    if problem.has_tolls or not ends:
        return False
    mode = np.unravel_index(field.mass.argmax(), grid.shape)

    def outward(k: int, end: int, share: float) -> np.ndarray:
        """The drift of the policy's action and of others, in line with the mode and near an end."""
        depth = int(share * grid.shape[k])
        place = grid.shape[k] - 1 - depth if end else depth
        node = np.ravel_multi_index((*mode[:k], place, *mode[k + 1 :]), grid.shape)
        actions = np.column_stack([field.actions[:, node], problem.few_actions])
        return (2 * end - 1) * problem.glance(grid.nodes[:, [node]], actions, field.theta)[k, :, 0]

    for k, end in ends:
        drifts = outward(k, end, _DISTORTED)
        # A drift that dies away towards a wall never gets there, and so takes nothing from it.
        if drifts[0] > 0 > drifts.min() and (grid.is_cut[k, end] or outward(k, end, 0)[0] > drifts[0] / 2):
            return True
    return False


def lives_on_edge(field: Field) -> bool:
    """Whether it leans so hard that the state is most often found at an open end."""
    mode = np.array(np.unravel_index(field.mass.argmax(), field.grid.shape))
    is_at_end = np.column_stack([mode == 0, mode == np.array(field.grid.shape) - 1])
    return bool((is_at_end & (field.grid.ends == FREE)).any()) and leans(field)
