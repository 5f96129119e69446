"""Steps at which a healthy run logs NaN or infinity, as while an fp16 loss scaler settles.

They are taken out of the series, and compared separately with the steps that the reference skipped.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ci_gen.base.message import Message
from ci_gen.base.text import and_n_more
from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.rules import Rule
from ci_gen.compare.verdict import NoteCode
from ci_gen.compare.window import first_step_after_warmup
from ci_gen.metrics.series import Series

_GRADIENT_NORM = re.compile(r"(?i)grad(ient)?s?[\W_]*(\w+[\W_])?norm|gnorm|norm[\W_]*grad")


def without_skipped_steps(metric: str, series: Series, rule: Rule, *, partial: bool = False) -> Series:
    """Return the series without the non-finite values that are no sign of a diverged run.

    Those are a gradient norm's, and the ones before the first value of a timer or of a metric in warm-up.
    A finite value must follow, unless the run is `partial` (not at its end). A loss is never excused.
    """
    if rule.kind is MetricKind.LOSS or series.is_labelled or series.sampling:
        return series
    values: Any = series.values
    if all(map(math.isfinite, values.values())):
        return series
    finite_steps = [step for step in series.steps if math.isfinite(values[step])]
    if not finite_steps and not partial:
        return series

    first_finite = finite_steps[0] if finite_steps else math.inf
    if _GRADIENT_NORM.search(metric):
        excused_before = math.inf
    elif rule.kind.is_speed:
        excused_before = first_finite
    elif rule.warmup_steps:
        excused_before = min(first_finite, first_step_after_warmup(series.listed_steps, rule))
    else:
        excused_before = -math.inf
    if not partial:
        excused_before = min(excused_before, finite_steps[-1])

    skipped = [step for step in series.steps if step < excused_before and not math.isfinite(values[step])]
    left_out = set(skipped)
    return replace(
        series,
        values={step: value for step, value in values.items() if step not in left_out},
        unlogged=(*series.unlogged, *skipped),
        skipped_steps=tuple(skipped),
    )


def differently_skipped_steps(expected: Series, actual: Series, rule: Rule, is_exact: bool) -> list[int]:
    """Return the judged steps that only one side skipped. Unless `is_exact`, only the run's count."""
    steps = set(actual.skipped_steps) - set(expected.skipped_steps)
    if is_exact:
        steps.update(step for step in expected.skipped_steps if step in actual.values)
    if not steps or not expected.listed_steps:
        return []

    last = rule.limit_step(expected.listed_steps[-1])
    first = -math.inf
    if rule.warmup_steps:
        first = first_step_after_warmup(expected.listed_steps, rule)
    if rule.last:
        first = max(first, last - rule.last + 1)
    return sorted(step for step in steps if first <= step <= last)


def describe_skipped_steps(metric: str, steps: Sequence[int]) -> Message:
    """Return the note that explains why the metric may be non-finite at these steps."""
    if _GRADIENT_NORM.search(metric):
        cause = "an fp16 loss scaler skips a step"
    else:
        cause = "a run starts up"
    return Message.of(
        NoteCode.SKIPPED_STEPS,
        "It is not finite at step {step}{others}, as happens when {cause}.",
        step=steps[0],
        others=and_n_more(steps, 1),
        cause=cause,
    )
