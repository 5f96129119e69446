"""Decides which runs an explanation needs, and what they show.

A control run repeats a version. If the two runs of it differ, the job is noisy, and a difference between
two versions may not be the change's doing.
"""

from __future__ import annotations

import enum
import logging
from dataclasses import dataclass, replace

from ci_gen.base import git
from ci_gen.base.errors import InputError
from ci_gen.base.scalars import counted
from ci_gen.explain.hunks import Diff, Hunk, HunkOutcome, commit_working_tree, smallest_set
from ci_gen.explain.metrics import ValueDifference, first_value_difference
from ci_gen.explain.runs import CodeVersion, TracedRun, TracingRunner
from ci_gen.explain.tensors import TensorDifference, first_after_resume, first_difference
from ci_gen.plan.spec import Tracing

logger = logging.getLogger(__name__)

_STEP_GROWTH = 8  # while two runs have not differed, the next two are this many times as long
_NO_STEP_LIMIT = 0


class Subject(enum.Enum):
    """What the two runs are."""

    VERSIONS = "versions"  # of the good and the bad version
    REPEATS = "repeats"  # of the same version
    RESUME = "resume"  # the uninterrupted and the resumed run of one job


@dataclass(frozen=True)
class Explanation:
    """How two runs differ, and what further runs showed about the cause."""

    subject: Subject
    good: TracedRun
    bad: TracedRun  # for a resume, the same as `good`
    tensor: TensorDifference | None  # the first that differs
    value: ValueDifference | None = None  # the first metric that differs
    control: TracedRun | None = None  # the bad version once more
    later_noise: TensorDifference | None = None  # where the control differs, if that is after `tensor`
    has_become_noisy: bool = False  # only the bad version differs from itself
    noisy_good_version: CodeVersion | None = None  # set if both do, so that the change cannot be blamed
    hunks: tuple[Hunk, ...] | None = None  # those that cause the difference, if they were searched for
    hunk_count: int = 0  # of the complete diff

    @property
    def has_other_ending(self) -> bool:
        """Whether just one of the runs crashed, or logged a value that is not finite."""
        has_bad_failed = self.bad.failure is not None
        if self.subject is Subject.RESUME:
            return has_bad_failed
        has_good_failed = self.good.failure is not None
        return has_good_failed != has_bad_failed

    @property
    def differs(self) -> bool:
        """Whether the runs differ in a tensor, in a metric or in how they ended."""
        return bool(self.tensor or self.value or self.has_other_ending)


def explain_versions(
    runner: TracingRunner, good: CodeVersion, bad: CodeVersion, last_step: int
) -> Explanation:
    """Compare two versions, and check with control runs that the change is to blame."""
    explanation = _run_until_different(runner, good, bad, last_step, Subject.VERSIONS)
    # With no traces, the logs may still differ, and it takes a control run to compare those.
    if not explanation.differs and explanation.bad.programs:
        return explanation

    tracing = _tracing_for_further_runs(explanation)
    bad_control = runner.run(bad, tracing, is_control=True)
    bad_noise = _compare(Subject.REPEATS, bad_control, explanation.bad)
    explanation = replace(explanation, control=bad_control)
    if not bad_noise.differs:
        return explanation
    if explanation.tensor and bad_noise.tensor and bad_noise.tensor.order > explanation.tensor.order:
        return replace(explanation, later_noise=bad_noise.tensor)

    logger.debug("%s differs from itself, so checking whether %s does too", bad.name, good.name)
    good_control = runner.run(good, tracing, is_control=True)
    good_noise = _compare(Subject.REPEATS, good_control, explanation.good)
    if good_noise.differs:
        return replace(bad_noise, noisy_good_version=good)
    return replace(explanation, has_become_noisy=True)


def explain_repeats(runner: TracingRunner, version: CodeVersion, last_step: int) -> Explanation:
    """Compare two runs of the same version."""
    return _run_until_different(runner, version, version, last_step, Subject.REPEATS)


def explain_resume(runner: TracingRunner, version: CodeVersion, resume_step: int) -> Explanation:
    """Compare the resumed run with the uninterrupted one. If even that one is noisy, explain the noise."""
    tracing = Tracing(resume_step=resume_step)
    run = runner.run(version, tracing)
    tensor = None
    if len(run.programs) > 1:
        tensor = first_after_resume(run.programs[0], run.programs[-1], resume_step)
    if tensor:
        control = runner.run(version, tracing, is_control=True)
        if first_difference(control.programs[:1], run.programs[:1]):
            logger.debug("the uninterrupted run differs from itself, so resuming is not to blame")
            return explain_repeats(runner, version, tensor.step)
    return Explanation(Subject.RESUME, run, run, tensor)


