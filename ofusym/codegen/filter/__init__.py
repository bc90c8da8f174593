"""The kernels of a model's filter: Kalman's if it is linear, and the extended one otherwise."""

from ofusym.codegen.filter.assembly import filter_of

__all__ = ["filter_of"]
