"""Writes an explanation as text and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ci_gen.base.records import to_json
from ci_gen.base.scalars import counted
from ci_gen.base.text import list_some
from ci_gen.explain import wording
from ci_gen.explain.hunks import Hunk
from ci_gen.explain.inputs import changed_inputs
from ci_gen.explain.logs import LogDifference, excerpt, first_log_difference
from ci_gen.explain.runs import CodeVersion
from ci_gen.explain.search import Explanation, Subject
from ci_gen.explain.tensors import TensorDifference

_MAX_HUNK_LINES = 10
_MAX_LINE_WIDTH = 200  # of a line of a log or a diff


def heading(job_id: str, explanation: Explanation) -> str:
    """Return the line that says which two runs were compared."""
    good = explanation.good.version.name
    bad = explanation.bad.version.name
    if explanation.subject is Subject.RESUME:
        return f"{job_id}: the resumed run against the uninterrupted one, in {bad}"
    if explanation.subject is Subject.REPEATS:
        return f"{job_id}: two runs of {bad}"
    return f"{job_id}: {good} against {bad}"


def answer_lines(explanation: Explanation) -> Iterator[str]:
    """Yield the lines of the explanation that follow its heading."""
    if explanation.subject is Subject.VERSIONS:
        yield from _input_lines(explanation)
    if explanation.subject is Subject.REPEATS and explanation.differs:
        yield "The job is not reproducible: the same code differs from itself."

    if explanation.tensor:
        yield from _tensor_lines(explanation, explanation.tensor)
    else:
        yield from _lines_without_tensor(explanation)
    yield from _failure_lines(explanation)
    yield from _control_lines(explanation)
    yield from _log_lines(explanation)
    if explanation.hunks is not None:
        yield from _hunk_lines(explanation.hunks, explanation.hunk_count)


def _input_lines(explanation: Explanation) -> Iterator[str]:
    changes = changed_inputs(explanation.good, explanation.bad)
    if changes:
        yield f"Besides the code, these inputs differ: {list_some(changes, 8)}"
    else:
        yield "Same arguments, variables, packages and hardware."
    for note in explanation.good.spec.notes:
        yield f"Note: {note}."


def _tensor_lines(explanation: Explanation, difference: TensorDifference) -> Iterator[str]:
    """Yield where the first tensor differs and how, and what the traces left out."""
    yield f"First difference: {wording.position(difference)}"
    for line in wording.tensor_lines(difference):
        yield f"  {line}"
    if difference.shown_step:
        yield "  (Steps here count the weight updates from 1. Your log may number them otherwise.)"
    if explanation.subject is Subject.RESUME:
        yield f"Not restored: {wording.state_not_restored(difference)}."
    _what_was_traced, *gaps = wording.coverage(explanation.good, explanation.bad)
    yield from gaps


def _lines_without_tensor(explanation: Explanation) -> Iterator[str]:
    """Yield what was traced and whether a metric differs, for runs in which no tensor does."""
    good = explanation.good
    bad = explanation.bad
    is_resume = explanation.subject is Subject.RESUME
    lacks_resumed_trace = is_resume and len(bad.programs) < 2
    if good.programs and bad.programs and not lacks_resumed_trace:
        yield "The tensors that were traced are identical."
    if (good.programs and bad.programs) or not (good.has_crashed or bad.has_crashed):
        yield from wording.coverage(good, bad)  # A crash explains well enough why nothing was traced.

    value = explanation.value
    if value:
        before = "not logged" if value.good is None else value.good
        after = "not logged" if value.bad is None else value.bad
        yield f"First metric that differs: {value.metric} at step {value.step}, {before} -> {after}"
    elif good.values and bad.values and not is_resume:
        yield "The metrics are identical, apart from timings and memory."


def _failure_lines(explanation: Explanation) -> Iterator[str]:
    """Yield which runs crashed, and also which failed if no tensor explains that."""
    runs = [explanation.good]
    if explanation.bad is not explanation.good:
        runs.append(explanation.bad)
    for run in runs:
        if not run.failure:
            continue
        if run.has_crashed:
            yield f"The run of {run.version.name} crashed: {run.failure}"
        elif not explanation.tensor:
            yield f"The run of {run.version.name} is red: {run.failure}"
    if all(run.has_crashed for run in runs) and not explanation.good.spec.case.kind.resumes:
        yield "Each version runs in a copy that lacks the files that git ignores."
        yield "If the job needs such files, such as its data, list them under 'linked_paths' in ci-gen.yaml."


def _control_lines(explanation: Explanation) -> Iterator[str]:
    """Yield what the control runs showed: whether the change is the cause, or noise."""
    noisy_good = explanation.noisy_good_version
    if noisy_good:
        yield f"{noisy_good.name} is not reproducible either, so this says nothing about the change."
    if explanation.has_become_noisy:
        yield "The change has also made the job differ from itself. The good version is reproducible."
    elif explanation.later_noise:
        position = wording.position(explanation.later_noise)
        yield f"A control run is identical up to there. It differs at {position}."
    elif explanation.control and explanation.differs:
        yield "A control run gave the same values again, so the change is the cause."


def _log_lines(explanation: Explanation) -> Iterator[str]:
    difference = _log_difference(explanation)
    if difference is None:
        return
    yield "First difference in the logs:"
    if difference.good is not None:
        yield f"  - {excerpt(difference.good, difference.bad, _MAX_LINE_WIDTH)}"
    if difference.bad is not None:
        yield f"  + {excerpt(difference.bad, difference.good, _MAX_LINE_WIDTH)}"


def _log_difference(explanation: Explanation) -> LogDifference | None:
    """Return the first difference in two versions' logs. It takes a control run to tell that from noise."""
    if explanation.subject is not Subject.VERSIONS or explanation.control is None:
        return None
    return first_log_difference(explanation.good.log, explanation.bad.log, explanation.control.log)


