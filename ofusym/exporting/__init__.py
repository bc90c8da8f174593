"""A controller as a C file or a table, for use without ofusym."""

from ofusym.exporting.driver import export, writing

__all__ = ["export", "writing"]
