"""Decides which runs an explanation needs, and what they show."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace

from ci_gen.base import git
from ci_gen.base.errors import InputError
from ci_gen.base.scalars import counted
from ci_gen.explain.hunks import Diff, Hunk, commit_working_tree
from ci_gen.explain.runs import CodeVersion, Runner, TracedRun
from ci_gen.explain.smallest import HunkOutcome, smallest_set
from ci_gen.explain.tensors import TensorDifference, first_after_resume, first_difference
from ci_gen.explain.values import ValueDifference, first_value_difference
from ci_gen.plan.spec import Tracing

USUAL_LAST_STEP = 8  # most changes show in the first steps
_GROWTH = 8  # of the last step, while the runs have not differed


class Subject(enum.Enum):
    """What the two runs are."""

    VERSIONS = "versions"
    REPEATS = "repeats"
    RESUME = "resume"


@dataclass(frozen=True)
class Explanation:
    subject: Subject
    good: TracedRun
    bad: TracedRun  # for a resume, the same job as `good`
    tensor: TensorDifference | None
    value: ValueDifference | None = None
    control: TracedRun | None = None  # the bad version once more
    later_noise: TensorDifference | None = None  # where that differs from itself, after the difference
    has_become_noisy: bool = False  # only the bad version differs from itself
    unblamed: CodeVersion | None = None  # a good version that nothing can be said about, for all the noise
    hunks: tuple[Hunk, ...] | None = None
    all_hunks: int = 0

    @property
    def has_other_ending(self) -> bool:
        """Whether just one of the runs crashed, or logged a value that is not finite."""
        if self.subject is Subject.RESUME:
            return self.bad.failure is not None
        return (self.good.failure is None) != (self.bad.failure is None)

    @property
    def differs(self) -> bool:
        return bool(self.tensor or self.value or self.has_other_ending)


def explain_versions(runner: Runner, good: CodeVersion, bad: CodeVersion, last_step: int) -> Explanation:
    """Compare two versions, and check with a control run that the change is to blame."""
    found = _run_until_different(runner, good, bad, last_step, Subject.VERSIONS)
    if not found.differs and found.bad.programs:
        return found
    tracing = _tracing_for(found)
    control = _compare(Subject.REPEATS, runner.run(bad, tracing, ", as a control"), found.bad)
    found = replace(found, control=control.good)
    if not control.differs:
        return found
    if found.tensor and control.tensor and control.tensor.order > found.tensor.order:
        return replace(found, later_noise=control.tensor)

    good_control = _compare(Subject.REPEATS, runner.run(good, tracing, ", as a control"), found.good)
    if good_control.differs:
        return replace(control, unblamed=good)
    return replace(found, has_become_noisy=True)


def explain_repeats(runner: Runner, version: CodeVersion, last_step: int) -> Explanation:
    return _run_until_different(runner, version, version, last_step, Subject.REPEATS)


def explain_resume(runner: Runner, version: CodeVersion, resume_step: int) -> Explanation:
    """Compare the resumed run with the uninterrupted one."""
    tracing = Tracing(resume_step=resume_step)
    run = runner.run(version, tracing)
    tensor = None
    if len(run.programs) > 1:
        tensor = first_after_resume(run.programs[0], run.programs[-1], resume_step)
    if tensor:
        control = runner.run(version, tracing, ", as a control")
        if first_difference(control.programs[:1], run.programs[:1]):
            return explain_repeats(runner, version, tensor.step)
    return Explanation(Subject.RESUME, run, run, tensor)


def with_hunks(runner: Runner, found: Explanation) -> Explanation:
    """Add a smallest set of the diff's hunks that causes the difference."""
    good, bad = found.good.version, found.bad.version
    bad_commit = commit_working_tree(runner.working_tree) if bad.is_working_tree else bad.commit
    diff = Diff(git.top_level(runner.project.config.root), good.commit, bad_commit)
    tracing = _tracing_for(found)

    def run(hunks: list[Hunk]) -> HunkOutcome:
        version = CodeVersion(f"{len(hunks)} of {counted(len(diff.hunks), 'hunk')}", diff.commit_with(hunks))
        try:
            outcome = _outcome(found, runner.run(version, tracing))
        except InputError:
            outcome = HunkOutcome.BROKEN  # its recipe or its model config is half changed
        runner.say(f"  {outcome.value}")
        return outcome

    # The commit lacks what was edited in a submodule, and so may not show the difference.
    has_submodules = bool(runner.working_tree.listing and runner.working_tree.listing.repositories[1:])
    is_in_doubt = has_submodules and bad.is_working_tree
    if not diff.hunks or (is_in_doubt and run(diff.hunks) is not HunkOutcome.DIFFERS):
        return replace(found, hunks=(), all_hunks=len(diff.hunks))
    return replace(found, hunks=tuple(smallest_set(diff.hunks, run)), all_hunks=len(diff.hunks))


def _run_until_different(
    runner: Runner, good: CodeVersion, bad: CodeVersion, last_step: int, subject: Subject
) -> Explanation:
    while True:
        tracing = Tracing(last_step)
        found = _compare(subject, runner.run(good, tracing), runner.run(bad, tracing))
        runs = (found.good, found.bad)
        if found.tensor or not any(run.was_stopped for run in runs) or any(run.has_crashed for run in runs):
            return found
        # Beyond a full trace, only the metrics can differ, and those need the whole run.
        can_go_on = all(run.was_stopped and "full" not in run.notes for run in runs)
        last_step = last_step * _GROWTH if can_go_on else 0


def _compare(subject: Subject, good: TracedRun, bad: TracedRun) -> Explanation:
    tensor = first_difference(good.programs, bad.programs)
    return Explanation(subject, good, bad, tensor, first_value_difference(good, bad))


def _tracing_for(found: Explanation) -> Tracing:
    """Have further runs stop after the step that differs."""
    if found.tensor and found.tensor.program == 0:
        return Tracing(last_step=found.tensor.step)
    return found.bad.spec.tracing or Tracing()


def _outcome(found: Explanation, trial: TracedRun) -> HunkOutcome:
    """Say whether a run with some of the hunks shows the very difference that was found."""
    seen = _compare(Subject.VERSIONS, found.good, trial)
    if found.tensor and found.has_become_noisy:
        is_same = seen.tensor is not None and seen.tensor.good is found.tensor.good
    elif found.tensor:
        # By its value, since a hunk that renames its module may be missing.
        is_same = seen.tensor is not None and seen.tensor.bad.hash == found.tensor.bad.hash
    elif found.value:
        is_same = seen.value is not None if found.has_become_noisy else seen.value == found.value
    else:
        is_same = trial.failure == found.bad.failure
    if is_same:
        return HunkOutcome.DIFFERS
    return HunkOutcome.BROKEN if trial.has_crashed else HunkOutcome.SAME
