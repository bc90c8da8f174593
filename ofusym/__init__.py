"""A model compiler for learning to control a noisy system while it runs."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `ofusym --help` and `check` never wait for Numba.
_HOMES = {
    "Agent": "agents",
    "Model": "language",
    "ModelError": "errors",
    "check": "proof",
    "emit": "codegen",
    "export": "exporting",
    "fit": "fitting",
    "learn": "experiments",
    "load": "language",
    "make_env": "environment",
    "parse": "language",
    "read_experiment": "experiments",
    "read_sweep": "experiments",
    "simulate": "simulating",
    "solve": "planning",
    "sweep": "experiments",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ofusym' has no attribute {name!r}")
    return getattr(import_module(f"ofusym.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
