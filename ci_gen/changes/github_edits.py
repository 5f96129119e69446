"""Compares two versions of the GitHub workflows, as far as they concern the jobs that run ci-gen."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from typing import Any

from ci_gen.base.scalars import as_list
from ci_gen.changes import harmless
from ci_gen.changes.ci_keywords import keyword_conclusions
from ci_gen.changes.edits import Edit, as_text, differences
from ci_gen.changes.findings import Conclusion, Effect, ReviewFinding, classify, not_weaker, weaker
from ci_gen.changes.pipeline_yaml import (
    Document,
    PipelineFiles,
    UnreadableFile,
    as_map,
    mentions_ci_gen,
    unreadable,
)

_WORKFLOW = re.compile(r"\.github/workflows/[^/]+")
_ALL_RESULTS = re.compile(r"\bneeds\.\*|\(needs\)")
_DESPITE_FAILURES = re.compile(r"always\(\)|cancelled\(\)")


def github_findings(old: PipelineFiles, new: PipelineFiles) -> Iterator[ReviewFinding]:
    """Compare each workflow that runs ci-gen, and the local actions and workflows that it uses for that."""
    workflows = sorted(filter(_WORKFLOW.fullmatch, {*old.names, *new.names}))
    used: set[str] = set()
    for name in workflows:
        try:
            for files in (old, new):
                workflow = files.document(name)
                jobs = _jobs(workflow)
                used |= _used_files([jobs[job] for job in _relevant_jobs(workflow, files)], files)
        except UnreadableFile:
            continue  # it is reported below
    for name in sorted({*workflows, *used}):
        try:
            yield from _file_findings(name, old, new, is_used=name in used)
        except UnreadableFile as error:
            is_edited = old.content(error.name) != new.content(error.name)
            if is_edited and (name in used or _may_run_ci_gen(name, old)):
                yield unreadable(error.name)


def _may_run_ci_gen(name: str, files: PipelineFiles) -> bool:
    try:
        return bool(_relevant_jobs(files.document(name), files))
    except UnreadableFile:
        return mentions_ci_gen(files.content(name))


def _file_findings(
    name: str, old: PipelineFiles, new: PipelineFiles, is_used: bool
) -> Iterator[ReviewFinding]:
    before, after = old.document(name), new.document(name)
    old_jobs, new_jobs = _jobs(before), _jobs(after)
    old_relevant, new_relevant = _relevant_jobs(before, old), _relevant_jobs(after, new)
    if not before or not (old_relevant or is_used):
        if new_relevant:
            yield ReviewFinding(name, "the workflow now runs ci-gen", Effect.NOT_WEAKER)
        return
    if not after:
        if old_relevant:  # otherwise the job that used it is listed
            yield _gone(name, old, new)
        return

    relevant = old_relevant | new_relevant if old_relevant else {*old_jobs, *new_jobs}
    kept = relevant.intersection(old_jobs, new_jobs)
    for job in sorted(relevant - kept):
        if job in new_jobs:
            yield ReviewFinding(name, f"the job {job} is new", Effect.UNKNOWN)
        else:
            yield ReviewFinding(name, f"the job {job} is no longer in the workflow", Effect.WEAKER)
    edits = list(differences(_settings(before, kept), _settings(after, kept)))
    conclusions = [
        *_triggers(_events(before), _events(after), edits),
        *keyword_conclusions(edits, "jobs/*", "jobs/*/steps/*", "runs/steps/*"),
    ]
    yield from classify(name, edits, conclusions, harmless.GITHUB_WORKFLOW)


def _gone(name: str, old: PipelineFiles, new: PipelineFiles) -> ReviewFinding:
    for other in filter(_WORKFLOW.fullmatch, new.names):
        if other not in old.names and new.document(other) == old.document(name):
            return ReviewFinding(name, f"renamed to {other}", Effect.NOT_WEAKER)
    return ReviewFinding(name, "the pipeline file is gone", Effect.WEAKER)


def _settings(workflow: Document, job_names: Collection[str]) -> Document:
    jobs = {name: job for name, job in _jobs(workflow).items() if name in job_names}
    return workflow | {"on": _events(workflow), "jobs": jobs}


def _jobs(workflow: Document) -> dict[str, Document]:
    return {name: as_map(job) for name, job in as_map(workflow.get("jobs")).items()}


def _events(workflow: Document) -> Document:
    """Return the filters of each event that starts the workflow. `on` may be a name, a list or a map."""
    events = workflow.get("on")
    if isinstance(events, dict):
        return {name: filters or {} for name, filters in events.items()}
    return {as_text(name): {} for name in as_list(events)}


def _triggers(old: Document, new: Document, edits: Collection[Edit]) -> Iterator[Conclusion]:
    for event in old:
        if event not in new:
            yield weaker(f"the workflow no longer runs on {event}", ("on", event))
    for event in new:
        if event in old:
            continue
        # This event tests the target branch, under the name of the pull request's own check.
        effect = Effect.UNKNOWN if event == "pull_request_target" else Effect.NOT_WEAKER
        yield Conclusion(effect, f"the workflow now also runs on {event}", (("on", event),))
    for edit in edits:
        if edit.key == ("on", "schedule") and not edit.before:
            yield not_weaker(edit)


def _relevant_jobs(workflow: Document, files: PipelineFiles) -> set[str]:
    """Return the jobs that mention ci-gen, those that read their results, and those that they wait for."""
    jobs = _jobs(workflow)
    relevant = set()
    for name, job in jobs.items():
        used = [_readable(file, files) for file in _used_files([job], files)]
        if mentions_ci_gen([name, job, used]):
            relevant.add(name)
    if not relevant and mentions_ci_gen([workflow.get("name"), workflow.get("env")]):
        return set(jobs)  # any of them may run it through a variable or a script
    while readers := {name for name in jobs.keys() - relevant if _reads_results(jobs[name], relevant)}:
        relevant |= readers

    pending = list(relevant)
    while pending:
        job = jobs[pending.pop()]
        # A job is skipped with any job that it needs, and a skipped check counts as passed.
        if not _DESPITE_FAILURES.search(as_text(job.get("if"))):
            needed = _needs(job).intersection(jobs) - relevant
            relevant |= needed
            pending += needed
    return relevant


def _needs(job: Document) -> set[str]:
    return set(map(as_text, as_list(job.get("needs"))))


def _reads_results(job: Document, others: set[str]) -> bool:
    """Say whether a job uses the outputs or the result of one of the others, as a matrix or a gate does."""
    needed = _needs(job) & others
    text = as_text(job)
    if needed and _ALL_RESULTS.search(text):
        return True
    return any(re.search(rf"\bneeds(\.|\[')({re.escape(name)})\b", text) for name in needed)


def _used_files(users: list[Document], files: PipelineFiles) -> set[str]:
    """Return the local workflows and actions that these jobs use, at any depth."""
    found: set[str] = set()
    pending: list[Any] = list(users)
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            pending += value.values()
            file = _local_file(as_text(value.get("uses")), files)
            if file and file not in found:
                found.add(file)
                pending.append(_readable(file, files))
    return found


def _readable(name: str, files: PipelineFiles) -> Document:
    try:
        return files.document(name)
    except UnreadableFile:
        return {}


def _local_file(uses: str, files: PipelineFiles) -> str | None:
    if not uses.startswith("./"):
        return None
    candidates = (os.path.normpath(f"{uses}/{ending}") for ending in ("", "action.yml", "action.yaml"))
    return next((name for name in candidates if name in files.names), None)
