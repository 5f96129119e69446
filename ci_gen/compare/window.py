"""Which steps are judged, and whether a run has them all."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

from ci_gen.base.text import more
from ci_gen.compare.rules import Rule, Statistic
from ci_gen.compare.wording import at, label
from ci_gen.metrics.series import Key, Series

# Compilation and autotuning often slow a run's first three steps, and seldom a later one.
WARMUP_STEPS = 3


@dataclass(frozen=True)
class Extent:
    """How far a run or a golden goes, over all its judged metrics."""

    run: int | None = None
    reference: int | None = None


def warmup_of(rule: Rule) -> int:
    if rule.warmup is not None:
        return rule.warmup
    return WARMUP_STEPS if rule.statistic is Statistic.MEDIAN else 0


def is_pooled(series: Series, rule: Rule) -> bool:
    """Whether the steps are judged by their median. Labelled values never are: each stands alone."""
    return rule.statistic is Statistic.MEDIAN and not series.is_labelled


def window(series: Series, rule: Rule) -> list[Key]:
    """The keys after warm-up and up to `until`."""
    if series.is_labelled or not series.values:
        return list(series.values)
    warmup = warmup_of(rule)
    first = _origin(series.listed_steps) + warmup + 1 if warmup else series.steps[0]
    return [step for step in series.steps if first <= step and (rule.until is None or step <= rule.until)]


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
    missing = [key for key in keys if key not in run.values]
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


def _origin(steps: list[int]) -> int:
    """The step before the run's first: 0 or -1 from scratch, or the checkpoint's step."""
    before = steps[0] - _gap(steps)
    return before if before > 1 else min(steps[0], 1) - 1
