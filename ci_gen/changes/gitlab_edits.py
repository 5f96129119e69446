"""Compares two versions of the GitLab pipelines, as far as they concern the jobs that run ci-gen."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ci_gen.changes import harmless
from ci_gen.changes.ci_keywords import keyword_conclusions
from ci_gen.changes.edits import Edit, find_edits
from ci_gen.changes.findings import Effect, ReviewFinding, classify
from ci_gen.changes.gitlab_pipeline import GLOBAL_KEYWORDS, GitLabPipeline
from ci_gen.changes.pipeline_yaml import (
    Document,
    PipelineFiles,
    UnreadableFile,
    mentions_ci_gen,
    unreadable_finding,
)

_MAIN_FILE = ".gitlab-ci.yml"
_GENERATED = "the generated pipeline"  # stands in for a file's name
# The keys that can have `allow_failure` and `when`: a job, and one of its rules.
_JOB_AND_RULE_KEYS = ("*", "*/rules/*")


def gitlab_findings(
    old_files: PipelineFiles, new_files: PipelineFiles, section: Mapping[str, Any]
) -> Iterator[ReviewFinding]:
    """Compare the main pipeline, its child pipelines, and each file under .gitlab/ that none includes.

    `section` is `gitlab` in ci-gen.yaml, which may include files in the pipeline that ci-gen generates.
    """
    all_names = {*old_files.names, *new_files.names}
    gitlab_folder = sorted(name for name in all_names if name.startswith(".gitlab/"))
    pending_roots = [_MAIN_FILE, _GENERATED, *gitlab_folder]
    compared_files: set[str] = set()
    while pending_roots:
        root = pending_roots.pop(0)
        if root in compared_files:
            continue
        compared_files.add(root)
        root_document = None
        if root == _GENERATED:
            root_document = _outline_of_generated_pipeline(section)

        try:
            old = GitLabPipeline(old_files, root, root_document)
            new = GitLabPipeline(new_files, root, root_document)
            compared_files.update(old.documents, new.documents)
            pending_roots = [*old.child_pipeline_files(), *new.child_pipeline_files(), *pending_roots]
            yield from _pipeline_findings(old, new, root)
        except UnreadableFile as error:
            compared_files.add(error.name)
            if _unreadable_file_matters(error.name, root, root_document, old_files, new_files):
                yield unreadable_finding(error.name)


def _outline_of_generated_pipeline(section: Mapping[str, Any]) -> Document:
    """Return the user's part of the generated pipeline: its top level, and a job for each set of keywords."""
    test_jobs = section.get("test_jobs") or {}
    keyword_sets = [section.get("every_job"), section.get("report_job"), *test_jobs.values()]
    outline = dict(section.get("pipeline") or {})
    for number, keywords in enumerate(keyword_sets):
        outline[f"ci-gen {number}"] = keywords or {}
    return outline


def _unreadable_file_matters(
    name: str, root: str, root_document: Document | None, old: PipelineFiles, new: PipelineFiles
) -> bool:
    """Return whether the pipeline that has this unreadable file may run ci-gen, and may have changed."""
    try:
        return bool(GitLabPipeline(old, root, root_document).ci_gen_jobs())
    except UnreadableFile:
        # The old pipeline cannot be read either, so only the files' text is left to go by.
        edited_files = [file for file in (name, root) if old.content(file) != new.content(file)]
        return any(mentions_ci_gen(old.content(file)) for file in edited_files)


def _pipeline_findings(old: GitLabPipeline, new: GitLabPipeline, root: str) -> Iterator[ReviewFinding]:
    """Compare the jobs that run ci-gen, the jobs that they wait for, and all that those inherit."""
    old_ci_gen_jobs = old.ci_gen_jobs()
    new_ci_gen_jobs = new.ci_gen_jobs()
    if root == _GENERATED:
        old_ci_gen_jobs = set(old.jobs)
        new_ci_gen_jobs = set(new.jobs)

    if not old_ci_gen_jobs:
        if new_ci_gen_jobs:
            yield ReviewFinding(root, "the pipeline now runs ci-gen", Effect.NOT_WEAKER)
        return
    if not new_ci_gen_jobs and old_ci_gen_jobs.isdisjoint(new.jobs):
        file = _edited_file(min(old_ci_gen_jobs), old, new)
        if file in new.files.names:
            yield ReviewFinding(file, "the pipeline no longer runs ci-gen", Effect.WEAKER)
        else:
            yield ReviewFinding(file, "the pipeline file is gone", Effect.WEAKER)
        return

    jobs = old.with_needs(old_ci_gen_jobs) | new.with_needs(new_ci_gen_jobs)
    relevant_keys = {*old.with_templates(jobs), *new.with_templates(jobs), *GLOBAL_KEYWORDS}
    for key in {**old.settings, **new.settings}:
        if key in relevant_keys:
            yield from _key_findings(key, old, new, jobs, old_ci_gen_jobs)
    yield from _include_findings(old, new, relevant_keys)


def _key_findings(
    key: str, old: GitLabPipeline, new: GitLabPipeline, jobs: set[str], old_ci_gen_jobs: set[str]
) -> Iterator[ReviewFinding]:
    """Compare one top-level key: a job, a template or a global keyword.

    `jobs` are the jobs that run ci-gen or that those wait for, in either version.
    """
    before = old.settings.get(key)
    after = new.settings.get(key)
    if key == "stages":
        # Only the order of the stages that these jobs use matters.
        kept_jobs = jobs.intersection(old.jobs, new.jobs)
        before = old.stages_of(kept_jobs)
        after = new.stages_of(kept_jobs)
    if before == after:
        return

    file = _edited_file(key, old, new)
    if key in jobs and after is None:
        effect = Effect.UNKNOWN
        if key in old_ci_gen_jobs:
            effect = Effect.WEAKER
        yield ReviewFinding(file, f"the job {key} is no longer in the pipeline", effect)
    elif key in jobs and before is None:
        yield ReviewFinding(file, f"the job {key} is new", Effect.UNKNOWN)
    else:
        edits = list(find_edits(before, after, (key,)))
        conclusions = keyword_conclusions(edits, *_JOB_AND_RULE_KEYS)
        yield from classify(file, edits, conclusions, harmless.GITLAB_PIPELINE)


def _edited_file(key: str, old: GitLabPipeline, new: GitLabPipeline) -> str:
    """Return the file whose edit changed a top-level key: by its definition, or else by an include."""
    files = list({**old.documents, **new.documents})
    for suspect_key in (key, "include"):
        for file in files:
            before = old.files.document(file).get(suspect_key)
            after = new.files.document(file).get(suspect_key)
            if before != after:
                return file
    return files[-1]


def _include_findings(
    old: GitLabPipeline, new: GitLabPipeline, relevant_keys: set[str]
) -> Iterator[ReviewFinding]:
    """Yield a finding for each file whose includes changed in a way that the merged settings do not show."""
    removed = [include for include in old.opaque_includes(relevant_keys) if include not in new.includes]
    added = [include for include in new.opaque_includes(relevant_keys) if include not in old.includes]
    edited_files = dict.fromkeys(include.file for include in (*removed, *added))
    for file in edited_files:
        before = [include.entry for include in removed if include.file == file]
        after = [include.entry for include in added if include.file == file]
        edit = Edit(("include",), before, after)
        yield ReviewFinding(file, edit.describe(), Effect.UNKNOWN)
