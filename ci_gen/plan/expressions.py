"""Evaluates conditions and computed values, which may use only arithmetic, comparisons and names."""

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
_ALLOWED_NODES = (
    ast.Expression,
    ast.BoolOp,
    ast.BinOp,
    ast.UnaryOp,
    ast.Compare,
    ast.IfExp,
    ast.Constant,
    ast.Name,
    ast.Load,
    ast.Tuple,
    ast.List,
    ast.boolop,
    ast.unaryop,
    ast.cmpop,
    ast.Add,
    ast.Sub,
    ast.Mult,
    ast.Div,
    ast.FloorDiv,
    ast.Mod,
)


class _Word(str):
    """Text that keeps its spelling, but is false as a condition if it says `False`, `no` or `off`."""

    def __bool__(self) -> bool:
        return self != "" and self.lower() not in FALSE_WORDS


def as_value(text: str) -> Value:
    """Convert a YAML scalar to the number, boolean or text that an expression sees."""
    if INTEGER.fullmatch(text):
        return int(text)
    if NUMBER.fullmatch(text):
        return float(text)
    if text in _LITERALS:
        return _LITERALS[text]
    return _Word(text)


def as_text(value: Value) -> str:
    """Return the value as YAML spells it."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)


def names_in(expression: str) -> list[str]:
    """Return the names that the expression uses. Raise if it is not a valid expression."""
    try:
        return list(_parse_names(str(expression)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise bad_input(
            f"cannot read the expression '{expression[:80]}'",
            "Use names, numbers, quoted text, + - * / // %, comparisons, in, and, or, not.",
            position_of(expression),
        ) from None


def check_names(expression: str, known: Collection[str]) -> None:
    """Raise if the expression uses a name that is not in `known`.

    Evaluating it would not be enough, since that never reaches a name behind a false `and`.
    """
    for name in names_in(expression):
        if name in known:
            continue
        hint = suggest(name, known)
        if "accelerator" not in known:
            hint += "\nHardware facts need the platform's 'accelerator' in ci-gen.yaml."
        raise bad_input(f"unknown name '{name}' in '{expression}'", hint, position_of(expression))


def evaluate(expression: str, names: Mapping[str, Value]) -> Value:
    """Return the expression's value, given the values of its names."""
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
    """Return `left % right` for numbers only. On text, `%` would format it."""
    _, remainder = divmod(left, right)
    return remainder


@functools.cache
def _parse_names(expression: str) -> tuple[str, ...]:
    """Return each name in the expression once. Raise ValueError if it is too long or uses other syntax."""
    if len(expression) > _MAX_LENGTH:
        raise ValueError
    tree = ast.parse(expression.strip(), mode="eval")
    names = []
    for node in ast.walk(tree):
        if not isinstance(node, _ALLOWED_NODES):
            raise ValueError
        if isinstance(node, ast.Name) and node.id not in _LITERALS and node.id not in names:
            names.append(node.id)
    return tuple(names)
