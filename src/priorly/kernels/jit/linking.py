"""From LLVM's text to machine code in this process.

Each function that is not inlined becomes an object file of its own, which holds the inlined functions that it uses. So
a step that many kernels call is optimised once, and on a second core while Python translates the next. A function's
symbol has a digest of its text, which names its callees in turn, so one symbol means one code in any process.
"""

import hashlib
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

OWN = "priorly.own"  # stands for a function's symbol until its text is known
_SWITCH_SECONDS = 1e-4  # how long LLVM's thread may wait for the interpreter's lock, as it must after each of its calls
_METADATA = re.compile(r"!(\d+)\b")

_objects: dict[str, bytes] = {}  # by symbol, those that this process has made or read
_loaded: set[str] = set()
_waiting: "SimpleQueue[Code | None]" = SimpleQueue()


class Module(ir.Module):
    """Where one function is built, with its constants and the declarations that it needs."""

    def __init__(self) -> None:
        super().__init__()
        self.callees: dict[Code, None] = {}  # an ordered set

    def get_unique_name(self, name: str = "") -> str:
        """Numba starts the name of a constant with a dot."""
        return str(super().get_unique_name(OWN + name if name.startswith(".") else name))


class Code:
    """A finished function as LLVM's text, which can be joined to that of any other."""

    def __init__(self, name: str, function: ir.Function) -> None:
        module = function.module
        for other in module.functions:
            if other is not function and not other.is_declaration:  # as Numba adds for the remainder of floats
                mark_inlined(other)
        texts = {symbol: _text_of(each) for symbol, each in module.globals.items()}
        text = "\n".join(text for symbol, text in texts.items() if symbol.startswith(OWN))
        self.symbol = f"priorly.{name}.{hashlib.sha256(text.encode()).hexdigest()[:16]}"
        self.text = text.replace(OWN, self.symbol)
        self.declarations = {symbol: text for symbol, text in texts.items() if not symbol.startswith(OWN)}
        self.function_type, self.inlined = function.function_type, "alwaysinline" in function.attributes
        self.callees: tuple[Code, ...] = tuple(module.callees)

    def call(self, builder: ir.IRBuilder, values: list[ir.Value]) -> ir.Value:
        module = builder.module
        module.callees[self] = None
        callee = cgutils.get_or_insert_function(module, self.function_type, self.symbol)
        return builder.call(callee, values)


def mark_inlined(function: ir.Function) -> None:
    function.attributes.add("alwaysinline")
    function.linkage = "internal"


def _text_of(value: ir.GlobalValue) -> str:
    """Metadata, such as the odds of a branch, are numbered within a module. This writes them out in place."""
    if not (isinstance(value, ir.Function) and value.module.metadata):
        return str(value)
    return _METADATA.sub(lambda number: str(value.module.metadata[int(number[1])]).partition(" = ")[2], str(value))


def _reached(code: Code, only_inlined: bool) -> dict[str, Code]:
    """A function and its callees at any remove, by their symbols. Each comes after those that it calls."""

    def visit(caller: Code) -> None:
        for callee in caller.callees:
            if callee.symbol not in found and (callee.inlined or not only_inlined):
                visit(callee)
        found[caller.symbol] = caller

    found: dict[str, Code] = {}
    visit(code)
    return found


def _object_file(code: Code) -> bytes:
    if code.symbol not in _objects:
        parts = _reached(code, only_inlined=True)
        declarations = {name: text for part in parts.values() for name, text in part.declarations.items()}
        lines = [text for name, text in declarations.items() if name not in parts]
        lines += [part.text for part in parts.values()]
        _objects[code.symbol] = _assemble(code.symbol, "\n".join(lines))
    return _objects[code.symbol]


def _assemble(symbol: str, text: str) -> bytes:
    """Inline all into the function of this symbol, optimise that, and make an object file of it.

    Loops here run a handful of times or are written in vectors, so none is unrolled or vectorised. LLVM's higher levels
    take longer, and make the kernels no faster.
    """
    generator = cpu_target.target_context.codegen()
    header = f'target triple = "{generator._tm.triple}"\ntarget datalayout = "{generator._data_layout}"\n'
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.loop_interleaving = False
    builder = llvm.create_pass_builder(generator._tm, options)
    with llvm.parse_assembly(header + text) as module:
        module.verify()
        inliner = llvm.create_new_module_pass_manager()
        inliner.add_always_inliner_pass()
        inliner.run(module, builder)
        builder.getFunctionPassManager().run(module.get_function(symbol), builder)
        return bytes(generator._tm.emit_object(module))


def assemble_soon(code: Code) -> None:
    """Inside `assembling`, start on this function's object file."""
    _waiting.put(code)


@contextmanager
def assembling() -> Iterator[None]:
    """Run LLVM on a thread of its own."""

    def work() -> None:
        for code in iter(_waiting.get, None):
            with suppress(Exception):  # `object_files` meets it again
                _object_file(code)

    thread, usual = threading.Thread(target=work), sys.getswitchinterval()
    thread.start()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)
        _waiting.put(None)
        thread.join()


def object_files(code: Code) -> dict[str, bytes]:
    """All that a function needs to run, by symbol."""
    needed = _reached(code, only_inlined=False)
    return {symbol: _object_file(each) for symbol, each in needed.items() if not each.inlined}


def load(symbol: str, objects: dict[str, bytes]) -> int:
    """Link these object files into the process in their order, for good, and return the address of a symbol."""
    engine = cpu_target.target_context.codegen()._engine._ee
    for name, content in objects.items():
        if name not in _loaded:
            _objects.setdefault(name, content)
            engine.add_object_file(llvm.ObjectFileRef.from_data(content))
            _loaded.add(name)
    engine.finalize_object()
    return int(engine.get_function_address(symbol))
