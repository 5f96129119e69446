"""Works out why a metric's steps repeat or go back: several ranks, a new epoch or a restart.

Values are dropped only for a restart that there is evidence of. What cannot be explained is refused.
"""

from __future__ import annotations

import itertools
import math
from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from ci_gen.base.errors import ProblemCode
from ci_gen.base.message import Message
from ci_gen.base.text import list_some
from ci_gen.metrics.logged import PHASE_OF_LINE, Ambiguous, Logged, RowContext, differing_tags
from ci_gen.metrics.ranks import differ, merge_ranks
from ci_gen.metrics.series import Series, is_rising
from ci_gen.metrics.source import Traits

IN_ORDER_HINT = "To judge all values in the order logged, add 'METRIC_SOURCE: {step: in order}'."
_STEP_OR_RANK_HINT = "If a field counts all steps, give it as 'step'. If these are ranks, log a field 'rank'."

# An evaluation that is run twice may differ by this fraction.
_REPEATED_EVALUATION_TOLERANCE = 1e-4
# How many steps from a restart's first one are searched for one that was logged before the restart.
_STEPS_SEARCHED = 10
# A tag is free text if it has more distinct values than this many times the values of the fullest step.
_TAG_VALUES_PER_VALUE = 4

ValuesByStep = dict[int, list[float]]


@dataclass(frozen=True)
class RestartEvidence:
    """What the losses of a file show about steps that come again. It applies to all metrics of the file."""

    loss_repeats: bool = False  # the values are exactly the same, so it is the same training again
    loss_goes_on: bool = False  # the values move to another range, so it is not

    @classmethod
    def of(cls, losses: list[Logged]) -> RestartEvidence:
        """Return the evidence in the losses of one file."""
        repeated = []
        for loss in losses:
            if is_rising(loss.keys):
                continue
            for rank in loss.by_rank():
                steps = _steps_across_epochs(rank)
                if not is_rising(steps) and differ(rank.values):
                    repeated.append(Logged(steps, rank.values))
        if not repeated:
            return cls()
        return cls(
            loss_repeats=all(map(_repeats_exactly, repeated)),
            loss_goes_on=any(map(_passes_have_separate_ranges, repeated)),
        )


def series_by_step(
    name: str, logged: Logged, traits: Traits, evidence: RestartEvidence
) -> tuple[Series, list[str]]:
    """Return one value for each step, and notes on what was merged or dropped. Raises Ambiguous."""
    if is_rising(logged.keys):
        return Series(dict(zip(logged.keys, logged.values, strict=True))), []

    notes = []
    all_values: ValuesByStep = {}
    for rank in logged.by_rank():
        rank_values, rank_notes = _values_that_count(name, rank, traits, evidence)
        notes += rank_notes
        for step, values in rank_values.items():
            all_values.setdefault(step, []).extend(values)

    series, merge_notes = merge_ranks(name, dict(sorted(all_values.items())), traits)
    return series, notes + merge_notes


def _values_that_count(
    name: str, logged: Logged, traits: Traits, evidence: RestartEvidence
) -> tuple[ValuesByStep, list[str]]:
    """Return the values that no restart replaced, with notes. Several at one step are of unnamed ranks."""
    notes = []
    steps = _steps_across_epochs(logged)
    if steps is not logged.keys:
        notes.append("the step starts again in each epoch, so each epoch is numbered on from the last")

    contexts = logged.all_contexts()
    _refuse_mixed_rows(name, steps, logged.values, contexts)

    restarts = _RestartFinder(steps, contexts, evidence)
    kept_indexes = restarts.find_kept_indexes()
    kept_steps = [steps[index] for index in kept_indexes]
    kept_values = [logged.values[index] for index in kept_indexes]
    if not evidence.loss_repeats:
        _refuse_unless_ranks(name, kept_steps, kept_values, traits, evidence)

    restart_step = restarts.first_restart_with_new_values(logged.values)
    if restart_step is not None:
        notes.append(f"the run went back to step {restart_step}; the later values count")

    values_by_step = _group_by_step(kept_steps, kept_values)
    for step, value in zip(steps, logged.values, strict=True):
        if not math.isfinite(value):
            # Running a step again does not undo a NaN.
            values_by_step[step] = [value] * len(values_by_step[step])
    return values_by_step, notes


