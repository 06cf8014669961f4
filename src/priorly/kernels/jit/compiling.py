"""The one place that says how kernels are compiled.

A kernel is an entry point, made by `compiled`. A helper is a function that kernels call, marked `@inlined` or
`@called`, and takes positional arguments only.

Left to itself, Numba optimises and assembles each helper once more for every function above it. Here a helper is
translated once for each signature (`translating.py`), and one that is `@called` is also assembled only once
(`linking.py`). This changes no setting that a user's own Numba code would feel.
"""

import gc
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import TypeVar, cast

import numba
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing import Context

from priorly.errors import PriorlyError
from priorly.kernels.jit import caching, calling, linking
from priorly.kernels.jit.contexts import target
from priorly.kernels.jit.failures import explaining_failure
from priorly.kernels.jit.intrinsics import define
from priorly.kernels.jit.translating import translate
from priorly.kernels.jit.vectors import Intrinsic, lowering

Function = TypeVar("Function", bound=Callable[..., object])
Result = TypeVar("Result")


def inlined(function: Function) -> Function:
    """Let kernels use a small step of a hot loop, which is compiled into each of its callers."""
    return _helper(function, inline=True)


def called(function: Function) -> Function:
    """Let kernels use a large or rarely taken step, which its callers share."""
    return _helper(function, inline=False)


def only_with(field: str) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """`called`, for a step whose first argument is a record. Unless that has this field, the call is just False."""
    return partial(_helper, inline=False, field=field)


def _helper(function: Function, inline: bool, field: str | None = None) -> Function:
    """Register `function` with Numba, to be translated once for each signature."""

    @cache
    def translated(*arguments: types.Type) -> Intrinsic:
        if field is not None and field not in arguments[0].record.fields:
            return types.boolean(*arguments), lambda context, *_: context.get_constant(types.boolean, False)
        code, result = translate(function, arguments, inline)
        if not inline:
            linking.assemble_soon(code)
        return result(*arguments), lowering(lambda builder, *values: code.call(builder, list(values)))

    def definition(typing: Context, *arguments: types.Type) -> Intrinsic:
        return translated(*map(types.unliteral, arguments))

    define(function, definition)
    return function


def compiled(function: Function, *argument_types: types.Type) -> Function:
    """Return `function` as machine code for exactly these types, from the disk cache if it is there.

    The result takes its arguments on trust: Numba's check of their types costs more than a live step does.
    """
    return cast(Function, calling.python_function(_address(function, argument_types, for_python=True), function))


def entry_address(function: Callable[..., object], *argument_types: types.Type) -> int:
    """The address of `function` as machine code, for another kernel to reach by `addresses.call`."""
    return _address(function, argument_types, for_python=False)


def _address(function: Callable[..., object], arguments: tuple[types.Type, ...], for_python: bool) -> int:
    if numba.config.DISABLE_JIT:
        raise PriorlyError(
            "NUMBA_DISABLE_JIT is set, but Priorly's kernels use SIMD types that exist only in compiled code, and "
            "cannot run as plain Python. Unset NUMBA_DISABLE_JIT, or set it to 0."
        )
    with explaining_failure(f"compile {function.__module__}.{function.__name__}"), global_compiler_lock:
        name = caching.name_for(function, (arguments, for_python))
        saved = caching.load(name)
        if saved is None:
            caching.announce_compiling()
            saved = pickle.dumps(_compile(function, arguments, for_python))
            caching.save(name, saved)
        return linking.load(*pickle.loads(saved))


def _compile(
    function: Callable[..., object], arguments: tuple[types.Type, ...], for_python: bool
) -> tuple[str, dict[str, bytes]]:
    """The symbol of a kernel's entry, and the object files that it needs."""
    with linking.assembling(), _no_garbage_collection():
        if for_python:
            unbox = calling.unboxing(target(), arguments)
            linking.assemble_soon(unbox)
            entry = calling.python_entry(target(), unbox, *translate(function, arguments, inline=True))
        else:
            entry = calling.address_entry(translate(function, arguments, inline=True)[0])
        linking.assemble_soon(entry)
    return entry.symbol, linking.object_files(entry)


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Translating makes a million small objects, which the collector would sweep again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
