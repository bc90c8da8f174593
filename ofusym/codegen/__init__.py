"""`Model` to `System`: derivatives, structure and generated Numba code. SymPy stops here."""

from ofusym.codegen.driver import compile_model, emit

__all__ = ["compile_model", "emit"]