def _group_by_step(steps: list[int], values: list[float]) -> ValuesByStep:
    values_by_step: ValuesByStep = {}
    for step, value in zip(steps, values, strict=True):
        values_by_step.setdefault(step, []).append(value)
    return values_by_step


def _repeats_exactly(logged: Logged) -> bool:
    """Return whether at least two steps come again, and no step has different values."""
    groups = _group_by_step(logged.keys, logged.values).values()
    if any(map(differ, groups)):
        return False
    repeated_steps = sum(len(values) > 1 for values in groups)
    return repeated_steps > 1


def _steps_across_epochs(logged: Logged) -> list[int]:
    """Return the steps, renumbered to continue across epochs if the counter starts again in each.

    If nothing is renumbered, the result is the list `logged.keys` itself.
    """
    epochs = [context.epoch for context in logged.all_contexts() if context.epoch is not None]
    if len(epochs) < len(logged.keys):
        return logged.keys

    steps_by_epoch: dict[int, list[int]] = {}
    for epoch, step in zip(epochs, logged.keys, strict=True):
        steps_by_epoch.setdefault(epoch, []).append(step)

    offsets = dict.fromkeys(steps_by_epoch, 0)
    for previous, epoch in itertools.pairwise(sorted(steps_by_epoch)):
        previous_first = min(steps_by_epoch[previous])
        previous_last = max(steps_by_epoch[previous])
        first = min(steps_by_epoch[epoch])
        offsets[epoch] = offsets[previous]
        starts_again = first < previous_last or first == previous_first
        if starts_again:
            offsets[epoch] += previous_last
            if first == 0:
                offsets[epoch] += 1

    if not any(offsets.values()):
        return logged.keys
    return [step + offsets[epoch] for epoch, step in zip(epochs, logged.keys, strict=True)]


def _refuse_mixed_rows(name: str, steps: list[int], values: list[float], contexts: list[RowContext]) -> None:
    """Raise if a step's values come from different kinds of rows, such as training and validation."""
    all_tag_values = differing_tags(contexts)
    if not all_tag_values:
        return

    indexes_by_step: dict[int, list[int]] = {}
    for index, step in enumerate(steps):
        indexes_by_step.setdefault(step, []).append(index)
    max_tag_values = _TAG_VALUES_PER_VALUE * max(map(len, indexes_by_step.values()))

    for step, indexes in indexes_by_step.items():
        if not differ([values[index] for index in indexes]):
            continue
        tags_at_step = differing_tags(contexts[index] for index in indexes)
        for tag, tag_values in tags_at_step.items():
            is_free_text = len(all_tag_values[tag]) > max_tag_values
            if not is_free_text:
                raise _mixed_rows_error(name, step, tag, tag_values)


def _mixed_rows_error(name: str, step: int, tag: str, tag_values: list[str]) -> Ambiguous:
    conflict = f"'{name}' has several values at step {step}"
    if tag == PHASE_OF_LINE:
        return Ambiguous(
            f"{conflict}, from different sorts of lines ({list_some(tag_values, 4)})",
            "Make the pattern match one sort. To judge another too, add a pattern with other group names.",
        )
    # The values are distinct, so at most one is empty.
    example = tag_values[0] or tag_values[1]
    shown_values = [value or "none" for value in tag_values]
    hint = Message.of(
        ProblemCode.MIXED_ROWS,
        "To judge one sort, add 'METRIC_SOURCE: {{where: {{{tag}: {example}}}}}'. "
        "To judge each, add 'METRIC_SOURCE: {{label: {tag}}}' and name it as in '{example}/{metric}'.",
        tag=tag,
        example=example,
        metric=name,
    )
    return Ambiguous(f"{conflict}, from rows that differ in '{tag}' ({list_some(shown_values, 4)})", hint)


