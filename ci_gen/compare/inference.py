"""Compares the outputs of inference: text, lists of tokens or log-probabilities, and routing to experts."""

from __future__ import annotations

from collections.abc import Mapping

from ci_gen.compare.points import allowed_deviations, compare_point
from ci_gen.compare.rules import Rule
from ci_gen.compare.verdict import Point
from ci_gen.compare.wording import describe_label
from ci_gen.metrics.series import Key, Routing, Value

_EXCERPT_LENGTH = 24


def compare_output(key: Key, expected: Value, actual: Value, rule: Rule) -> Point:
    """Compare two outputs and return one point. If they differ, its key says where they first do."""
    name = describe_label(str(key))
    if isinstance(expected, str) and isinstance(actual, str):
        return _compare_text(name, expected, actual)
    if isinstance(expected, tuple) and isinstance(actual, tuple):
        return _compare_sequence(name, expected, actual, rule)
    if isinstance(expected, Mapping) and isinstance(actual, Mapping):
        return _compare_routing(name, expected, actual)
    return Point(name, display_value(expected), display_value(actual), bad=True)  # They have different types.


def display_value(value: Value) -> float | str:
    """Return a value in a form that fits a table's cell. A number stays as it is."""
    if isinstance(value, str):
        return repr(value[:_EXCERPT_LENGTH])
    if isinstance(value, tuple):
        return f"{len(value)} values"
    if isinstance(value, Mapping):
        return f"{len(value)} tokens"
    return value


def _compare_text(name: str, expected: str, actual: str) -> Point:
    """Compare two texts. If they differ, the point has excerpts from around the first difference."""
    if expected == actual:
        return Point(name, display_value(expected), display_value(actual))
    index = _common_prefix_length(expected, actual)
    start = max(index - _EXCERPT_LENGTH // 3, 0)
    return Point(
        f"{name}, character {index}", display_value(expected[start:]), display_value(actual[start:]), bad=True
    )


def _common_prefix_length(first: str, second: str) -> int:
    for index, (left, right) in enumerate(zip(first, second, strict=False)):
        if left != right:
            return index
    return min(len(first), len(second))


def _compare_sequence(name: str, expected: tuple[float, ...], actual: tuple[float, ...], rule: Rule) -> Point:
    """Return the first token that breaks the rule, or else a point that is bad if the lengths differ."""
    allowed = allowed_deviations(expected, rule, "full")
    for index, (old, new) in enumerate(zip(expected, actual, strict=False)):
        if old != new:
            point = compare_point(f"{name}, token {index}", old, new, allowed[index], rule)
            if point.bad:
                return point
    return Point(name, display_value(expected), display_value(actual), bad=len(expected) != len(actual))


def _compare_routing(name: str, expected: Routing, actual: Routing) -> Point:
    """Compare each layer's experts, at the expected tokens only, since a golden may hold just a sample."""
    for token, expected_layers in expected.items():
        actual_layers = actual.get(token, ())
        if len(actual_layers) != len(expected_layers):
            key = f"{name}, token {token}"
            return Point(key, f"{len(expected_layers)} layers", f"{len(actual_layers)} layers", bad=True)
        for layer, (old, new) in enumerate(zip(expected_layers, actual_layers, strict=True)):
            if old != new:
                key = f"{name}, token {token}, layer {layer}"
                return Point(key, _format_experts(old), _format_experts(new), bad=True)
    return Point(name, display_value(expected), display_value(expected))


def _format_experts(experts: tuple[float, ...]) -> str:
    return " ".join(f"{expert:g}" for expert in experts)
