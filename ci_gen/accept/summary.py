"""What an accept does to each metric, in a line."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ci_gen.base.scalars import percent
from ci_gen.compare.checks import Checks
from ci_gen.compare.rules import Rule, Statistic
from ci_gen.compare.wording import at
from ci_gen.golden.diff import ChangeKind, MetricChange
from ci_gen.golden.read import rules_in_words
from ci_gen.golden.refresh import Refreshed


def metric_lines(
    refreshed: Refreshed, changes: Sequence[MetricChange], checks: Checks, only: Sequence[str]
) -> Iterator[str]:
    by_name = {change.metric: change for change in changes}
    for name, rule in rules_in_words(refreshed.new, checks).items():
        change, why = by_name.pop(name, None), refreshed.held_back.get(name)
        if only and name not in only:
            what = "left as it is"
        else:
            what = _change_words(change, checks.rule(name)) if change else "kept" if why else "unchanged"
        yield f"{name}: {what} ({rule})"
        if why:
            yield f"  {'only in part: ' * bool(change)}{why}"
    yield from (f"{name}: dropped" for name, change in by_name.items() if change.status is ChangeKind.REMOVED)


def _change_words(change: MetricChange, rule: Rule) -> str:
    if change.status is ChangeKind.ADDED:
        return "new"
    if not change.changed:
        words = "the same values"
    elif change.largest is None or change.net is None or change.largest_at is None:
        words = f"{change.changed:,} of {change.compared:,} differ"
    else:
        usual = "in the median" if rule.statistic is Statistic.MEDIAN else "overall"
        words = f"{percent(change.net, '+')} {usual}"
        if percent(change.largest) != percent(change.net):
            words += f", and {percent(change.largest, '+')}{at(change.largest_at)}"
    return "; ".join(filter(None, (words, change.direction, *change.notes)))
