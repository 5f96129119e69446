"""Values that are more than a number: text, lists of tokens or log-probabilities, and routing."""

from __future__ import annotations

from collections.abc import Mapping

from ci_gen.compare.points import allowances, compare_point
from ci_gen.compare.rules import Rule
from ci_gen.compare.verdict import Point
from ci_gen.compare.wording import label
from ci_gen.metrics.series import Key, Routing, Value

_EXCERPT = 24


def compare_output(key: Key, expected: Value, actual: Value, rule: Rule) -> Point:
    """One point for the whole value: its first difference, with the place in the key."""
    where = label(str(key))
    if isinstance(expected, str) and isinstance(actual, str):
        return _text(where, expected, actual)
    if isinstance(expected, tuple) and isinstance(actual, tuple):
        return _sequence(where, expected, actual, rule)
    if isinstance(expected, Mapping) and isinstance(actual, Mapping):
        return _routing(where, expected, actual)
    return Point(where, summary(expected), summary(actual), bad=True)


def summary(value: Value) -> float | str:
    if isinstance(value, str):
        return repr(value[:_EXCERPT])
    if isinstance(value, tuple):
        return f"{len(value)} values"
    return f"{len(value)} tokens" if isinstance(value, Mapping) else value


def _text(where: str, expected: str, actual: str) -> Point:
    if expected == actual:
        return Point(where, summary(expected), summary(actual))
    pairs = enumerate(zip(expected, actual, strict=False))
    index = next((index for index, (left, right) in pairs if left != right), min(len(expected), len(actual)))
    start = max(index - _EXCERPT // 3, 0)
    return Point(f"{where}, character {index}", summary(expected[start:]), summary(actual[start:]), bad=True)


def _sequence(where: str, expected: tuple[float, ...], actual: tuple[float, ...], rule: Rule) -> Point:
    rooms = allowances(expected, rule, "full")
    for index, (left, right) in enumerate(zip(expected, actual, strict=False)):
        if left != right:
            point = compare_point(f"{where}, token {index}", left, right, rooms[index], rule)
            if point.bad:
                return point
    return Point(where, summary(expected), summary(actual), bad=len(expected) != len(actual))


def _routing(where: str, expected: Routing, actual: Routing) -> Point:
    """At the expected tokens only, since a golden may hold a sample."""
    for token, layers in expected.items():
        found = actual.get(token, ())
        if len(found) != len(layers):
            return Point(f"{where}, token {token}", f"{len(layers)} layers", f"{len(found)} layers", bad=True)
        for layer, (left, right) in enumerate(zip(layers, found, strict=True)):
            if left != right:
                return Point(
                    f"{where}, token {token}, layer {layer}", _experts(left), _experts(right), bad=True
                )
    return Point(where, summary(expected), summary(expected))


def _experts(experts: tuple[float, ...]) -> str:
    return " ".join(f"{expert:g}" for expert in experts)
