"""Text to `Model`: parsing, name resolution and the checks that need no numerics."""

from ofusym.language.loading import load, parse, with_policy
from ofusym.language.model import Model

__all__ = ["Model", "load", "parse", "with_policy"]
