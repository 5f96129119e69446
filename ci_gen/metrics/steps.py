"""Works out why a metric's steps repeat or go back: ranks, epochs or a restart.

Values are dropped only for a restart that there is evidence of. What cannot be explained is refused.
"""

from __future__ import annotations

import itertools
import math
from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import dataclass, field

from ci_gen.base.text import some
from ci_gen.metrics.logged import PHASE_OF_LINE, Ambiguous, Logged, RowContext, differing_tags
from ci_gen.metrics.ranks import differ
from ci_gen.metrics.series import is_rising
from ci_gen.metrics.source import Traits

NUMBER_IN_ORDER = "To judge all values in the order logged, add 'METRIC_SOURCE: {step: in order}'."
_OTHER_WAYS = "If a field counts all steps, give it as 'step'. If these are ranks, log a field 'rank'."
_ROUNDING = 1e-4  # an evaluation that is run twice may differ by this share
_STEPS_SOUGHT = 10
_TAG_VALUES_PER_VALUE = 4  # a field with more values than that for each value of a step is free text


@dataclass
class ByStep:
    """Each step's values, which are those of ranks side by side."""

    values: dict[int, list[float]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class RestartEvidence:
    """What the losses of a file say about all of its metrics, where steps come again."""

    loss_repeats: bool = False  # exactly, so it is the same training again
    loss_goes_on: bool = False  # to other values, so it is not

    @classmethod
    def of(cls, losses: list[Logged]) -> RestartEvidence:
        parts = (part for loss in losses if not is_rising(loss.keys) for part in loss.by_rank())
        numbered = (Logged(_numbered_across_epochs(part), part.values) for part in parts)
        repeated = [loss for loss in numbered if not is_rising(loss.keys) and differ(loss.values)]
        if not repeated:
            return cls()
        groups = (_grouped(loss.keys, loss.values) for loss in repeated)
        repeats = all(_has_no_conflict(group) and _has_repeats(group) for group in groups)
        goes_on = any(_are_apart(_passes(loss.keys, loss.values)) for loss in repeated)
        return cls(repeats, goes_on)


def by_step(name: str, logged: Logged, traits: Traits, evidence: RestartEvidence) -> ByStep:
    """Return the values that count at each step. Raises Ambiguous."""
    found = ByStep()
    for part in logged.by_rank():
        steps = _numbered_across_epochs(part)
        if steps is not part.keys:
            found.notes.append(
                "the step starts again in each epoch, so each epoch is numbered on from the last"
            )
        contexts = part.all_contexts()
        _refuse_mixed_rows(name, steps, part.values, contexts)
        kept, restart = _without_superseded(steps, part.values, contexts, evidence)
        kept_steps = [steps[index] for index in kept]
        kept_values = [part.values[index] for index in kept]
        if not evidence.loss_repeats:
            _refuse_unless_ranks(name, kept_steps, kept_values, traits, evidence)
        if restart is not None:
            found.notes.append(f"the run went back to step {restart}; the later values count")
        values = _grouped(kept_steps, kept_values)
        for step, value in zip(steps, part.values, strict=True):
            if not math.isfinite(value):
                values[step] = [value] * len(values[step])  # running a step again does not undo a NaN
        for step, numbers in values.items():
            found.values.setdefault(step, []).extend(numbers)
    found.values = dict(sorted(found.values.items()))
    return found


def _grouped(steps: list[int], values: list[float]) -> dict[int, list[float]]:
    groups: dict[int, list[float]] = {}
    for step, value in zip(steps, values, strict=True):
        groups.setdefault(step, []).append(value)
    return groups


def _has_no_conflict(groups: dict[int, list[float]]) -> bool:
    return not any(map(differ, groups.values()))


def _has_repeats(groups: dict[int, list[float]]) -> bool:
    return sum(len(values) > 1 for values in groups.values()) > 1


def _numbered_across_epochs(logged: Logged) -> list[int]:
    """Return the steps, with each epoch's going on from the one before if the counter starts again."""
    epochs = [context.epoch for context in logged.all_contexts() if context.epoch is not None]
    if len(epochs) < len(logged.keys):
        return logged.keys
    steps_of: dict[int, list[int]] = {}
    for epoch, step in zip(epochs, logged.keys, strict=True):
        steps_of.setdefault(epoch, []).append(step)
    ranges = {epoch: (min(steps), max(steps)) for epoch, steps in sorted(steps_of.items())}
    offsets = dict.fromkeys(ranges, 0)
    for earlier, later in itertools.pairwise(ranges):
        (old_first, old_last), (first, _) = ranges[earlier], ranges[later]
        offsets[later] = offsets[earlier]
        if first < old_last or first == old_first:
            offsets[later] += old_last + 1 if first == 0 else old_last
    if not any(offsets.values()):
        return logged.keys
    return [step + offsets[epoch] for epoch, step in zip(epochs, logged.keys, strict=True)]


def _refuse_mixed_rows(name: str, steps: list[int], values: list[float], contexts: list[RowContext]) -> None:
    """Refuse a step whose values come from rows of different sorts, such as training and validation."""
    varying = differing_tags(contexts)
    if not varying:
        return
    places: dict[int, list[int]] = {}
    for index, step in enumerate(steps):
        places.setdefault(step, []).append(index)
    most_tag_values = _TAG_VALUES_PER_VALUE * max(map(len, places.values()))
    for step, indexes in places.items():
        if not differ([values[index] for index in indexes]):
            continue
        for tag, seen in differing_tags(contexts[index] for index in indexes).items():
            if len(varying[tag]) <= most_tag_values:
                raise _mixed_rows(name, step, tag, seen)


def _mixed_rows(name: str, step: int, tag: str, seen: list[str]) -> Ambiguous:
    message = f"'{name}' has several values at step {step}, from "
    if tag == PHASE_OF_LINE:
        return Ambiguous(
            f"{message}different sorts of lines ({some(seen, 4)})",
            "Make the pattern match one sort. To judge another too, add a pattern with other group names.",
        )
    first = next(filter(None, seen))
    return Ambiguous(
        f"{message}rows that differ in '{tag}' ({some((value or 'none' for value in seen), 4)})",
        f"To judge one sort, add 'METRIC_SOURCE: {{where: {{{tag}: {first}}}}}'. "
        f"To judge each, add 'METRIC_SOURCE: {{label: {tag}}}' and name it as in '{first}/{name}'.",
    )


def _without_superseded(
    steps: list[int], values: list[float], contexts: list[RowContext], evidence: RestartEvidence
) -> tuple[list[int], int | None]:
    """Return the indexes of the values that no restart replaced, and the first step that one changed."""
    counts = Counter(steps)
    if len(set(counts.values())) == 1 and not any(context.launch for context in contexts):
        return list(range(len(steps))), None  # as ranks log, in whatever order
    ordered = sorted(counts)
    last_index = {step: index for index, step in enumerate(steps)}
    held: dict[int, list[int]] = {}
    replaced: list[tuple[int, int, list[int]]] = []
    furthest = ordered[0]
    for index, step in enumerate(steps):
        if index and step < steps[index - 1]:
            place = bisect_left(ordered, step)
            # A rank that only lags finds a step that still lacks its value.
            # A restart may also begin between two steps that were logged.
            known = next((old for old in ordered[place : place + _STEPS_SOUGHT] if old in held), step)
            is_complete = len(held.get(known, ())) >= len(held.get(ordered[0], ())) > 0
            is_new_launch = contexts[index].launch != contexts[index - 1].launch
            goes_further = ordered[-1] > furthest and last_index[ordered[-1]] > index
            # Epochs and evaluations begin at the first or second logged step, and checkpoints later.
            is_from_checkpoint = place > 1 or (place == 1 and is_new_launch)
            is_restart = goes_further and (is_from_checkpoint or is_new_launch or evidence.loss_repeats)
            if is_complete and (is_restart or (is_from_checkpoint and is_new_launch)):
                again = [old for old in ordered[place : bisect_right(ordered, furthest)] if old in held]
                if all(last_index[old] >= index for old in again):
                    replaced += [(step, old, held.pop(old)) for old in again]
                    furthest = step
        held.setdefault(step, []).append(index)
        furthest = max(furthest, step)

    def numbers(indexes: list[int]) -> set[float]:
        return {values[index] for index in indexes}

    changed = [start for start, step, old in replaced if not numbers(old) <= numbers(held[step])]
    return sorted(itertools.chain(*held.values())), min(changed, default=None)


def _refuse_unless_ranks(
    name: str, steps: list[int], values: list[float], traits: Traits, evidence: RestartEvidence
) -> None:
    """Refuse steps with several values, unless they are logged as ranks would log them."""
    groups = _grouped(steps, values)
    conflicts = [step for step, numbers in groups.items() if differ(numbers)]
    if not conflicts:
        return
    passes = _passes(steps, values)
    if passes:
        have_same_steps = all(one.keys() == passes[0].keys() for one in passes)
        if have_same_steps and not evidence.loss_goes_on:
            return  # ranks that each wrote their buffer when they ended
    elif _has_even_counts(groups):
        return
    went_back = next(((old, new) for old, new in itertools.pairwise(steps) if new < old), None)
    if went_back:
        message = "'{}' goes back from step {} to step {}, and nothing shows a restart".format(
            name, *went_back
        )
        raise Ambiguous(message, f"{NUMBER_IN_ORDER} {_OTHER_WAYS}")
    if traits.worst:
        return  # a step was timed twice, and the worse time hides nothing
    for step in conflicts:
        if not math.isclose(min(groups[step]), max(groups[step]), rel_tol=_ROUNDING):
            message = f"'{name}' has {len(groups[step])} values at step {step}, but not at other steps"
            raise Ambiguous(message, f"{NUMBER_IN_ORDER} Or log the further value under another name.")


def _passes(steps: list[int], values: list[float]) -> list[dict[int, list[float]]]:
    """Return the values of each pass, if the log goes through its steps several times from the start."""
    starts = [0, *(index for index in range(1, len(steps)) if steps[index] < steps[index - 1])]
    beginning = sorted(set(steps))[:2]  # the first step is often logged out of turn, and only once
    if len(starts) == 1 or any(steps[start] not in beginning for start in starts):
        return []
    ends = [*starts[1:], len(steps)]
    passes = [_grouped(steps[start:end], values[start:end]) for start, end in zip(starts, ends, strict=True)]
    # Ranks that start a moment apart go back too, but then share the steps that follow.
    is_interleaved = len(set(Counter(steps).values())) == 1 and any(
        one.keys() != passes[0].keys() for one in passes
    )
    return [] if is_interleaved else passes


def _are_apart(passes: list[dict[int, list[float]]]) -> bool:
    """Say whether two passes have values in different ranges, which the ranks of one training do not."""
    ranges = []
    for one in passes:
        numbers = sorted(filter(math.isfinite, itertools.chain(*one.values())))
        outliers = len(numbers) // 10
        if len(one) > 2 and differ(numbers):
            ranges.append((numbers[outliers], numbers[-1 - outliers]))
    return bool(ranges) and max(low for low, _ in ranges) > min(high for _, high in ranges)


def _has_even_counts(groups: dict[int, list[float]]) -> bool:
    """Say whether steps have as many values each, but for a garbled line or a rank that ended early."""
    counts = [len(groups[step]) for step in sorted(groups)]
    most = max(counts)
    if 2 * counts.count(most) < len(counts):
        return False
    last_complete = len(counts) - counts[::-1].index(most)
    gaps = sum(count < most for count in counts[:last_complete])
    return gaps <= (len(counts) + 5) // 10
