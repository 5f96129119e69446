"""An explanation, as text and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ci_gen.base.scalars import counted
from ci_gen.base.text import some
from ci_gen.explain import wording
from ci_gen.explain.hunks import Hunk
from ci_gen.explain.inputs import changed_inputs
from ci_gen.explain.logs import LogDifference, first_log_difference
from ci_gen.explain.search import Explanation, Subject
from ci_gen.explain.tensors import TensorDifference

_SHOWN_HUNK_LINES = 10
_SHOWN_WIDTH = 200  # of a line of a log or a diff


def heading(job_id: str, found: Explanation) -> str:
    good, bad = found.good.version.name, found.bad.version.name
    if found.subject is Subject.RESUME:
        return f"{job_id}: the resumed run against the uninterrupted one, in {bad}"
    if found.subject is Subject.REPEATS:
        return f"{job_id}: two runs of {bad}"
    return f"{job_id}: {good} against {bad}"


def answer_lines(found: Explanation) -> Iterator[str]:
    if found.subject is Subject.VERSIONS:
        yield from _input_lines(found)
    if found.subject is Subject.REPEATS and found.differs:
        yield "The job is not reproducible: the same code differs from itself."
    yield from _difference_lines(found)
    if found.unblamed:
        yield f"{found.unblamed.name} is not reproducible either, so this says nothing about the change."
    if found.has_become_noisy:
        yield "The change has also made the job differ from itself. The good version is reproducible."
    elif found.later_noise:
        yield f"A control run is identical up to there. It differs at {wording.position(found.later_noise)}."
    elif found.control and found.differs:
        yield "A control run gave the same values again, so the change is the cause."
    yield from _log_lines(_log_difference(found))
    if found.hunks is not None:
        yield from _hunk_lines(found.hunks, found.all_hunks)


def answer_json(job_id: str, found: Explanation, runs: int) -> dict[str, Any]:
    good, bad, value, log = found.good, found.bad, found.value, _log_difference(found)
    is_reproducible = None
    if found.control or found.subject is Subject.REPEATS:
        is_noisy = found.has_become_noisy or found.later_noise or found.subject is Subject.REPEATS
        is_reproducible = not (is_noisy and found.differs)
    not_restored = None
    if found.subject is Subject.RESUME and found.tensor:
        not_restored = wording.state_not_restored(found.tensor)
    return {
        "id": job_id,
        "compared": found.subject.value,
        "good": None if good.version.is_working_tree else good.version.commit,
        "bad": None if bad.version.is_working_tree else bad.version.commit,
        "first_difference": _tensor_json(found.tensor) if found.tensor else None,
        "first_value": vars(value) if value else None,
        "first_log_line": vars(log) if log else None,
        "changed_inputs": changed_inputs(good, bad),
        "reproducible": is_reproducible,
        "not_restored": not_restored,
        "coverage": list(wording.coverage(good, bad)),
        "hunks": [
            {"file": hunk.file, "start": hunk.start, "lines": hunk.lines} for hunk in found.hunks or ()
        ],
        "runs": runs,
    }


def _tensor_json(difference: TensorDifference) -> dict[str, Any]:
    return {
        "step": difference.shown_step,
        "rank": difference.rank,
        "phase": difference.phase,
        "name": difference.place.name,
        "file": difference.place.file or None,
        "size": difference.size,
    }


def _input_lines(found: Explanation) -> Iterator[str]:
    changes = changed_inputs(found.good, found.bad)
    if changes:
        yield f"Besides the code, these inputs differ: {some(changes, 8)}"
    else:
        yield "Same arguments, variables, packages and hardware."
    for note in found.good.spec.notes:
        yield f"Note: {note}."


def _difference_lines(found: Explanation) -> Iterator[str]:
    good, bad, tensor, value = found.good, found.bad, found.tensor, found.value
    coverage = list(wording.coverage(good, bad))
    if tensor:
        yield f"First difference: {wording.position(tensor)}"
        yield from (f"  {line}" for line in wording.tensor_lines(tensor))
        if found.subject is Subject.RESUME:
            yield f"Not restored: {wording.state_not_restored(tensor)}."
        yield from coverage[1:]
    else:
        if good.programs and bad.programs and (found.subject is not Subject.RESUME or bad.programs[1:]):
            yield "The tensors that were traced are identical."
        yield from coverage

    if value and not tensor:
        before, after = ("not logged" if one is None else one for one in (value.good, value.bad))
        yield f"First metric that differs: {value.metric} at step {value.step}, {before} -> {after}"
    elif not tensor and good.values and bad.values and found.subject is not Subject.RESUME:
        yield "The metrics are identical, apart from timings and memory."
    for run in (bad,) if good is bad else (good, bad):
        if run.failure and (run.has_crashed or not tensor):
            yield f"The run of {run.version.name} {'crashed' if run.has_crashed else 'is red'}: {run.failure}"


def _log_difference(found: Explanation) -> LogDifference | None:
    """Without a control run, nothing would tell a meaningful difference from noise."""
    if found.subject is not Subject.VERSIONS or found.control is None:
        return None
    return first_log_difference(found.good.log, found.bad.log, found.control.log)


def _log_lines(difference: LogDifference | None) -> Iterator[str]:
    if difference is None:
        return
    yield "First difference in the logs:"
    for sign, line in (("-", difference.good), ("+", difference.bad)):
        if line is not None:
            yield f"  {sign} {line[:_SHOWN_WIDTH]}"


def _hunk_lines(hunks: Sequence[Hunk], all_hunks: int) -> Iterator[str]:
    if not hunks:
        yield "No hunk of this repository's own files causes it. Look at the submodules."
        return
    verb = "causes it" if len(hunks) == 1 else "cause it together"
    yield f"{len(hunks)} of {counted(all_hunks, 'hunk')} {verb}:"
    for hunk in hunks:
        yield f"  {hunk.file} (the whole file)" if hunk.is_whole_file else f"  {hunk.file}:{hunk.start}"
        lines = hunk.text.splitlines()
        yield from (f"    {line[:_SHOWN_WIDTH]}" for line in lines[:_SHOWN_HUNK_LINES])
        if len(lines) > _SHOWN_HUNK_LINES:
            yield f"    and {counted(len(lines) - _SHOWN_HUNK_LINES, 'more line')}"