class _ReplacedStep(NamedTuple):
    """A step whose values a restart replaced."""

    restart_step: int  # the step that the run went back to
    step: int
    old_indexes: list[int]


class _RestartFinder:
    """Goes through a metric's steps in the order logged, and drops the values that a restart replaced.

    It refers to each value by its index in that order.
    """

    def __init__(self, steps: list[int], contexts: list[RowContext], evidence: RestartEvidence) -> None:
        self._steps = steps
        self._contexts = contexts
        self._evidence = evidence
        self._distinct_steps = sorted(set(steps))
        self._last_index = {step: index for index, step in enumerate(steps)}
        self._kept: dict[int, list[int]] = {}  # for each step, the indexes of the values that count so far
        self._furthest_step = self._distinct_steps[0]  # since the last restart
        self._replaced: list[_ReplacedStep] = []

    def find_kept_indexes(self) -> list[int]:
        """Return the indexes of the values that no restart replaced. Call it once."""
        steps = self._steps
        has_launches = any(context.launch for context in self._contexts)
        if _all_equally_often(steps) and not has_launches:
            return list(range(len(steps)))  # This is how ranks log, in whatever order.

        for index, step in enumerate(steps):
            goes_back = index > 0 and step < steps[index - 1]
            if goes_back and self._looks_like_restart(index):
                self._drop_replaced_values(index)
            self._kept.setdefault(step, []).append(index)
            self._furthest_step = max(self._furthest_step, step)
        return sorted(itertools.chain.from_iterable(self._kept.values()))

    def first_restart_with_new_values(self, values: list[float]) -> int | None:
        """Return the lowest step that a restart went back to, among restarts that changed a value."""
        restart_steps = []
        for replaced in self._replaced:
            old_values = {values[index] for index in replaced.old_indexes}
            new_values = {values[index] for index in self._kept[replaced.step]}
            if not old_values <= new_values:
                restart_steps.append(replaced.restart_step)
        return min(restart_steps, default=None)

    def _looks_like_restart(self, index: int) -> bool:
        """Return whether the value at this index, whose step goes back, seems to begin a restart."""
        step_position = bisect_left(self._distinct_steps, self._steps[index])
        if not self._was_logged_by_all_ranks(step_position):
            return False  # This is a rank that only lags behind.

        is_new_launch = self._contexts[index].launch != self._contexts[index - 1].launch
        # Epochs and evaluations begin at the first or second logged step, and checkpoints later.
        is_from_checkpoint = step_position > 1 or (step_position == 1 and is_new_launch)
        if is_from_checkpoint and is_new_launch:
            return True

        highest_step = self._distinct_steps[-1]
        gets_further = highest_step > self._furthest_step and self._last_index[highest_step] > index
        return gets_further and (is_from_checkpoint or is_new_launch or self._evidence.loss_repeats)

    def _was_logged_by_all_ranks(self, step_position: int) -> bool:
        """Return whether the step at this position already has as many values as the lowest step.

        A restart may begin between two logged steps, so the next step that has values stands in for it.
        """
        rank_count = len(self._kept.get(self._distinct_steps[0], ()))
        if rank_count == 0:
            return False
        for step in self._distinct_steps[step_position : step_position + _STEPS_SEARCHED]:
            if step in self._kept:
                return len(self._kept[step]) >= rank_count
        return False

    def _drop_replaced_values(self, index: int) -> None:
        """Drop the values from the step at this index on, but only if all of those steps come again."""
        restart_step = self._steps[index]
        start = bisect_left(self._distinct_steps, restart_step)
        end = bisect_right(self._distinct_steps, self._furthest_step)
        old_steps = [step for step in self._distinct_steps[start:end] if step in self._kept]
        if any(self._last_index[step] < index for step in old_steps):
            return
        for step in old_steps:
            self._replaced.append(_ReplacedStep(restart_step, step, self._kept.pop(step)))
        self._furthest_step = restart_step


