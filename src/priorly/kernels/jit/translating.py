"""From a Python function to LLVM code, by just those of Numba's passes that kernels need.

They are: bytecode to Numba's IR, static single assignment, type inference, and lowering. So a kernel has no closures,
generators, containers or exceptions, allocates nothing, and calls nothing that Numba itself writes in Python
(`basics.py` is the place for such a function).
"""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from functools import cache
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

from llvmlite.ir import FormattedConstant, InsertValue, IRBuilder, Type, Value
from numba import types
from numba.core import bytecode, compiler, funcdesc, interpreter, ir, lowering, ssa, typeinfer
from numba.core.fastmathpass import rewrite_module
from numba.core.ir_utils import build_definitions, compute_cfg_from_blocks
from numba.core.targetconfig import ConfigStack
from numba.core.typed_passes import PreLowerStripPhis

from priorly.kernels.jit.contexts import FunctionType, target
from priorly.kernels.jit.linking import OWN, Code, Module

_FLAGS = compiler.Flags()


class _Builder(IRBuilder):
    def extract_value(self, packed: Value, index: int | list[int], name: str = "") -> Value:
        """What was just packed, as every row is, needs no instruction to unpack it."""
        source = packed
        while isinstance(source, InsertValue) and len(source.indices) == 1:
            if list(source.indices) == [index]:
                return source.value
            source = source.aggregate
        return super().extract_value(packed, index, name)

    def bitcast(self, value: Value, kind: Type, name: str = "") -> Value:
        """To LLVM all pointers have one type."""
        if value.type.is_pointer and kind.is_pointer:
            return FormattedConstant(kind, value.get_reference())
        return super().bitcast(value, kind, name)


class _Lower(lowering.Lower):
    """Numba's lowering, in which only a variable that is assigned more than once takes a place on the stack."""

    def _find_singly_assigned_variable(self) -> None:
        blocks = self.func_ir.blocks.values()
        assignments = Counter(each.target.name for block in blocks for each in block.find_insts(ir.Assign))
        self._singly_assigned_vars = {name for name, count in assignments.items() if count == 1}
        self._blk_local_varmap: dict[str, Value] = {}

    def setup_function(self, description: funcdesc.FunctionDescriptor) -> None:
        self.function = self.context.declare_function(self.module, description)
        self.builder = _Builder(self.function.append_basic_block("entry"))

    def lower_function_body(self) -> Any:
        """Blocks are taken in reverse postorder, so that a value is made before it is used."""
        self.blkmap = {label: self.function.append_basic_block(f"B{label}") for label in self.blocks}
        entry = self.builder.basic_block
        for label in compute_cfg_from_blocks(self.func_ir.blocks).topo_order():
            self.builder.position_at_end(self.blkmap[label])
            for statement in self.blocks[label].body:
                self.loc = statement.loc
                if isinstance(statement, ir.Assign):
                    self._assign(statement)
                else:
                    self.lower_inst(statement)
        return entry

    def lower_binop(self, result: types.Type, expression: ir.Expr, operation: Callable[..., object]) -> Value:
        """Numba would first try three forms for constant operands, each of which fails by an exception."""
        typer, signature = self.context.typing_context, self.fndesc.calltypes[expression]
        function = typer.resolve_value_type(operation)
        lower = self.context.get_function(function, function.get_call_type(typer, signature.args, {}))
        value = lower(self.builder, tuple(map(self._cast_var, (expression.lhs, expression.rhs), signature.args)))
        return self.context.cast(self.builder, value, signature.return_type, result)

    def _assign(self, statement: ir.Assign) -> None:
        name = statement.target.name
        value = self.lower_assign(self.typeof(name), statement)
        if name in self._singly_assigned_vars:
            self._blk_local_varmap[name] = value
        else:
            self.builder.store(value, self.getvar(name))


class _Interpreter(interpreter.Interpreter):
    def post_process(self, peepholes: object, code: ir.FunctionIR) -> ir.FunctionIR:
        """Numba's peepholes are for lists, dictionaries and `with`."""
        return code


class _Inference(typeinfer.TypeInferer):
    def propagate(self) -> None:
        """Numba repeats every constraint to see that no type changes. Only a loop's phi nodes can change one."""
        errors = self.constraints.propagate(self)
        found = self.get_state_token()
        for constraint in self.constraints.constraints:
            if isinstance(constraint, typeinfer.Propagate):
                constraint(self)
        if errors or any(kind is None for kind in found) or self.get_state_token() != found:
            super().propagate()

    def typeof_global(self, statement: ir.Assign, target: ir.Var, value: ir.Global) -> None:
        """Numba would first try a function as a literal, which fails by an exception."""
        if isinstance(kind := self.resolve_value_type(statement, value.value), FunctionType):
            self.lock_type(target.name, kind, loc=statement.loc)
        else:
            super().typeof_global(statement, target, value)


class _NoWarnings:
    """In place of Numba's catcher of warnings, which it would set up for each constraint of the inference."""

    def catch_warnings(self, **place: object) -> AbstractContextManager[None]:
        return nullcontext()


def _bytecode(identity: bytecode.FunctionIdentity) -> bytecode.ByteCode:
    """Under Python 3.11 most of a function's bytecode is room for caches, which Numba would take for instructions."""
    code = bytecode.ByteCode(identity)
    code.table = {offset: each for offset, each in code.table.items() if each.opname != "CACHE"}
    for each, following in pairwise(code.table.values()):
        each.next = following.offset
    return code


@cache
def _untyped(function: Callable[..., object]) -> tuple[ir.FunctionIR, ir.FunctionIR]:
    """A function's IR, which serves all its signatures: with phi nodes for typing, and without them for lowering."""
    identity = bytecode.FunctionIdentity.from_function(function)
    code = ssa.reconstruct_ssa(_Interpreter(identity).interpret(_bytecode(identity)))
    code._definitions = build_definitions(code.blocks)
    return code, PreLowerStripPhis()._strip_phi_nodes(copy(code))


def translate(
    function: Callable[..., object], arguments: tuple[types.Type, ...], inline: bool
) -> tuple[Code, types.Type]:
    """The LLVM code of `function` for arguments of these types, and the type of its result."""
    context, (code, plain) = target(), map(copy, _untyped(function))
    inference = _Inference(context.typing_context, code, _NoWarnings())
    frame = context.typing_context.callstack.register(context.target, inference, code.func_id, arguments)
    with ConfigStack().enter(_FLAGS), frame:
        for index, (name, kind) in enumerate(zip(code.arg_names, arguments, strict=True)):
            inference.seed_argument(name, index, kind)
        inference.build_constraint()
        inference.propagate()
        variables, result, calls = inference.unify()
        description = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            plain, variables, result, calls, mangler=lambda *_, **__: OWN, inline=inline, noalias=False, abi_tags=()
        )
        lowered = _Lower(context, SimpleNamespace(create_ir_module=lambda name: Module()), description, plain)
        lowered.lower_normal_function(description)
    rewrite_module(lowered.module, context.fastmath)
    return Code(function.__name__, lowered.function), result
