"""Rewrites that preserve a program's result and reduce its cost."""

from collections.abc import Callable, Sequence

from scatgraph.backends.tensor.ir import ops
from scatgraph.backends.tensor.ir.program import Node, Program, make_constant_node, make_node
from scatgraph.backends.tensor.ir.shapes import to_reshape_argument
from scatgraph.backends.tensor.ir.values import DeferredValue, StoredValue

# A rule returns a node that equals its argument, or None where it does not apply.
type Rule = Callable[[Node], Node | None]


def simplify_program(program: Program) -> Program:
    return rewrite(
        program, [fold_constants, drop_identities, merge_reshapes, merge_gathers, merge_concats]
    )


def rewrite(program: Program, rules: Sequence[Rule]) -> Program:
    """Apply `rules` to each node, operands first, until none applies."""
    rewritten: dict[Node, Node] = {}
    for original in program.nodes:
        current = make_node(original.op, *(rewritten[operand] for operand in original.operands))
        while replacement := next(filter(None, (rule(current) for rule in rules)), None):
            current = replacement
        rewritten[original] = current
    outputs = {name: rewritten[output] for name, output in program.outputs.items()}
    return Program(program.inputs, outputs, program.dtype)


def fold_constants(current: Node) -> Node | None:
    """Compute and lay out constants. Gathers are not folded, since they may repeat elements."""
    match current.op, current.operands:
        case ops.Constant(DeferredValue() as value, shape), _:
            return make_constant_node(value.compute().reshape(shape))
        case ops.Reshape(shape), (Node(ops.Constant(StoredValue() as value)),):
            return make_constant_node(value.compute().reshape(to_reshape_argument(shape)))
        case ops.Transpose(order), (Node(ops.Constant(StoredValue() as value)),):
            return make_constant_node(value.compute().transpose(order))
    return None


def drop_identities(current: Node) -> Node | None:
    """Replace an operation that moves no element by its operand."""
    match current.op, current.operands:
        case ops.Reshape() | ops.Slice() | ops.Concat(), (operand,) if (
            operand.shape == current.shape
        ):
            return operand
        case ops.Transpose(order), (operand,) if list(order) == sorted(order):
            return operand
    return None


def merge_reshapes(current: Node) -> Node | None:
    """reshape(reshape(x, a), b) = reshape(x, b)"""
    match current.op, current.operands:
        case ops.Reshape(), (Node(ops.Reshape(), (source,)),):
            return make_node(current.op, source)
    return None


def merge_gathers(current: Node) -> Node | None:
    """x[i][j] = x[i[j]]"""
    match current.op, current.operands:
        case ops.Gather(), (
            Node(inner, (source, Node(ops.Constant(StoredValue() as first)))),
            Node(ops.Constant(StoredValue() as second)),
        ) if inner == current.op:
            return make_node(
                current.op, source, make_constant_node(first.compute()[second.compute()])
            )
    return None


def merge_concats(current: Node) -> Node | None:
    """concat(concat(a, b), c) = concat(a, b, c)"""
    if isinstance(current.op, ops.Concat) and any(
        operand.op == current.op for operand in current.operands
    ):
        nested = (
            operand.operands if operand.op == current.op else (operand,)
            for operand in current.operands
        )
        return make_node(current.op, *(operand for group in nested for operand in group))
    return None
