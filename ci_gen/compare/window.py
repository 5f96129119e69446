"""Chooses the steps that a rule judges, and finds those that a run lacks or has in excess."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import filterfalse, pairwise
from typing import NamedTuple

from ci_gen.base.text import and_n_more
from ci_gen.compare.rules import Rule
from ci_gen.compare.wording import at_key, describe_label
from ci_gen.metrics.series import Key, Series

_STEPS_THAT_SHOW_THE_INTERVAL = 4


@dataclass(frozen=True)
class Extent:
    """The last step of a run and of its reference, each over all its metrics. None if unknown."""

    run: int | None = None
    reference: int | None = None


class KeyMismatch(NamedTuple):
    """The first key that only one of a run and its reference has."""

    key: Key
    message: str  # continues a sentence that starts with the metric's name


def uses_statistic(series: Series, rule: Rule) -> bool:
    """Return whether the series is judged by one statistic. Labelled values never are: each stands alone."""
    return rule.uses_statistic and not series.is_labelled


def judged_keys_of(series: Series, rule: Rule) -> list[Key]:
    """Return the keys to judge: all labels, or the steps that `warmup`, `until` and `last` leave."""
    if series.is_labelled or not series.values:
        return list(series.values)
    steps = series.steps
    if rule.until is not None:
        end = bisect_right(steps, rule.until)
        steps = steps[:end]
    if steps and rule.warmup_steps:
        start = bisect_left(steps, first_step_after_warmup(series.listed_steps, rule))
        steps = steps[start:]
    if steps and rule.last:
        start = bisect_right(steps, steps[-1] - rule.last)
        steps = steps[start:]
    return list(steps)


def first_step_after_warmup(steps: list[int], rule: Rule) -> int:
    """Return the first step that is judged. If the steps look resumed, warm-up counts from the checkpoint."""
    # A value that is logged once stands for the entire run. Loggers write step 0 when they are given none.
    if len(steps) == 1 and steps[0] != 1 and rule.warmup is None:
        return steps[0]
    checkpoint_step = steps[0] - _logging_interval(steps)
    if checkpoint_step > 1 and checkpoint_step + rule.warmup_steps < steps[-1]:
        return checkpoint_step + rule.warmup_steps + 1
    return min(steps[0], 1) + rule.warmup_steps


def by_position(run: Series) -> tuple[Series, dict[Key, Key]]:
    """Return the run keyed by position from 1, as a list-form golden is, and the step at each position."""
    if run.sampling or run.is_labelled:
        return run, {}
    step_of_position: dict[Key, Key] = dict(enumerate(run.values, 1))
    values = {position: run.values[step] for position, step in step_of_position.items()}
    return Series(values, run.precision), step_of_position


def find_missing_values(
    reference: Series, run: Series, keys: list[Key], rule: Rule, extent: Extent
) -> KeyMismatch | None:
    """Return where the run stops early or first lacks one of the keys, or None if it is complete."""
    missing = list(filterfalse(run.values.__contains__, keys))
    if reference.sampling:
        needed = rule.limit_step(reference.sampling.logged)
        logged = _logged_count(run)
        if logged < needed:
            return KeyMismatch(logged + 1, f"has {logged:,} logged values of {needed:,}")
    elif reference.last_steps(1) and run.last_steps(1):
        early_stop = _find_early_stop(reference, run, missing, rule, extent)
        if early_stop:
            return early_stop
    if not missing:
        return None
    return KeyMismatch(missing[0], f"has no value{at_key(missing[0])}{and_n_more(missing, 1)}")


def _find_early_stop(
    reference: Series, run: Series, missing: list[Key], rule: Rule, extent: Extent
) -> KeyMismatch | None:
    """Return a mismatch if the run ends before the reference. `missing` has the steps that it lacks."""
    end = rule.limit_step(reference.last_listed_steps(1)[0])
    last_steps = run.last_steps(_STEPS_THAT_SHOW_THE_INTERVAL)
    last = last_steps[-1]
    message = f"stops at step {last}, before step {end}"
    if missing:
        if int(missing[0]) > last:
            return KeyMismatch(missing[0], message)
        return None  # It is a gap in the middle.

    # A golden may end in steps with no value. The run must get there, but need not log this metric there.
    has_logged_to_end = last + _logging_interval(last_steps) > end
    has_run_to_end = (extent.run or last) >= end
    if has_logged_to_end or has_run_to_end:
        return None
    return KeyMismatch(end, message)


def find_extra_values(
    reference: Series, run: Series, rule: Rule, extent: Extent, reference_name: str
) -> KeyMismatch | None:
    """Return the first key beyond the reference's end, from which nothing would check the run."""
    if reference.is_labelled:
        for key in run.values:
            if key not in reference.values:
                return KeyMismatch(key, f"has {describe_label(str(key))}, which {reference_name} lacks")
        return None

    if reference.sampling:
        end = reference.sampling.logged
        interval = reference.sampling.interval
        last = _logged_count(run)
        message = f"has {last:,} logged values, but {reference_name} has {end:,}"
    else:
        last_steps = reference.last_listed_steps(_STEPS_THAT_SHOW_THE_INTERVAL)
        end = last_steps[-1]
        if extent.reference:
            end = max(end, extent.reference)
        interval = _logging_interval(last_steps)
        last = max(run.last_steps(1), default=0)
        message = f"goes on to step {last}, but {reference_name} ends at step {end}"

    first_extra = end + interval
    if rule.limit_step(last) >= first_extra:
        return KeyMismatch(first_extra, message)
    return None


def _logged_count(run: Series) -> int:
    """Return how many values the run logged, including those that sampling dropped."""
    if run.sampling:
        return run.sampling.logged
    return len(run.values)


def _logging_interval(steps: list[int]) -> int:
    """Return the interval at which a series is logged or sampled, going by its last steps."""
    gaps = [after - before for before, after in pairwise(steps[-_STEPS_THAT_SHOW_THE_INTERVAL:])]
    return min(gaps, default=1)
