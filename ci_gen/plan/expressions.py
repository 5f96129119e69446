"""Conditions and computed values: arithmetic, comparisons and names, nothing else."""

from __future__ import annotations

import ast
import functools
from collections.abc import Collection, Mapping

from ci_gen.base.errors import bad_input, suggest
from ci_gen.base.scalars import FALSE_WORDS, INTEGER, NUMBER
from ci_gen.base.yamlfile import position_of

Value = bool | int | float | str

_LITERALS: dict[str, Value] = {"true": True, "false": False}
_MAX_LENGTH = 500
_ALLOWED = (
    *(ast.Expression, ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Constant, ast.Name),
    *(ast.Load, ast.Tuple, ast.List, ast.boolop, ast.unaryop, ast.cmpop),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod),
)


class _Word(str):
    """Keeps its spelling, but `False`, `no` and `off` do not hold as conditions."""

    def __bool__(self) -> bool:
        return self.lower() not in ("", *FALSE_WORDS)


def as_value(text: str) -> Value:
    if INTEGER.fullmatch(text):
        return int(text)
    return float(text) if NUMBER.fullmatch(text) else _LITERALS.get(text, _Word(text))


def as_text(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def names_in(expression: str) -> list[str]:
    try:
        return list(_names(str(expression)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise bad_input(
            f"cannot read the expression '{expression[:80]}'",
            "Use names, numbers, quoted text, + - * / // %, comparisons, in, and, or, not.",
            position_of(expression),
        ) from None


def check_names(expression: str, known: Collection[str]) -> None:
    """All of them, since evaluating would never reach one behind a false `and`."""
    for name in names_in(expression):
        if name not in known:
            hint = suggest(name, known)
            if "accelerator" not in known:
                hint += "\nHardware facts need the platform's 'accelerator' in ci-gen.yaml."
            raise bad_input(f"unknown name '{name}' in '{expression}'", hint, position_of(expression))


def evaluate(expression: str, names: Mapping[str, Value]) -> Value:
    import simpleeval

    check_names(expression, names)
    operators = {**simpleeval.DEFAULT_OPERATORS, ast.Mod: _remainder}
    evaluator = simpleeval.EvalWithCompoundTypes(operators, names={**names, **_LITERALS})
    try:
        value: Value = evaluator.eval(expression.strip())
    except (simpleeval.InvalidExpression, ArithmeticError, TypeError, ValueError) as error:
        values = ", ".join(f"{name} is {names[name]!r}" for name in names_in(expression))
        raise bad_input(f"cannot compute '{expression}': {error}", values, position_of(expression)) from None
    return value


def _remainder(left: float, right: float) -> float:
    """Of numbers only; on text, `%` would format it."""
    return divmod(left, right)[1]


@functools.cache
def _names(expression: str) -> tuple[str, ...]:
    if len(expression) > _MAX_LENGTH:
        raise ValueError
    nodes = list(ast.walk(ast.parse(expression.strip(), mode="eval")))
    if not all(isinstance(node, _ALLOWED) for node in nodes):
        raise ValueError
    return tuple(dict.fromkeys(n.id for n in nodes if isinstance(n, ast.Name) and n.id not in _LITERALS))
