"""Formats the lines in which `golden accept` says what it does to each metric."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ci_gen.base.scalars import percent
from ci_gen.compare.checks import Checks
from ci_gen.compare.rules import Rule, Statistic
from ci_gen.compare.wording import at_key
from ci_gen.golden.diff import ChangeKind, MetricChange
from ci_gen.golden.read import describe_rules
from ci_gen.golden.refresh import RefreshedGolden


def metric_lines(
    refreshed: RefreshedGolden, changes: Sequence[MetricChange], checks: Checks, only: Sequence[str]
) -> Iterator[str]:
    """Yield a line for each judged or dropped metric, and another for each whose new values are held back.

    `only` names the metrics that were to change. If it is empty, all were.
    """
    changes_by_metric = {change.metric: change for change in changes}
    rules = describe_rules(refreshed.new, checks)
    for name, rule_text in rules.items():
        change = changes_by_metric.get(name)
        held_back = refreshed.held_back.get(name)
        if only and name not in only:
            action = "left as it is"
        elif change:
            action = _describe_change(change, checks.rule(name))
        elif held_back:
            action = "kept"
        else:
            action = "unchanged"
        yield f"{name}: {action} ({rule_text})"

        if held_back and change:
            yield f"  only in part: {held_back}"
        elif held_back:
            yield f"  {held_back}"

    for change in changes:
        if change.status is ChangeKind.REMOVED and change.metric not in rules:
            yield f"{change.metric}: dropped"


def _describe_change(change: MetricChange, rule: Rule) -> str:
    """Return text such as "+2% overall; worse; 10 more steps"."""
    if change.status is ChangeKind.ADDED:
        return "new"
    parts = [_describe_size(change, rule)]
    if change.direction:
        parts.append(change.direction)
    parts += change.notes
    return "; ".join(parts)


def _describe_size(change: MetricChange, rule: Rule) -> str:
    """Return how far the values moved, or how many of them differ if they are not numbers."""
    if not change.changed:
        return "the same values"
    if change.largest is None or change.net is None or change.largest_at is None:
        return f"{change.changed:,} of {change.compared:,} differ"

    where = "in the median" if rule.statistic is Statistic.MEDIAN else "overall"
    text = f"{percent(change.net, '+')} {where}"
    if percent(change.largest) != percent(change.net):
        text += f", and {percent(change.largest, '+')}{at_key(change.largest_at)}"
    return text
