"""Numba's compiler, less the third of its work that is repeated or never used.

These are private methods of Numba's. If one is renamed, its override is merely never called.
"""

import gc
from typing import Any

import llvmlite.binding as llvm
from numba.core import codegen, compiler

# Compiling makes millions of objects and little garbage, so the usual collections take a fifteenth of it.
_ALLOCATIONS_A_COLLECTION = 100_000


class _Library(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """Numba simplifies each function before it optimises their module, which begins by doing the same."""
        module.data_layout = self._codegen._data_layout


class _LinkedLibrary(_Library):
    """For a function that only compiled code calls. Each caller gets a copy, so it needs no machine code."""

    def _optimize_final_module(self) -> None:
        """Its callers will."""

    def _finalize_final_module(self) -> None:
        shared = self._final_module.clone()
        for own, copy in zip(self._final_module.functions, shared.functions, strict=True):
            if not own.is_declaration:
                if own.linkage == llvm.Linkage.external:
                    copy.linkage = llvm.Linkage.linkonce_odr
                own.linkage = llvm.Linkage.available_externally
        super()._finalize_final_module()
        self._shared_module = shared


class Compiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        state, thresholds = self.state, gc.get_threshold()
        is_linked = state.flags.no_cpython_wrapper and state.flags.no_cfunc_wrapper
        kind = _LinkedLibrary if is_linked else _Library
        state.library = kind(state.targetctx.codegen(), function.__qualname__)
        state.library.enable_object_caching()
        gc.set_threshold(thresholds[0] and max(thresholds[0], _ALLOCATIONS_A_COLLECTION))
        try:
            return super().compile_extra(function)
        finally:
            gc.set_threshold(*thresholds)
