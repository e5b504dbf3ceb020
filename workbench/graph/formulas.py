"""Dimensions that are labelled with arithmetic on other dimensions."""

import ast
import operator
import re
from collections.abc import Mapping

_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}


def parse(label: str) -> ast.expr | None:
    """The label as arithmetic, such as "past_sequence_length + 1". It is parsed, and never executed."""
    if len(label) > 200 or not re.search(r"[+*/]| - ", label):
        return None
    try:
        tree = ast.parse(label.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        return None
    parts = list(ast.walk(tree))
    plain = all(
        isinstance(part, (ast.BinOp, ast.Name, ast.Load, ast.Constant, *_OPERATORS)) for part in parts
    )
    return tree if plain and all(type(p.value) is int for p in parts if isinstance(p, ast.Constant)) else None


def names(formula: ast.expr) -> list[str]:
    return [part.id for part in ast.walk(formula) if isinstance(part, ast.Name)]


def evaluate(formula: ast.expr, sizes: Mapping[str, int]) -> int:
    if isinstance(formula, ast.BinOp):
        left, right = evaluate(formula.left, sizes), evaluate(formula.right, sizes)
        divides = isinstance(formula.op, ast.Div | ast.FloorDiv)
        return 0 if divides and not right else int(_OPERATORS[type(formula.op)](left, right))
    return sizes[formula.id] if isinstance(formula, ast.Name) else int(ast.literal_eval(formula))
