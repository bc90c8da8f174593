"""Numba's compiler, less the half of its work that is repeated or never used.

These are private parts of Numba's. An override of a renamed method is merely never called, but a renamed
pass or class fails at the first compiling, which every test does.
"""

import gc
from functools import cache
from types import CodeType
from typing import Any

import llvmlite.binding as llvm
from numba import types
from numba.core import codegen, compiler, compiler_machinery, lowering, typed_passes, untyped_passes

# Compiling makes millions of objects and little garbage, so the usual collections take a fifteenth of it.
_ALLOCATIONS_A_COLLECTION = 100_000
_HOLDING_NOTHING = types.Number, types.Boolean, types.CPointer, types.Function, types.Dispatcher, types.Module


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


class _Typing:
    """A typing context that remembers. Inference asks about each operation again in each of its rounds."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, given: Any, named: Any) -> Any:
        if isinstance(function, types.Dispatcher):
            given = map(types.unliteral, given)  # or it would be compiled again for each constant
        # Resolving any other function may choose its code, by the caller's options such as fastmath.
        elif not (_is_operator(function) or hasattr(getattr(function, "typing_key", None), "_defn")):
            return self._context.resolve_function_type(function, given, named)
        return _signature(self._context, function, tuple(given), tuple(named.items()))


def _is_operator(function: Any) -> bool:
    return getattr(getattr(function, "typing_key", function), "__module__", None) == "_operator"


@cache
def _signature(context: Any, function: Any, given: tuple[Any, ...], named: tuple[Any, ...]) -> Any:
    return context.resolve_function_type(function, given, dict(named))


class _Lower(lowering.Lower):
    def delvar(self, name: str) -> None:
        """Numba releases and clears every variable after its last use, even one that holds no memory."""
        if not isinstance(self.typeof(name), _HOLDING_NOTHING):
            super().delvar(name)


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name, lowering_class = "ofusym_lowering", _Lower


class Compiler(compiler.Compiler):
    def define_pipelines(self) -> list[Any]:
        """Our code has loops in place of arithmetic on whole arrays, and hardly any closures."""
        [pipeline] = super().define_pipelines()
        unused = [typed_passes.NopythonRewrites]
        if not any(isinstance(constant, CodeType) for constant in self.state.func_id.code.co_consts):
            unused.append(untyped_passes.InlineClosureLikes)
        own = {typed_passes.NativeLowering: _Lowering}
        pipeline.passes = [
            (own.get(step, step), name) for step, name in pipeline.passes if step not in unused
        ]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        state, thresholds = self.state, gc.get_threshold()
        state.typingctx = _Typing(state.typingctx)
        is_linked = state.flags.no_cpython_wrapper and state.flags.no_cfunc_wrapper
        kind = _LinkedLibrary if is_linked else _Library
        state.library = kind(state.targetctx.codegen(), function.__qualname__)
        state.library.enable_object_caching()
        gc.set_threshold(thresholds[0] and max(thresholds[0], _ALLOCATIONS_A_COLLECTION))
        try:
            return super().compile_extra(function)
        finally:
            gc.set_threshold(*thresholds)
