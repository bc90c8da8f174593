"""Whether any theta in range explains the data."""

import numpy as np

from ofusym.estimation.online.belief import ConfidenceSet


def half_squares(region: ConfidenceSet) -> float:
    """Of the residuals over their deviations, at the estimate."""
    likelihood, sample = region.loss.likelihood, region.quick.sample
    if likelihood.is_gaussian or sample is None:
        return region.limit - region.slack
    return sample.misfit(likelihood, region.basins[0].theta)


def contradiction_in(region: ConfidenceSet, squares: float, terms: float, surprise: float) -> str | None:
    """`surprise` is the rise in the loss that chance could explain."""
    likelihood, best = region.loss.likelihood, region.basins[0]
    if likelihood.is_unweighted or not likelihood.parameters:
        return None
    # Twice the squares are chi-squared with at most so many terms; the margin forgives a rough noise level.
    if not likelihood.is_in_noise.any() and squares > 1.5 * terms + 2 * surprise:
        return "the steps stray from the model much further than its noise allows"
    at_top = (best.theta >= likelihood.high) & (best.at.gradient < 0)
    # Less noise than the range allows does no harm.
    at_bottom = (best.theta <= likelihood.low) & (best.at.gradient > 0) & ~likelihood.is_in_noise
    outward = best.at.gradient * (at_top | at_bottom)
    if 0.5 * np.sum((best.spread @ outward) ** 2) > surprise + likelihood.parameters or region.slack < 0:
        names = [name for name, push in zip(likelihood.system.parameters.names, outward, strict=True) if push]
        return f"the data point beyond the range of {', '.join(names[:6]) or 'the parameters'}"
    return None
