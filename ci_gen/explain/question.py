"""Works out what a user wants explained, from the command line and the job's latest result."""

from __future__ import annotations

import contextlib
import shutil
from dataclasses import dataclass

from ci_gen.base.errors import InputError, bad_input, shown
from ci_gen.clusters.hosts.host import Busy
from ci_gen.clusters.hosts.local import HERE
from ci_gen.explain import search
from ci_gen.explain.runs import CodeVersion, Runner
from ci_gen.explain.search import Explanation, Subject
from ci_gen.results.folder import JobFolder, create_results_folder
from ci_gen.results.result import Cause, Result


@dataclass(frozen=True)
class ExplainQuestion:
    good: CodeVersion
    bad: CodeVersion
    is_good_given: bool  # then the user asks about the versions, whatever else is wrong
    resume_step: int | None  # of a resume test
    wants_hunks: bool


def answer(question: ExplainQuestion, runner: Runner) -> Explanation:
    create_results_folder(runner.project.config.results)
    try:
        with HERE.lock(runner.folder):
            for earlier in runner.folder.glob("run-*"):
                # One that is still on the cluster keeps its record, by which the launcher ends it.
                if not JobFolder.of(earlier, runner.job.id).submission_file.exists():
                    shutil.rmtree(earlier)
            found = _find(question, runner)
            if question.wants_hunks and found.subject is Subject.VERSIONS and found.differs:
                return search.with_hunks(runner, found)
            return found
    except Busy:
        raise bad_input(f"this job is being explained already, in {shown(runner.folder)}", "Wait.") from None


def _find(question: ExplainQuestion, runner: Runner) -> Explanation:
    good, bad = question.good, question.bad
    latest = _latest_result(runner)
    last_step = _last_step(latest)
    is_same_code = _has_same_files(good, bad, runner)
    asks_for_versions = (question.is_good_given or question.wants_hunks) and not is_same_code

    if question.resume_step and not asks_for_versions:
        found = search.explain_resume(runner, bad, question.resume_step)
        if found.differs or is_same_code:
            return found
    was_noisy = latest is not None and latest.cause is Cause.NOT_REPRODUCIBLE
    if is_same_code:
        runner.say(f"{bad.name} has the same files as {good.name}, so it is compared with itself.")
    if is_same_code or (was_noisy and not asks_for_versions):
        found = search.explain_repeats(runner, bad, last_step)
        if found.differs or is_same_code:
            return found

    found = search.explain_versions(runner, good, bad, last_step)
    is_only_red = not (found.tensor or found.value) and found.bad.failure is not None
    if question.resume_step and asks_for_versions and not question.wants_hunks and is_only_red:
        return search.explain_resume(runner, bad, question.resume_step)
    return found


def _latest_result(runner: Runner) -> Result | None:
    with contextlib.suppress(InputError):
        return JobFolder.of(runner.project.config.results, runner.job.id).last_result()
    return None


def _last_step(latest: Result | None) -> int:
    """Return the step up to which the first runs go. A tensor differs no later than a metric does."""
    failures = [metric for verdict in latest.verdicts for metric in verdict.failures] if latest else []
    steps = [metric.difference.begins if metric.difference else metric.first_bad for metric in failures]
    known = [step for step in steps if isinstance(step, int)]
    if not known:
        return search.USUAL_LAST_STEP
    return max(min(known) + 1, 2)  # a trainer may count its steps from 0


def _has_same_files(good: CodeVersion, bad: CodeVersion, runner: Runner) -> bool:
    tree = runner.working_tree
    return tree.files_at(good.commit) == (tree.files if bad.is_working_tree else tree.files_at(bad.commit))
