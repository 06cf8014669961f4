"""Numba's two contexts, as kernels need them: one gives each operation its signature, and the other its LLVM code.

They are Priorly's own, and remember each answer, where Numba's would search all their templates again for every
operation in every pass.
"""

from collections.abc import Callable
from copy import copy
from functools import cache
from importlib import import_module
from typing import Any

from llvmlite.ir import Function, IRBuilder, Value
from numba import types
from numba.core import callconv, cpu, funcdesc, typing
from numba.core.cpu_options import FastMathOptions
from numba.core.imputils import builtin_registry
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.extending import models, register_model

from priorly.kernels.jit.calling import Convention
from priorly.kernels.jit.intrinsics import LOWERINGS, TEMPLATES
from priorly.kernels.jit.linking import OWN, Module, mark_inlined

# Fused multiply-add is the only licence taken with arithmetic: NaN and infinity keep their meaning. Which product
# of a sum is fused is LLVM's choice, so moving code into a helper can change a result's last bit.
_FAST_MATH = FastMathOptions({"contract"})

# The modules of Numba's that implement what kernels use. The rest would take as long to load as a kernel to translate.
_IMPLEMENTATIONS = (
    *[f"cpython.{name}" for name in ("builtins", "enumimpl", "iterators", "numbers", "slicing", "tupleobj")],
    "np.arrayobj",
)


class FunctionType(types.Function):
    """The type of a function, which remembers its signature for each tuple of arguments."""

    def __init__(self, candidates: tuple[type, ...]) -> None:
        super().__init__(candidates)
        self._signatures: dict[object, typing.Signature] = {}

    def get_call_type(self, context: typing.Context, args: Any, kws: Any) -> typing.Signature:
        key = tuple(args), tuple(dict(kws).items())
        if key not in self._signatures:
            self._signatures[key] = super().get_call_type(context, args, kws)
        return self._signatures[key]


register_model(FunctionType)(models.OpaqueModel)


class _Typing(typing.Context):
    """Gives each operation its signature, by Priorly's own definitions first."""

    def init(self) -> None:
        self._function_type = cache(self._with_own_templates)
        self.resolve_getattr = cache(super().resolve_getattr)

        for name in "enumdecl", "mathdecl":
            self.install_registry(import_module(f"numba.core.typing.{name}").registry)
        self._load_builtins()

    def refresh(self) -> None:
        pass

    def install_registry(self, registry: templates.Registry) -> None:
        """Methods that are overloaded in Python are left out: each would load all of Numba's implementations."""
        part = copy(registry)
        part.attributes = [
            each for each in part.attributes if not issubclass(each, templates._OverloadAttributeTemplate)
        ]
        super().install_registry(part)

    def _with_own_templates(self, function: object) -> types.Type | None:
        found = self._lookup_global(function)
        candidates = *TEMPLATES.get(function, ()), *getattr(found, "templates", ())
        return FunctionType(candidates) if candidates else None

    def resolve_value_type(self, value: object) -> types.Type:
        return (callable(value) and self._function_type(value)) or super().resolve_value_type(value)

    def resolve_function_type(self, function: Any, args: Any, kws: Any) -> typing.Signature | None:
        kind = function if isinstance(function, types.Type) else self._function_type(function)
        if isinstance(kind, FunctionType):
            return kind.get_call_type(self, args, kws)
        return super().resolve_function_type(function, args, kws)


class _Target(cpu.CPUContext):
    """Gives each operation its LLVM code. It counts no references, and so needs none of Numba's runtime."""

    enable_nrt, fastmath = False, _FAST_MATH
    call_conv: Any = None  # in place of Numba's property

    def init(self) -> None:
        self.is32bit = cpu_target.target_context.is32bit
        self._internal_codegen = cpu_target.target_context.codegen()
        self.call_conv = Convention(self)
        self.error_model = callconv.create_error_model("numpy", self)
        self.get_function, self.get_abi_sizeof = cache(super().get_function), cache(super().get_abi_sizeof)
        self.get_getattr = cache(super().get_getattr)
        self.install_registry(import_module("numba.cpython.mathimpl").registry)
        self.refresh()

    def refresh(self) -> None:
        self.install_registry(LOWERINGS)
        self.install_registry(builtin_registry)

    def declare_function(self, module: Module, description: funcdesc.FunctionDescriptor) -> Function:
        function = Function(module, self.call_conv.get_function_type(description.restype, description.argtypes), OWN)
        function.attributes.add("nounwind")
        if description.inline:
            mark_inlined(function)
        return function

    def get_return_value(self, builder: IRBuilder, kind: types.Type, value: Value) -> Value:
        return value

    def pair_first(self, builder: IRBuilder, pair: Value, kind: types.Type) -> Value:
        return builder.extract_value(pair, 0)

    def pair_second(self, builder: IRBuilder, pair: Value, kind: types.Type) -> Value:
        return builder.extract_value(pair, 1)

    def add_linking_libs(self, libraries: object) -> None:
        pass

    def compile_subroutine(self, builder: IRBuilder, function: Callable[..., object], *rest: object) -> None:
        raise NotImplementedError(f"Numba writes {function.__name__} in Python, so it needs a definition in basics.py")


@cache
def target() -> _Target:
    """The target context, which holds the typing context."""
    for name in _IMPLEMENTATIONS:
        import_module(f"numba.{name}")
    return _Target(_Typing(), "cpu")
