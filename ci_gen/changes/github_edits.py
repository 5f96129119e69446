"""Compares two versions of the GitHub workflows, as far as they concern the jobs that run ci-gen."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator

from ci_gen.changes import harmless
from ci_gen.changes.ci_keywords import keyword_conclusions
from ci_gen.changes.edits import Edit, find_edits
from ci_gen.changes.findings import Conclusion, Effect, ReviewFinding, classify, not_weaker, weaker
from ci_gen.changes.github_workflow import events_of, jobs_of, relevant_jobs, used_files
from ci_gen.changes.pipeline_yaml import (
    Document,
    PipelineFiles,
    UnreadableFile,
    mentions_ci_gen,
    unreadable_finding,
)

_WORKFLOW_FILE = re.compile(r"\.github/workflows/[^/]+")
# The keys that can have `continue-on-error`: a job, a job's step, and a composite action's step.
_JOB_AND_STEP_KEYS = ("jobs/*", "jobs/*/steps/*", "runs/steps/*")


def github_findings(old: PipelineFiles, new: PipelineFiles) -> Iterator[ReviewFinding]:
    """Compare each workflow that runs ci-gen, and the local actions and workflows that it uses for that."""
    workflows = {*_workflow_names(old), *_workflow_names(new)}
    used = _files_used_for_ci_gen(workflows, old, new)
    for name in sorted(workflows | used):
        try:
            yield from _file_findings(name, old, new, is_used=name in used)
        except UnreadableFile as error:
            is_edited = old.content(error.name) != new.content(error.name)
            if is_edited and (name in used or _may_run_ci_gen(name, old)):
                yield unreadable_finding(error.name)


def _workflow_names(files: PipelineFiles) -> list[str]:
    return [name for name in files.names if _WORKFLOW_FILE.fullmatch(name)]


def _files_used_for_ci_gen(workflows: Iterable[str], old: PipelineFiles, new: PipelineFiles) -> set[str]:
    """Return the local actions and workflows that a job which concerns ci-gen uses, in either revision."""
    used = set()
    for name in workflows:
        try:
            for files in (old, new):
                workflow = files.document(name)
                jobs = jobs_of(workflow)
                relevant = [jobs[job_name] for job_name in relevant_jobs(workflow, files)]
                used |= used_files(relevant, files)
        except UnreadableFile:
            continue  # It is reported when the workflow itself is compared.
    return used


def _may_run_ci_gen(name: str, files: PipelineFiles) -> bool:
    """Return whether a workflow runs ci-gen. If it is not valid YAML, go by whether its text mentions it."""
    try:
        return bool(relevant_jobs(files.document(name), files))
    except UnreadableFile:
        return mentions_ci_gen(files.content(name))


def _file_findings(
    name: str, old: PipelineFiles, new: PipelineFiles, is_used: bool
) -> Iterator[ReviewFinding]:
    """Compare one workflow or action. `is_used` says that a job which concerns ci-gen uses this file."""
    before = old.document(name)
    after = new.document(name)
    old_relevant = relevant_jobs(before, old)
    new_relevant = relevant_jobs(after, new)

    concerned_ci_gen = bool(before) and (bool(old_relevant) or is_used)
    if not concerned_ci_gen:
        if new_relevant:
            yield ReviewFinding(name, "the workflow now runs ci-gen", Effect.NOT_WEAKER)
        return
    if not after:
        # For a removed file that was only used, the edit to the job that used it is listed.
        if old_relevant:
            yield _removal_finding(name, old, new)
        return

    if old_relevant:
        compared_jobs = old_relevant | new_relevant
    else:
        compared_jobs = {*jobs_of(before), *jobs_of(after)}  # The file is used, so all of it matters.
    yield from _edit_findings(name, before, after, compared_jobs)


def _edit_findings(
    name: str, before: Document, after: Document, compared_jobs: set[str]
) -> Iterator[ReviewFinding]:
    """Compare two versions of a file: its top-level settings, and the jobs in `compared_jobs`."""
    new_jobs = jobs_of(after)
    kept_jobs = compared_jobs.intersection(jobs_of(before), new_jobs)
    for job in sorted(compared_jobs - kept_jobs):
        if job in new_jobs:
            yield ReviewFinding(name, f"the job {job} is new", Effect.UNKNOWN)
        else:
            yield ReviewFinding(name, f"the job {job} is no longer in the workflow", Effect.WEAKER)

    edits = list(find_edits(_comparable_settings(before, kept_jobs), _comparable_settings(after, kept_jobs)))
    conclusions = [
        *_compare_events(events_of(before), events_of(after), edits),
        *keyword_conclusions(edits, *_JOB_AND_STEP_KEYS),
    ]
    yield from classify(name, edits, conclusions, harmless.GITHUB_WORKFLOW)


def _removal_finding(name: str, old: PipelineFiles, new: PipelineFiles) -> ReviewFinding:
    """Return the finding for a removed workflow. It is harmless if a new file has the same settings."""
    for other_name in _workflow_names(new):
        if other_name not in old.names and new.document(other_name) == old.document(name):
            return ReviewFinding(name, f"renamed to {other_name}", Effect.NOT_WEAKER)
    return ReviewFinding(name, "the pipeline file is gone", Effect.WEAKER)


def _comparable_settings(workflow: Document, job_names: Collection[str]) -> Document:
    """Return a workflow with only these jobs, and with its events as a map."""
    jobs = {name: job for name, job in jobs_of(workflow).items() if name in job_names}
    return workflow | {"on": events_of(workflow), "jobs": jobs}


def _compare_events(old: Document, new: Document, edits: Collection[Edit]) -> Iterator[Conclusion]:
    """Conclude that a workflow is weaker if fewer events start it, and usually not weaker if more do."""
    for event in old:
        if event not in new:
            yield weaker(f"the workflow no longer runs on {event}", ("on", event))

    for event in new:
        if event in old:
            continue
        effect = Effect.NOT_WEAKER
        if event == "pull_request_target":
            # This event tests the target branch, under the name of the pull request's own check.
            effect = Effect.UNKNOWN
        key = ("on", event)
        yield Conclusion(effect, f"the workflow now also runs on {event}", (key,))

    for edit in edits:
        adds_schedule = edit.key == ("on", "schedule") and not edit.before
        if adds_schedule:
            yield not_weaker(edit)
