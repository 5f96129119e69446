"""Works out what a user wants explained, from the command line and the job's latest result."""

from __future__ import annotations

import logging
import shutil
from dataclasses import dataclass

from ci_gen.base.errors import InputError, bad_input, shown
from ci_gen.base.snapshot import Snapshot
from ci_gen.clusters.hosts.host import FolderBusy
from ci_gen.clusters.hosts.local import THIS_MACHINE
from ci_gen.explain import search
from ci_gen.explain.runs import CodeVersion, TracingRunner
from ci_gen.explain.search import Explanation, Subject
from ci_gen.results.folder import JobFolder, create_results_folder
from ci_gen.results.result import Cause, Result

logger = logging.getLogger(__name__)

_DEFAULT_LAST_STEP = 8  # most changes show in the first steps


@dataclass(frozen=True)
class ExplainQuestion:
    """What the command line asks of `ci-gen explain`."""

    good: CodeVersion
    bad: CodeVersion
    is_good_given: bool  # if so, the user asks about the versions, whatever else is wrong
    resume_step: int | None  # of a resume test
    wants_hunks: bool


def answer_question(question: ExplainQuestion, runner: TracingRunner) -> Explanation:
    """Make the runs that answer the question. Raise if another command is explaining the same job."""
    create_results_folder(runner.project.config.results)
    try:
        with THIS_MACHINE.lock(runner.folder):
            _remove_earlier_runs(runner)
            explanation = _explain(question, runner)
            if question.wants_hunks and explanation.subject is Subject.VERSIONS and explanation.differs:
                return search.with_hunks(runner, explanation)
            return explanation
    except FolderBusy:
        raise bad_input(f"this job is being explained already, in {shown(runner.folder)}", "Wait.") from None


def _remove_earlier_runs(runner: TracingRunner) -> None:
    for run_folder in runner.folder.glob("run-*"):
        # One that is still on the cluster keeps its record, by which the launcher ends it.
        if not JobFolder.of(run_folder, runner.job.id).submission_file.exists():
            shutil.rmtree(run_folder)


def _explain(question: ExplainQuestion, runner: TracingRunner) -> Explanation:
    """Compare what is most likely to be wrong: the resumed run, two repeats, or the two versions."""
    good = question.good
    bad = question.bad
    latest = _latest_result(runner)
    last_step = _initial_step_limit(latest)

    if _have_same_files(good, bad, runner.working_tree):
        if question.resume_step:
            logger.debug("explaining the resumed run, since both versions have the same files")
            return search.explain_resume(runner, bad, question.resume_step)
        runner.say(f"{bad.name} has the same files as {good.name}, so it is compared with itself.")
        return search.explain_repeats(runner, bad, last_step)

    asks_about_versions = question.is_good_given or question.wants_hunks
    if not asks_about_versions:
        explanation = _explain_bad_version_alone(question, runner, latest, last_step)
        if explanation:
            return explanation

    logger.debug("comparing %s with %s, at first up to step %d", good.name, bad.name, last_step)
    explanation = search.explain_versions(runner, good, bad, last_step)
    has_same_numbers = not explanation.tensor and not explanation.value
    has_unexplained_failure = has_same_numbers and explanation.bad.failure is not None
    if question.resume_step and question.is_good_given and not question.wants_hunks:
        if has_unexplained_failure:
            logger.debug("explaining the resumed run, since the bad version fails with the same numbers")
            return search.explain_resume(runner, bad, question.resume_step)
    return explanation


def _explain_bad_version_alone(
    question: ExplainQuestion, runner: TracingRunner, latest: Result | None, last_step: int
) -> Explanation | None:
    """Return how the bad version differs from itself, after a resume or between repeats, if it does."""
    if question.resume_step:
        logger.debug("checking the resumed run first, since this is a resume test")
        explanation = search.explain_resume(runner, question.bad, question.resume_step)
        if explanation.differs:
            return explanation
    if latest and latest.cause is Cause.NOT_REPRODUCIBLE:
        logger.debug("comparing two repeats first, since the latest result was not reproducible")
        explanation = search.explain_repeats(runner, question.bad, last_step)
        if explanation.differs:
            return explanation
    return None


def _latest_result(runner: TracingRunner) -> Result | None:
    """Return the job's latest ordinary result, or None if it has no readable one."""
    try:
        return JobFolder.of(runner.project.config.results, runner.job.id).last_result()
    except InputError:
        return None


def _initial_step_limit(latest: Result | None) -> int:
    """Return the step up to which the first runs go. A tensor differs no later than a metric does."""
    if latest is None:
        return _DEFAULT_LAST_STEP
    failing_steps = []
    for verdict in latest.verdicts:
        for failure in verdict.failures:
            step = failure.difference.begins if failure.difference else failure.first_bad
            if isinstance(step, int):
                failing_steps.append(step)
    if not failing_steps:
        return _DEFAULT_LAST_STEP
    return max(min(failing_steps) + 1, 2)  # A trainer may count its steps from 0.


def _have_same_files(good: CodeVersion, bad: CodeVersion, working_tree: Snapshot) -> bool:
    good_files = working_tree.files_at(good.commit)
    if bad.is_working_tree:
        return good_files == working_tree.files
    return good_files == working_tree.files_at(bad.commit)