def with_hunks(runner: TracingRunner, explanation: Explanation) -> Explanation:
    """Return the explanation with a smallest set of the diff's hunks that causes the difference."""
    good = explanation.good.version
    bad = explanation.bad.version
    bad_commit = bad.commit
    if bad.is_working_tree:
        bad_commit = commit_working_tree(runner.working_tree)
    diff = Diff(git.top_level(runner.project.config.root), good.commit, bad_commit)
    hunk_count = len(diff.hunks)
    tracing = _tracing_for_further_runs(explanation)

    def try_hunks(hunks: list[Hunk]) -> HunkOutcome:
        name = f"{len(hunks)} of {counted(hunk_count, 'hunk')}"
        version = CodeVersion(name, diff.commit_with(hunks))
        try:
            trial = runner.run(version, tracing)
            outcome = _outcome_of_trial(explanation, trial)
        except InputError:
            outcome = HunkOutcome.BROKEN  # Its recipe or its model config is half changed.
        runner.say(f"  {outcome.value}")
        return outcome

    without_culprit = replace(explanation, hunks=(), hunk_count=hunk_count)
    if not diff.hunks:
        return without_culprit
    listing = runner.working_tree.listing
    has_submodules = listing is not None and len(listing.repositories) > 1
    if has_submodules and bad.is_working_tree:
        # The commit lacks what was edited in a submodule, and so may not show the difference.
        if try_hunks(diff.hunks) is not HunkOutcome.DIFFERS:
            return without_culprit

    culprits = smallest_set(diff.hunks, try_hunks)
    return replace(explanation, hunks=tuple(culprits), hunk_count=hunk_count)


def _run_until_different(
    runner: TracingRunner, good: CodeVersion, bad: CodeVersion, last_step: int, subject: Subject
) -> Explanation:
    """Run both versions for ever more steps, until a tensor differs, one crashes or both finish."""
    while True:
        tracing = Tracing(last_step)
        runs = (runner.run(good, tracing), runner.run(bad, tracing))
        explanation = _compare(subject, *runs)
        if explanation.tensor or any(run.has_crashed for run in runs):
            return explanation
        if not any(run.was_stopped for run in runs):
            return explanation

        can_trace_more = all(run.was_stopped and "full" not in run.notes for run in runs)
        logger.debug("no tensor differs up to step %d; more can be traced: %s", last_step, can_trace_more)
        if can_trace_more:
            last_step *= _STEP_GROWTH
        else:
            # Beyond a full trace, only the metrics can differ, and those need the complete run.
            last_step = _NO_STEP_LIMIT


def _compare(subject: Subject, good: TracedRun, bad: TracedRun) -> Explanation:
    tensor = first_difference(good.programs, bad.programs)
    value = first_value_difference(good, bad)
    return Explanation(subject, good, bad, tensor, value)


def _tracing_for_further_runs(explanation: Explanation) -> Tracing:
    """Return a tracing that stops after the step that differs, or else the one that the bad run had."""
    tensor = explanation.tensor
    if tensor and tensor.program == 0:
        return Tracing(last_step=tensor.step)
    return explanation.bad.spec.tracing or Tracing()


def _outcome_of_trial(explanation: Explanation, trial: TracedRun) -> HunkOutcome:
    """Return how a run with some of the hunks went."""
    if _shows_same_difference(explanation, trial):
        return HunkOutcome.DIFFERS
    if trial.has_crashed:
        return HunkOutcome.BROKEN
    return HunkOutcome.SAME


def _shows_same_difference(explanation: Explanation, trial: TracedRun) -> bool:
    """Return whether a trial run differs from the good run in the very way that the bad run does.

    If the bad version is noisy, its values never recur, so it is enough to differ in the same place.
    """
    observed = _compare(Subject.VERSIONS, explanation.good, trial)
    if explanation.tensor:
        if observed.tensor is None:
            return False
        if explanation.has_become_noisy:
            return observed.tensor.good is explanation.tensor.good
        # By its value and not its name, since the trial may lack a hunk that renames its module.
        return observed.tensor.bad.hash == explanation.tensor.bad.hash
    if explanation.value:
        if observed.value is None:
            return False
        return explanation.has_become_noisy or observed.value.is_same_as(explanation.value)
    return trial.error == explanation.bad.error
