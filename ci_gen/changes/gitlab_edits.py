"""Compares two versions of the GitLab pipelines, as far as they concern the jobs that run ci-gen."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ci_gen.changes import harmless
from ci_gen.changes.ci_keywords import keyword_conclusions
from ci_gen.changes.edits import Edit, differences
from ci_gen.changes.findings import Effect, ReviewFinding, classify
from ci_gen.changes.gitlab_pipeline import GLOBALS, GitLabPipeline
from ci_gen.changes.pipeline_yaml import Document, PipelineFiles, UnreadableFile, mentions_ci_gen, unreadable

_MAIN_FILE = ".gitlab-ci.yml"
_GENERATED = "the generated pipeline"


def gitlab_findings(
    old_files: PipelineFiles, new_files: PipelineFiles, section: Mapping[str, Any]
) -> Iterator[ReviewFinding]:
    """Compare the main pipeline, its child pipelines, and each file under .gitlab/ that none includes.

    `section` is `gitlab` in ci-gen.yaml, which may include files in the pipeline that ci-gen generates.
    """
    names = {*old_files.names, *new_files.names}
    pending = [_MAIN_FILE, _GENERATED, *sorted(name for name in names if name.startswith(".gitlab/"))]
    covered: set[str] = set()
    while pending:
        root = pending.pop(0)
        if root in covered:
            continue
        covered.add(root)
        document = _generated(section) if root == _GENERATED else None
        try:
            old, new = GitLabPipeline(old_files, root, document), GitLabPipeline(new_files, root, document)
            covered.update(old.documents, new.documents)
            pending = [*old.children(), *new.children(), *pending]
            yield from _pipeline_findings(old, new, root)
        except UnreadableFile as error:
            covered.add(error.name)
            if _matters(error.name, root, document, old_files, new_files):
                yield unreadable(error.name)


def _generated(section: Mapping[str, Any]) -> Document:
    """Return an outline of the generated pipeline: its includes, and a job for each set of keywords."""
    test_jobs = section.get("test_jobs") or {}
    keywords = [section.get("every_job"), section.get("report_job"), *test_jobs.values()]
    jobs = {f"ci-gen {number}": job or {} for number, job in enumerate(keywords)}
    return {**(section.get("pipeline") or {}), **jobs}


def _matters(name: str, root: str, document: Document | None, old: PipelineFiles, new: PipelineFiles) -> bool:
    """Say whether the pipeline with this unreadable file may run ci-gen, and may have changed."""
    try:
        return bool(GitLabPipeline(old, root, document).ci_gen_jobs())
    except UnreadableFile:
        edited = (file for file in (name, root) if old.content(file) != new.content(file))
        return any(mentions_ci_gen(old.content(file)) for file in edited)


def _pipeline_findings(old: GitLabPipeline, new: GitLabPipeline, root: str) -> Iterator[ReviewFinding]:
    old_jobs, new_jobs = old.ci_gen_jobs(), new.ci_gen_jobs()
    if root == _GENERATED:
        old_jobs, new_jobs = set(old.jobs), set(new.jobs)
    if not old_jobs:
        if new_jobs:
            yield ReviewFinding(root, "the pipeline now runs ci-gen", Effect.NOT_WEAKER)
        return
    if not new_jobs and old_jobs.isdisjoint(new.jobs):
        file = _edited_file(min(old_jobs), old, new)
        text = (
            "the pipeline no longer runs ci-gen" if file in new.files.names else "the pipeline file is gone"
        )
        yield ReviewFinding(file, text, Effect.WEAKER)
        return

    jobs = old.with_needs(old_jobs) | new.with_needs(new_jobs)
    relevant = {*old.with_templates(jobs), *new.with_templates(jobs), *GLOBALS}
    for name in {**old.settings, **new.settings}:
        before, after = old.settings.get(name), new.settings.get(name)
        if name == "stages":
            kept_jobs = jobs.intersection(old.jobs, new.jobs)
            before, after = old.stages_of(kept_jobs), new.stages_of(kept_jobs)
        if name not in relevant or before == after:
            continue
        file = _edited_file(name, old, new)
        if name in jobs and after is None:
            effect = Effect.WEAKER if name in old_jobs else Effect.UNKNOWN
            yield ReviewFinding(file, f"the job {name} is no longer in the pipeline", effect)
        elif name in jobs and before is None:
            yield ReviewFinding(file, f"the job {name} is new", Effect.UNKNOWN)
        else:
            edits = list(differences(before, after, (name,)))
            conclusions = keyword_conclusions(edits, "*", "*/rules/*")
            yield from classify(file, edits, conclusions, harmless.GITLAB_PIPELINE)
    yield from _include_findings(old, new, relevant)


def _edited_file(name: str, old: GitLabPipeline, new: GitLabPipeline) -> str:
    """Return the file whose edit changed a top-level key, by its definition or by an include."""
    files = list({**old.documents, **new.documents})
    for key in (name, "include"):
        for file in files:
            if old.files.document(file).get(key) != new.files.document(file).get(key):
                return file
    return files[-1]


def _include_findings(
    old: GitLabPipeline, new: GitLabPipeline, relevant: set[str]
) -> Iterator[ReviewFinding]:
    removed = [include for include in old.unread_includes(relevant) if include not in new.includes]
    added = [include for include in new.unread_includes(relevant) if include not in old.includes]
    for file in dict.fromkeys(file for file, _ in (*removed, *added)):
        before = [entry for holder, entry in removed if holder == file]
        after = [entry for holder, entry in added if holder == file]
        yield ReviewFinding(file, Edit(("include",), before, after).describe(), Effect.UNKNOWN)