def _hunk_lines(hunks: Sequence[Hunk], hunk_count: int) -> Iterator[str]:
    """Yield the hunks that cause the difference, out of a diff that has `hunk_count`."""
    if not hunks:
        yield "No hunk of this repository's own files causes it. Look at the submodules."
        return
    verb = "causes it" if len(hunks) == 1 else "cause it together"
    yield f"{len(hunks)} of {counted(hunk_count, 'hunk')} {verb}:"
    for hunk in hunks:
        if hunk.is_whole_file:
            yield f"  {hunk.file} (the whole file)"
        else:
            yield f"  {hunk.file}:{hunk.start}"
        lines = hunk.text.splitlines()
        for line in lines[:_MAX_HUNK_LINES]:
            yield f"    {line[:_MAX_LINE_WIDTH]}"
        if len(lines) > _MAX_HUNK_LINES:
            yield f"    and {counted(len(lines) - _MAX_HUNK_LINES, 'more line')}"


def answer_json(job_id: str, explanation: Explanation, runs: int) -> dict[str, Any]:
    """Return the explanation as `--format json` prints it. `runs` is how many runs it took."""
    good = explanation.good
    bad = explanation.bad
    tensor = explanation.tensor
    value = explanation.value
    log_difference = _log_difference(explanation)

    not_restored = None
    if explanation.subject is Subject.RESUME and tensor:
        not_restored = wording.state_not_restored(tensor)
    hunks = []
    for hunk in explanation.hunks or ():
        hunks.append({"file": hunk.file, "start": hunk.start, "lines": hunk.lines})

    return {
        "id": job_id,
        "compared": explanation.subject.value,
        "good": _commit_json(good.version),
        "bad": _commit_json(bad.version),
        "first_difference": _tensor_json(tensor) if tensor else None,
        "first_value": to_json(value),
        "first_log_line": vars(log_difference) if log_difference else None,
        "changed_inputs": changed_inputs(good, bad),
        "reproducible": _is_reproducible(explanation),
        "not_restored": not_restored,
        "coverage": list(wording.coverage(good, bad)),
        "hunks": hunks,
        "runs": runs,
    }


def _commit_json(version: CodeVersion) -> str | None:
    if version.is_working_tree:
        return None
    return version.commit


def _tensor_json(difference: TensorDifference) -> dict[str, Any]:
    return {
        "step": difference.shown_step,
        "rank": difference.rank,
        "phase": difference.phase,
        "name": difference.place.name,
        "file": difference.place.file or None,
        "size": difference.relative_size,
    }


def _is_reproducible(explanation: Explanation) -> bool | None:
    """Return whether two runs of the same code were identical, or None if no code was run twice."""
    if explanation.subject is Subject.REPEATS:
        return not explanation.differs
    if explanation.control is None:
        return None
    if explanation.has_become_noisy or explanation.later_noise:
        return not explanation.differs
    return True
