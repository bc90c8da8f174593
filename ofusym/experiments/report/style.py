"""What the charts have in common."""

import math
from collections.abc import Iterable
from itertools import cycle
from typing import Any

import numpy as np

Panel = Any  # Matplotlib's Axes
Canvas = Any  # its Figure or SubFigure

INK, FAINT = "#1d2430", "#8a93a1"
# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
_COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b4c9a", "#7f7f7f"


def colours(names: Iterable[str]) -> dict[str, str]:
    return dict(zip(names, cycle(_COLOURS), strict=False))


def plain(text: str) -> str:
    """Matplotlib would read dollars as mathematics, and XML has no place for control characters."""
    shown = "".join(c if c.isprintable() else " " for c in text)
    return (shown if len(shown) <= 44 else f"{shown[:43]}…").replace("$", r"\$")


def tame(values: Any) -> np.ndarray:
    """Tick placement overflows on the last values of a run that diverged."""
    return np.clip(values, -1e100, 1e100)


def panels(canvas: Canvas, count: int, most_columns: int, **sharing: Any) -> list[Panel]:
    rows = math.ceil(count / most_columns)
    found = list(canvas.subplots(rows, math.ceil(count / rows), squeeze=False, **sharing).flat)
    for unused in found[count:]:
        unused.remove()
    for panel in found[:count]:
        panel.spines[["top", "right"]].set_visible(False)
        panel.spines[:].set_color(FAINT)
        panel.tick_params(which="both", color=FAINT, labelsize=8.5)
        panel.grid(color="#e8ebef", linewidth=0.7)
        panel.set_axisbelow(True)
    return found[:count]


def label(panel: Panel, title: str = "", x: str = "", y: str = "") -> None:
    panel.set_title(title, loc="left", fontsize=10, color=INK)
    panel.set_xlabel(x, fontsize=9)
    panel.set_ylabel(y, fontsize=9)


def legend(canvas: Canvas, handles: dict[str, Any]) -> None:
    names = [f" {plain(name)}" for name in handles]  # a leading underscore would hide the entry
    place = {"loc": "outside upper left", "ncols": min(len(names), 7), "handletextpad": 0.3}
    canvas.legend(list(handles.values()), names, frameon=False, fontsize=9, **place)
