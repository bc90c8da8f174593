"""Matplotlib figures that need no display and leave pyplot's global state alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ofusym.errors import ModelError, Place
from ofusym.files import PathLike, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure
else:
    Figure = Any  # so that annotations do not load Matplotlib

FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_PICTURE_BYTES = 500_000


def new_figure() -> Figure:
    from matplotlib.figure import Figure

    return Figure(figsize=(9, 4), dpi=130, layout="constrained")


@contextmanager
def figure_file(path: PathLike | None) -> Iterator[Figure | None]:
    """Yield a figure that is saved when the block ends, or None without a path. A bad path fails on entry."""
    if path is None:
        yield None
        return
    if Path(path).suffix.lower() not in FORMATS:
        raise ModelError("unknown picture format", Place(str(path)), f"use one of {', '.join(FORMATS)}")
    with replacing(path, size=_PICTURE_BYTES) as temporary:
        figure = new_figure()
        yield figure
        figure.savefig(temporary)
