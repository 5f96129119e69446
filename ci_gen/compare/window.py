"""Which steps are judged, and whether a run has them all."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import filterfalse, pairwise

from ci_gen.base.text import more
from ci_gen.compare.rules import Rule
from ci_gen.compare.wording import at, label
from ci_gen.metrics.series import Key, Series


@dataclass(frozen=True)
class Extent:
    """How far a run or a golden goes, over all its judged metrics."""

    run: int | None = None
    reference: int | None = None


def is_pooled(series: Series, rule: Rule) -> bool:
    """Whether the steps are judged by a statistic. Labelled values never are: each stands alone."""
    return rule.is_pooled and not series.is_labelled


def window(series: Series, rule: Rule) -> list[Key]:
    """The keys after warm-up, up to `until`, and among the `last`."""
    if series.is_labelled or not series.values:
        return list(series.values)
    steps = series.steps
    if rule.until is not None:
        steps = steps[: bisect_right(steps, rule.until)]
    if steps and rule.warmup_steps:
        steps = steps[bisect_left(steps, first_warm_step(series.listed_steps, rule)) :]
    if steps and rule.last:
        steps = steps[bisect_right(steps, steps[-1] - rule.last) :]
    return list(steps)


def by_position(run: Series) -> tuple[Series, dict[Key, Key]]:
    """The run keyed as a list-form golden is, and the step that each position stands for."""
    if run.sampling or run.is_labelled:
        return run, {}
    steps: dict[Key, Key] = dict(enumerate(run.values, 1))
    return Series({position: run.values[step] for position, step in steps.items()}, run.precision), steps


def shortfall(
    reference: Series, run: Series, keys: list[Key], rule: Rule, extent: Extent
) -> tuple[Key, str] | None:
    """The first key that the run lacks, with the words for it."""
    missing = list(filterfalse(run.values.__contains__, keys))
    if reference.sampling:
        needed = (
            reference.sampling.logged if rule.until is None else min(rule.until, reference.sampling.logged)
        )
        if _logged(run) < needed:
            return _logged(run) + 1, f"has {_logged(run):,} logged values of {needed:,}"
    elif reference.steps and run.steps:
        end = (
            reference.listed_steps[-1] if rule.until is None else min(rule.until, reference.listed_steps[-1])
        )
        last = run.steps[-1]
        # A golden may end in steps with no value. The run must get there, but need not log this metric there.
        reached = last + _gap(run.steps) > end or (extent.run or last) >= end
        if (missing and int(missing[0]) > last) or not (missing or reached):
            return missing[0] if missing else end, f"stops at step {last}, before step {end}"
    if not missing:
        return None
    return missing[0], f"has no value{at(missing[0])}{more(missing, 1)}"


def surplus(reference: Series, run: Series, rule: Rule, extent: Extent, name: str) -> tuple[Key, str] | None:
    """The first key beyond the reference's end: a part of the run that nothing would check."""
    if reference.is_labelled:
        extra = [key for key in run.values if key not in reference.values]
        return (extra[0], f"has {label(str(extra[0]))}, which {name} lacks") if extra else None
    if reference.sampling:
        end, gap, last = reference.sampling.logged, reference.sampling.interval, _logged(run)
        words = f"has {last:,} logged values, but {name} has {end:,}"
    else:
        listed = reference.listed_steps
        end, gap, last = (
            max(listed[-1], extent.reference or listed[-1]),
            _gap(listed),
            max(run.steps, default=0),
        )
        words = f"goes on to step {last}, but {name} ends at step {end}"
    judged = last if rule.until is None else min(last, rule.until)
    return (end + gap, words) if judged >= end + gap else None


def _logged(run: Series) -> int:
    return run.sampling.logged if run.sampling else len(run.values)


def _gap(steps: list[int]) -> int:
    """The interval at which a series is logged or sampled, by its last steps."""
    recent = steps[-4:]
    return min((after - before for before, after in pairwise(recent)), default=1)


def first_warm_step(steps: list[int], rule: Rule) -> int:
    """Warm-up counts from the run's start, which is a checkpoint's step if the steps look resumed."""
    if len(steps) == 1 and steps[0] != 1 and rule.warmup is None:
        return steps[0]  # logged once, it stands for the whole run; given no step, loggers write 0
    before = steps[0] - _gap(steps)
    if before > 1 and before + rule.warmup_steps < steps[-1]:
        return before + rule.warmup_steps + 1
    return min(steps[0], 1) + rule.warmup_steps
