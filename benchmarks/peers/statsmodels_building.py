"""A building's envelope and air in statsmodels, discretised exactly for inputs that are interpolated."""

import numpy as np
from scipy.linalg import expm
from statsmodels.tsa.statespace.mlemodel import MLEModel

STEP, DAY = 1800.0, 86400.0


def discretised(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weights of the states, those of the inputs and their changes, and the covariance."""
    outer, inner, wall, air, noise = theta[:5]
    slopes = np.zeros((6, 6), theta.dtype)
    slopes[0, :3] = np.array([-1 / outer - 1 / inner, 1 / inner, 1 / outer]) * STEP / (wall * DAY)
    slopes[1, [0, 1, 3]] = np.array([1 / inner, -1 / inner, 1]) * STEP / (air * DAY)
    slopes[2, 4] = slopes[3, 5] = 1
    own, spread = slopes[:2, :2], np.diag([noise**2 * STEP / DAY, 0])
    step, blocks = expm(slopes), expm(np.block([[-own, spread], [0 * own, own.T]]))
    return step[:2, :2], step[:2, 2:], step[:2, :2] @ blocks[:2, 2:]


class Building(MLEModel):
    """Its parameters are the logs of Ro, Ri, Cw, Ci, sw and sv, and then Tw0."""

    def __init__(self, log: dict[str, np.ndarray]) -> None:
        super().__init__(log["T_int"], k_states=2)
        inputs = np.array([log["T_ext"], log["P_hea"]])
        self._inputs = np.vstack([inputs, np.diff(inputs, append=inputs[:, -1:])])
        self["design"], self["selection"] = np.array([[0.0, 1.0]]), np.eye(2)

    def update(self, params: np.ndarray, **options: object) -> None:
        params = super().update(params, **options)
        theta = np.exp(params[:6])
        self["transition"], weights, self["state_cov"] = discretised(theta)
        self["state_intercept"], self["obs_cov"] = weights @ self._inputs, theta[None, 5:] ** 2
        self.ssm.initialize_known(np.array([params[6], 26.7]), 0.01 * np.eye(2))


def fit(log: dict[str, np.ndarray]) -> np.ndarray:
    """From one good start, with standard errors from the outer product of the scores."""
    start = np.append(np.log([0.01, 0.001, 100, 10, 0.5, 0.05]), 25)
    found = Building(log).fit(start, maxiter=500, disp=False).params
    return np.append(np.exp(found[:6]), found[6])
