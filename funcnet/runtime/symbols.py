"""Working out JAX's symbolic sizes, such as `floordiv(time - 3, 2) + 1`, from the way they print."""

import ast
import operator
from collections.abc import Callable, Mapping
from typing import TypeVar

T = TypeVar("T")

_OF_NUMBERS: dict[str, Callable[..., int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "pow", "floordiv", "mod", "neg")},
    "max": max,
    "min": min,
}
_SIGNS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Pow: "pow"}


def evaluate(size: object, symbols: Mapping[str, T], apply: Callable[..., T | int] | None = None) -> T | int:
    """`size` at those values. `apply(name, *operands)` does the arithmetic, if they are not numbers."""
    apply = apply or (lambda name, *operands: _OF_NUMBERS[name](*operands))

    def value(node: ast.expr) -> T | int:
        if isinstance(node, ast.Name):
            return symbols[node.id]
        if isinstance(node, ast.BinOp):
            return apply(_SIGNS[type(node.op)], value(node.left), value(node.right))
        if isinstance(node, ast.UnaryOp):
            return apply("neg", value(node.operand))
        if isinstance(node, ast.Call):
            return apply(ast.unparse(node.func), *map(value, node.args))
        return ast.literal_eval(node)

    return size if isinstance(size, int) else value(ast.parse(str(size).replace("^", "**"), mode="eval").body)
