"""Floating-point tuning of a quadratic norm and of multipliers. The result is only ever a proposal.

For A = C + Σ δₖ uₖvₖ' with |δₖ| <= 1, and any λₖ > 0, the norm of I + hA in the metric L'L is at most
the top eigenvalue of

    [ h Σ λₖ ṽₖṽₖ'    N'            ]      N = L(I + hC)L⁻¹,  ũ = Lu,  ṽ = L⁻ᵀv,
    [ N               h Σ ũₖũₖ'/λₖ  ]

because 2δ(y·ũ)(ṽ·z) <= λ(ṽ·z)² + (y·ũ)²/λ. A soft maximum of the eigenvalues, over all the centres
C, is minimised at falling temperatures.
"""

from dataclasses import dataclass

import numpy as np

from ofusym.proof.budget import tick

_TEMPERATURES = (0.1, 0.02, 0.004)
_STIFFNESS = 1e-3  # keeps a norm from stretching without end for a negligible gain


@dataclass(frozen=True)
class Uncertain:
    centres: np.ndarray  # a stack of matrices
    left: np.ndarray  # the uₖ, as columns
    right: np.ndarray  # the vₖ

    def in_basis(self, factor: np.ndarray) -> "Uncertain":
        back = np.linalg.inv(factor)
        return Uncertain(factor @ self.centres @ back, factor @ self.left, back.T @ self.right)

    def balanced(self) -> np.ndarray:
        return np.linalg.norm(self.left, axis=0) / np.linalg.norm(self.right, axis=0)

    def blocks(self, multipliers: np.ndarray, step: float) -> np.ndarray:
        size = self.centres.shape[1]
        blocks = np.empty((len(self.centres), 2 * size, 2 * size))
        blocks[:, :size, :size] = step * (self.right * multipliers) @ self.right.T
        blocks[:, size:, size:] = step * (self.left / multipliers) @ self.left.T
        blocks[:, size:, :size] = np.eye(size) + step * self.centres
        blocks[:, :size, size:] = blocks[:, size:, :size].swapaxes(1, 2)
        return blocks

    def gain(self, multipliers: np.ndarray, step: float) -> float:
        return float(np.linalg.eigvalsh(self.blocks(multipliers, step)).max())

    def slowest(self, step: float) -> float:
        """No norm can have a better rate."""
        return float((1 - abs(1 + step * np.linalg.eigvals(self.centres)).max()) / step)


def _soft_top(
    family: Uncertain, multipliers: np.ndarray, step: float, temperature: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """Minus the rate, softened; its gradient in E under L -> (I + E)L; and that in log λ."""
    size = family.centres.shape[1]
    values, vectors = np.linalg.eigh(family.blocks(multipliers, step))
    values = (values - 1) / step
    weights = np.exp((values - values.max()) / temperature)
    top = values.max() + temperature * np.log(weights.sum())
    slope = (vectors * (weights / weights.sum())[:, None, :]) @ vectors.swapaxes(1, 2)
    zz, yy, yz = (
        slope[:, :size, :size].sum(axis=0),
        slope[:, size:, size:].sum(axis=0),
        slope[:, size:, :size],
    )
    turned = family.centres.swapaxes(1, 2)
    right, left = (zz @ family.right) * multipliers, (yy @ family.left) / multipliers
    in_basis = (yz @ turned - turned @ yz).sum(axis=0) - family.right @ right.T + left @ family.left.T
    return top, 2 * in_basis, (family.right * right).sum(axis=0) - (family.left * left).sum(axis=0)


def descend(
    family: Uncertain, factor: np.ndarray, free: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """A better factor L, in which only the entries marked `free` mix, and multipliers for it."""
    multipliers = family.in_basis(factor).balanced()
    scale = abs(family.slowest(step)) or 1.0
    for temperature in _TEMPERATURES:
        change, multipliers = _stage(family.in_basis(factor), multipliers, free, step, scale, temperature)
        factor = change @ factor
    return factor, multipliers


def _stage(
    family: Uncertain,
    multipliers: np.ndarray,
    free: np.ndarray,
    step: float,
    scale: float,
    temperature: float,
) -> tuple[np.ndarray, np.ndarray]:
    from scipy.optimize import minimize

    count = int(free.sum())

    def unpack(unknowns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        change = np.zeros(free.shape)
        change[free] = unknowns[:count]
        np.fill_diagonal(change, np.exp(change.diagonal()))
        return change, multipliers * np.exp(unknowns[count:])

    def objective(unknowns: np.ndarray) -> tuple[float, np.ndarray]:
        tick()
        change, scaled = unpack(unknowns)
        top, in_basis, in_multipliers = _soft_top(family.in_basis(change), scaled, step, scale * temperature)
        in_change = in_basis @ np.linalg.inv(change).T
        np.fill_diagonal(in_change, in_change.diagonal() * change.diagonal())
        gradient = np.concatenate([in_change[free], in_multipliers]) / scale
        gradient[:count] += 2 * _STIFFNESS * unknowns[:count]
        return top / scale + _STIFFNESS * unknowns[:count] @ unknowns[:count], gradient

    start = np.zeros(count + len(multipliers))
    options = {"maxiter": 80, "ftol": 1e-6}
    return unpack(
        minimize(
            objective, start, jac=True, method="L-BFGS-B", bounds=[(-6, 6)] * len(start), options=options
        ).x
    )