def _refuse_unless_ranks(
    name: str, steps: list[int], values: list[float], traits: Traits, evidence: RestartEvidence
) -> None:
    """Raise if a step has different values, unless they are logged as ranks would log them."""
    values_by_step = _group_by_step(steps, values)
    conflicts = {step: group for step, group in values_by_step.items() if differ(group)}
    if not conflicts:
        return

    passes = _split_into_passes(steps, values)
    if passes:
        if _have_same_steps(passes) and not evidence.loss_goes_on:
            return  # Each rank wrote its buffer when it ended.
    elif _has_even_counts(values_by_step):
        return

    for previous, step in itertools.pairwise(steps):
        if step < previous:
            raise Ambiguous(
                f"'{name}' goes back from step {previous} to step {step}, and nothing shows a restart",
                f"{IN_ORDER_HINT} {_STEP_OR_RANK_HINT}",
            )

    if traits.worst:
        return  # A step was timed twice, and taking the worse time hides nothing.
    for step, group in conflicts.items():
        if not math.isclose(min(group), max(group), rel_tol=_REPEATED_EVALUATION_TOLERANCE):
            raise Ambiguous(
                f"'{name}' has {len(group)} values at step {step}, but not at other steps",
                f"{IN_ORDER_HINT} Or log the further value under another name.",
            )


def _split_into_passes(steps: list[int], values: list[float]) -> list[ValuesByStep]:
    """Return the values of each pass if the log goes through its steps several times from the start.

    For any other log the list is empty.
    """
    later_starts = [index for index in range(1, len(steps)) if steps[index] < steps[index - 1]]
    if not later_starts:
        return []
    starts = [0, *later_starts]
    # The first step is often logged outside the regular interval, and only once.
    two_lowest_steps = sorted(set(steps))[:2]
    if any(steps[start] not in two_lowest_steps for start in starts):
        return []

    passes = []
    for start, end in itertools.pairwise([*starts, len(steps)]):
        passes.append(_group_by_step(steps[start:end], values[start:end]))

    # Ranks that start a moment apart go back too, but then share the steps that follow.
    if _all_equally_often(steps) and not _have_same_steps(passes):
        return []
    return passes


def _all_equally_often(steps: list[int]) -> bool:
    counts = Counter(steps).values()
    return len(set(counts)) == 1


def _have_same_steps(passes: list[ValuesByStep]) -> bool:
    return all(later.keys() == passes[0].keys() for later in passes[1:])


def _passes_have_separate_ranges(logged: Logged) -> bool:
    """Return whether two passes have values in ranges that do not overlap, unlike ranks of one training."""
    lows = []
    highs = []
    for values_by_step in _split_into_passes(logged.keys, logged.values):
        values = itertools.chain.from_iterable(values_by_step.values())
        finite = sorted(filter(math.isfinite, values))
        if len(values_by_step) > 2 and differ(finite):
            outliers = len(finite) // 10
            lows.append(finite[outliers])
            highs.append(finite[-1 - outliers])
    return bool(lows) and max(lows) > min(highs)


def _has_even_counts(values_by_step: ValuesByStep) -> bool:
    """Return whether all steps have equally many values, but for garbled lines or a rank that ended early."""
    counts = [len(values_by_step[step]) for step in sorted(values_by_step)]
    rank_count = max(counts)
    if 2 * counts.count(rank_count) < len(counts):
        return False
    allowed_gaps = (len(counts) + 5) // 10
    # Missing values at the end are those of a rank that ended early.
    while counts[-1] < rank_count:
        counts.pop()
    gaps = sum(count < rank_count for count in counts)
    return gaps <= allowed_gaps
