"""A plan as a picture: each action, the bias and the stationary density."""

from typing import TYPE_CHECKING

import numpy as np

from ofusym.planning.grid import lattice

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ofusym.planning.plan import Plan

_MOST_ACTIONS = 4


def draw(plan: "Plan", figure: "Figure") -> None:
    names = list(plan.box)
    axes = [np.linspace(*ends, 601 if len(names) == 1 else 161) for ends in plan.box.values()]
    points = lattice(axes).T
    actions = zip(plan.system.actions.names[:_MOST_ACTIONS], plan.policy(points).T, strict=False)
    panels = [*((f"optimal {name}", values) for name, values in actions), ("bias", plan.bias(points))]
    panels.append(("stationary density", plan.density(points)))
    figure.set_size_inches(3.6 * len(panels), 3.6)
    figure.suptitle(
        str(plan).splitlines()[0].replace("    ", " ") + ("" if plan.converged else " (not converged)")
    )
    for plot, (title, values) in zip(figure.subplots(1, len(panels)), panels, strict=True):
        plot.set(title=title, xlabel=names[0])
        if len(names) == 1:
            plot.plot(axes[0], values)
            plot.grid(alpha=0.3)
        else:
            extent = [end for ends in plan.box.values() for end in ends]
            image = plot.imshow(
                values.reshape(len(axes[0]), -1).T, origin="lower", extent=extent, aspect="auto"
            )
            plot.set(ylabel=names[1])
            figure.colorbar(image, ax=plot)
