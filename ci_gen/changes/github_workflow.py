"""Reads a GitHub workflow's jobs and events, and finds the parts of it that concern ci-gen."""

from __future__ import annotations

import os
import re
from typing import Any

from ci_gen.base.scalars import as_list
from ci_gen.changes.edits import as_text
from ci_gen.changes.pipeline_yaml import Document, PipelineFiles, UnreadableFile, as_map, mentions_ci_gen

# An expression that reads the results of all needed jobs, such as `needs.*.result` or `toJSON(needs)`.
_READS_ALL_NEEDS = re.compile(r"\bneeds\.\*|\(needs\)")
# A condition under which a job runs even if a job that it needs failed or was skipped.
_RUNS_DESPITE_FAILURES = re.compile(r"always\(\)|! *cancelled\(\)")


def jobs_of(workflow: Document) -> dict[str, Document]:
    """Return a workflow's jobs by their ids."""
    jobs = as_map(workflow.get("jobs"))
    return {name: as_map(job) for name, job in jobs.items()}


def events_of(workflow: Document) -> Document:
    """Return the filters of each event that starts the workflow. `on` may be a name, a list or a map."""
    events = workflow.get("on")
    if isinstance(events, dict):
        return {name: filters or {} for name, filters in events.items()}
    return {as_text(name): {} for name in as_list(events)}


def relevant_jobs(workflow: Document, files: PipelineFiles) -> set[str]:
    """Return the jobs that mention ci-gen, those that read their results, and those that they wait for."""
    jobs = jobs_of(workflow)
    relevant = {name for name, job in jobs.items() if _job_mentions_ci_gen(name, job, files)}
    if not relevant and mentions_ci_gen([workflow.get("name"), workflow.get("env")]):
        return set(jobs)  # Any of them may run it through a variable or a script.
    relevant = _with_result_readers(relevant, jobs)
    return _with_needed_jobs(relevant, jobs)


def used_files(jobs: list[Document], files: PipelineFiles) -> set[str]:
    """Return the repository's own workflows and actions that these jobs name under `uses`, at any depth."""
    used: set[str] = set()
    pending: list[Any] = list(jobs)
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending.extend(value)
        elif isinstance(value, dict):
            pending.extend(value.values())
            file = _local_file(as_text(value.get("uses")), files)
            if file and file not in used:
                used.add(file)
                pending.append(_document_or_empty(file, files))
    return used


def _job_mentions_ci_gen(name: str, job: Document, files: PipelineFiles) -> bool:
    """Return whether ci-gen is mentioned in a job's id, in its settings, or in a local file that it uses."""
    used_documents = [_document_or_empty(file, files) for file in used_files([job], files)]
    return mentions_ci_gen([name, job, used_documents])


def _with_result_readers(names: set[str], jobs: dict[str, Document]) -> set[str]:
    """Return these jobs and all that read their results, directly or through other jobs."""
    extended = set(names)
    while True:
        readers = {name for name in jobs.keys() - extended if _reads_results(jobs[name], extended)}
        if not readers:
            return extended
        extended |= readers


def _with_needed_jobs(names: set[str], jobs: dict[str, Document]) -> set[str]:
    """Return these jobs and all that can keep them from running, at any depth.

    A job is skipped along with any job that it needs, and GitHub counts a skipped check as passed.
    """
    extended = set(names)
    pending = list(names)
    while pending:
        job = jobs[pending.pop()]
        condition = as_text(job.get("if"))
        if _RUNS_DESPITE_FAILURES.search(condition) and "needs." not in condition:
            continue
        for needed in _needs(job):
            if needed in jobs and needed not in extended:
                extended.add(needed)
                pending.append(needed)
    return extended


def _needs(job: Document) -> set[str]:
    """Return the ids of the jobs that a job waits for."""
    return {as_text(name) for name in as_list(job.get("needs"))}


def _reads_results(job: Document, others: set[str]) -> bool:
    """Return whether a job uses the outputs or the result of one of the others, like a matrix or a gate."""
    needed = _needs(job) & others
    if not needed:
        return False
    text = as_text(job)
    if _READS_ALL_NEEDS.search(text):
        return True
    # The two forms are `needs.NAME` and `needs['NAME']`.
    return any(re.search(rf"\bneeds(\.|\[')({re.escape(name)})\b", text) for name in needed)


def _document_or_empty(name: str, files: PipelineFiles) -> Document:
    """Return a file's settings, or none if it is not valid YAML."""
    try:
        return files.document(name)
    except UnreadableFile:
        return {}


def _local_file(uses: str, files: PipelineFiles) -> str | None:
    """Return the repository's file that a `uses` names: a workflow, or the file in an action's folder."""
    if not uses.startswith("./"):
        return None
    for candidate in (uses, f"{uses}/action.yml", f"{uses}/action.yaml"):
        name = os.path.normpath(candidate)
        if name in files.names:
            return name
    return None
